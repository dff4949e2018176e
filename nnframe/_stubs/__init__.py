"""Generated stubs for the names that `ops.registry.export` makes at run time."""
