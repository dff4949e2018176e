"""Functions recorded as flat programs, fused, given their memory and replayed."""
