"""Chakra graphs, as protobuf or as a JSON dump."""
