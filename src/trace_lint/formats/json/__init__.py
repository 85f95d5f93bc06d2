"""The streaming reader that the JSON formats share."""
