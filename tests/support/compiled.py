"""A look inside compiled functions."""

from nnframe.compiler.capture.compiled import cache_of


def programs(compiled):
    return cache_of(compiled).every_program()


def last_replay(compiled):
    """Return the replay of the last call, which must have been one compiled segment."""
    ((program, *_),) = cache_of(compiled).ran
    return program.replay


def breaks(compiled):
    return [cause for _, _, cause, _ in cache_of(compiled).ran if cause]
