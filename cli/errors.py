"""Errors that end a command with a message and an exit status, never a traceback."""


class UsageError(Exception):
    """Bad usage or an unreadable file: exit status 2."""


class FailedError(Exception):
    """The work could not be done: exit status 1."""
