"""A user's script, stock against patched: `watching` records a run, and the rest judges two."""
