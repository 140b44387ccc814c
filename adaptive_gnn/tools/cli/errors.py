"""The error that a command shows as one line, without a traceback."""


class CommandError(Exception):
    """A mistake in the arguments or the installation, which the user can put right."""


def explain(error: Exception, path: str) -> str:
    """The message without the error's number. ``path`` is blamed if the system names no file."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename or path}"
    return str(error)
