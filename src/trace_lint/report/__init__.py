"""The report model, and a module for each output format."""
