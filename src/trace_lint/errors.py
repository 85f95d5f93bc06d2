"""The errors that end a command with exit status 2."""


class TraceLintError(Exception):
    """The check could not be made: wrong usage, no trace, a broken pack or a dead worker."""
