"""The trace formats: recognition by content, pydantic models and streaming readers."""
