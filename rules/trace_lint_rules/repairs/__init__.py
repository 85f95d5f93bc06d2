"""The repairs."""
