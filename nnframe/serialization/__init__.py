"""Saving and loading. nnframe's own files cannot hold code."""

from nnframe.serialization.allowlist import (
    add_safe_globals,
    clear_safe_globals,
    get_safe_globals,
    safe_globals,
)
from nnframe.serialization.files import load, save, save_pytorch

__all__ = [
    "add_safe_globals", "clear_safe_globals", "get_safe_globals", "load", "safe_globals", "save",
    "save_pytorch",
]  # fmt: skip
