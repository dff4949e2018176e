"""Downloads that are cached, checked, and written whole or not at all."""

from __future__ import annotations

import os
import re
import zipfile
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

from nnframe._utils.atomic_files import PathLike
from nnframe._utils.downloads import fetch
from nnframe._utils.lazy_import import explain_missing
from nnframe.errors import ArgumentError, FileError
from nnframe.serialization import files

__all__ = ["download_url_to_file", "get_dir", "load_state_dict_from_url", "set_dir"]
__getattr__ = explain_missing(__name__, __all__)

_chosen: str | None = None


def get_dir() -> str:
    """Return the cache's folder. It is PyTorch's, so what either has downloaded serves both."""
    caches = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    home = os.environ.get("TORCH_HOME", os.path.join(caches, "torch"))
    return _chosen or os.path.join(os.path.expanduser(home), "hub")


def set_dir(d: PathLike) -> None:
    global _chosen
    _chosen = os.path.expanduser(d)


def download_url_to_file(
    url: str, dst: PathLike, hash_prefix: str | None = None, progress: bool = True
) -> None:
    """Download a file. It is kept only if its SHA-256 begins with `hash_prefix`."""
    fetch(url, Path(dst).expanduser(), "sha256", hash_prefix or "", progress=progress)


def load_state_dict_from_url(
    url: str,
    model_dir: PathLike | None = None,
    map_location: files.MapLocation = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool | None = None,
) -> Any:
    """Load a file from the cache, after downloading it if it is not there.

    With `check_hash`, its name ends with the start of its SHA-256, as in `net-1a2b3c4d.pth`.
    No code is run, unless `weights_only` is False.
    """
    name = file_name or Path(urlparse(url).path).name
    if name in ("", ".."):
        raise ArgumentError(f"load_state_dict_from_url: {url} names no file. Pass file_name.")
    path = Path(model_dir or Path(get_dir(), "checkpoints"), name)
    if not path.exists():
        digest = re.search(r"-([0-9a-f]+)\.", name) if check_hash else None
        path.parent.mkdir(parents=True, exist_ok=True)
        download_url_to_file(url, path, digest[1] if digest else None, progress)
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if len(members := archive.infolist()) == 1:  # a file that was zipped by hand
                    with archive.open(members[0]) as file:
                        return files.load(file, map_location, weights_only=weights_only)
        return files.load(path, map_location, weights_only=weights_only)
    except (FileError, zipfile.BadZipFile) as error:
        raise FileError(f"{error} To download it again, delete {path}.") from None
