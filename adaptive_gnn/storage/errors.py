"""The error for a store that cannot be trusted."""


class StoreError(RuntimeError):
    """A store is damaged, incomplete, or of a newer version. The message names the file."""
