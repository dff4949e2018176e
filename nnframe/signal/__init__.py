"""Signal processing."""

from nnframe.signal import windows

__all__ = ["windows"]
