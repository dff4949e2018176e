"""Fetching a file whose checksum is known."""

from __future__ import annotations

import hashlib
from pathlib import Path

from nnframe._utils.downloads import fetch

MAX_BYTES = 1 << 30


def download(url: str, path: Path, checksum: str) -> None:
    """Make `path` a file with this checksum, written as "sha256:HEX", or leave it as it is."""
    algorithm, expected = checksum.split(":")
    digest = hashlib.new(algorithm, usedforsecurity=False)
    if path.is_file():
        with path.open("rb") as old:
            if hashlib.file_digest(old, digest.copy).hexdigest() == expected:
                return
    path.parent.mkdir(parents=True, exist_ok=True)
    fetch(url, path, algorithm, expected, MAX_BYTES)
