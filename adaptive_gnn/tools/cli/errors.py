"""The error that a command shows as one line, without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class CommandError(Exception):
    """A mistake in the arguments or the installation, which the user can put right."""


@contextmanager
def mistakes(*kinds: type[Exception], path: str = "") -> Iterator[None]:
    """Shows these errors as the user's. ``path`` is blamed if the system names no file."""
    try:
        yield
    except kinds as error:
        if isinstance(error, OSError) and error.strerror:
            raise CommandError(f"{error.strerror}: {error.filename or path}") from error
        raise CommandError(str(error)) from error
