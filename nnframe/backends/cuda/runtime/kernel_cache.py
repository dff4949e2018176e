"""The cache on disk, of compiled kernels and timed choices. Processes may share it."""

from __future__ import annotations

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path


def _folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "nnframe"
    return Path(os.environ.get("NNFRAME_CACHE") or default) / "cuda"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def cached(key: object, make: Callable[[], bytes]) -> bytes:
    """Return the entry under `repr(key)`, made and stored if it is missing or damaged."""
    path = _folder() / _digest(repr(key).encode())
    with suppress(OSError):
        checksum, _, entry = path.read_bytes().partition(b"\0")
        if checksum == _digest(entry).encode():  # the driver does not survive truncated code
            return entry
    entry = make()
    with suppress(OSError):  # without a cache, the next process does the work again
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(_digest(entry).encode() + b"\0" + entry)
        os.replace(file.name, path)
    return entry
