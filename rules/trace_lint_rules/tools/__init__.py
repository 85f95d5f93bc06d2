"""What each downstream tool will do."""
