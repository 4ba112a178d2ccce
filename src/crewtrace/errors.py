"""Errors that the user can put right."""


class CrewtraceError(Exception):
    """Bad usage or input. The message says what happened, where, and what to do."""
