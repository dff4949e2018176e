"""Fetching a file whose checksum is known."""

from __future__ import annotations

import hashlib
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from tqdm import tqdm

from nnframe._utils.atomic_files import replacing
from nnframe.errors import FileError

TIMEOUT = 60  # seconds of silence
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
    try:
        with urlopen(url, timeout=TIMEOUT) as response, replacing(path) as file:
            size = response.length
            with tqdm(desc=path.name, total=size, unit="B", unit_scale=True) as bar:
                while chunk := response.read(1 << 16):
                    digest.update(chunk)
                    bar.update(file.write(chunk))
                    if max(size or 0, file.tell()) > MAX_BYTES:
                        raise OSError(f"it has more than {MAX_BYTES:,} bytes")
            if size and file.tell() < size:
                raise OSError(f"the connection ended after {file.tell():,} of {size:,} bytes")
            if digest.hexdigest() != expected:
                raise OSError(f"its {algorithm} checksum is {digest.hexdigest()}, not {expected}")
    except (OSError, HTTPException) as error:
        raise FileError(
            f"{url} could not be downloaded: {error}. Try again, or put a copy at {path}."
        ) from None
