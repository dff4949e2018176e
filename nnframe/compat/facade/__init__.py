"""The `torch` that `nnframe run` shows to programs: its table of names, and what only it has."""
