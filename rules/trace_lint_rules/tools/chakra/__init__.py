"""Chakra's linker and converter."""
