"""Fetching a file whole or not at all."""

from __future__ import annotations

import hashlib
import math
from http.client import HTTPException
from pathlib import Path
from urllib.request import Request, urlopen

from tqdm import tqdm

from nnframe._utils.atomic_files import replacing
from nnframe.errors import FileError

TIMEOUT = 60  # seconds of silence


class DownloadError(FileError, OSError):
    """A file that did not arrive, or not as expected."""


def fetch(
    url: str,
    path: Path,
    algorithm: str,
    expected: str,
    limit: float = math.inf,
    progress: bool = True,
) -> None:
    """Write a file of at most `limit` bytes whose digest begins with `expected`, or nothing."""
    digest = hashlib.new(algorithm, usedforsecurity=False)
    request = Request(url, headers={"User-Agent": "nnframe"})
    try:
        with urlopen(request, timeout=TIMEOUT) as response, replacing(path) as file:
            size = int(response.headers.get("Content-Length", 0))
            options = {"desc": path.name, "total": size or None, "disable": not progress}
            with tqdm(unit="B", unit_scale=True, **options) as bar:  # type: ignore[call-overload]
                while chunk := response.read(1 << 16):
                    digest.update(chunk)
                    bar.update(file.write(chunk))
                    if max(size, file.tell()) > limit:
                        raise OSError(f"it has more than {limit:,} bytes")
            if file.tell() < size:
                raise OSError(f"the connection ended after {file.tell():,} of {size:,} bytes")
            if not digest.hexdigest().startswith(expected):
                raise OSError(f"its {algorithm} checksum is {digest.hexdigest()}, not {expected}")
    except (OSError, HTTPException) as error:
        raise DownloadError(
            f"{url} could not be downloaded: {error}. Try again, or put a copy at {path}."
        ) from None
