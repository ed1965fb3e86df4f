"""Failures that are explained to the user in one message, without a traceback."""


class PipelineError(Exception):
    """The work could not be done. The command exits with status 1."""

    exit_status = 1


class InputError(PipelineError):
    """A file or a setting is wrong, and the message names it. The command exits with status 2."""

    exit_status = 2


class RequestError(InputError, ValueError):
    """The arguments of a call are wrong, and the message says which."""


class StoppedError(PipelineError):
    """The work was told to stop before it was done."""


class DivergedError(PipelineError):
    """Training diverged, and would diverge again with the same settings."""
