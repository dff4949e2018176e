"""Weights that are spread over several files."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import Any

from nnframe._utils.atomic_files import PathLike
from nnframe.errors import FileError


def sibling_path(path: PathLike, name: str) -> Path:
    """Return the file that the one at `path` refers to, by a name that stays within its folder.

    Symbolic links are the user's own, as in Hugging Face's cache, so they may lead anywhere.
    """
    parsed = PureWindowsPath(name)  # which knows the separators and roots of every system
    if parsed.anchor or ".." in parsed.parts:
        raise FileError(f"refers to {name}, which is outside its folder.")
    if not (target := Path(path).parent / name).is_file():
        raise FileError(f"needs the file {name} beside it, which is missing.")
    return target


def shard_names(index: Any) -> list[str]:
    """Return the files that an index, such as model.safetensors.index.json, lists."""
    files = index.get("weight_map")
    if not isinstance(files, dict) or not all(isinstance(x, str) for x in files.values()):
        raise FileError('is JSON, but no index of shards: it has no "weight_map" of file names.')
    return list(dict.fromkeys(files.values()))


def merge_shards(path: PathLike, index: Any, load: Callable[[Path], Any]) -> dict[str, Any]:
    """Return the weights of all the shards in one dict, in the order of the index."""
    paths = {name: sibling_path(path, name) for name in shard_names(index)}
    shards = {name: load(shard) for name, shard in paths.items()}
    weights = {}
    for key, name in index["weight_map"].items():
        if not isinstance(shards[name], dict) or key not in shards[name]:
            raise FileError(f"says that {key} is in {name}, but it is not.")
        weights[key] = shards[name][key]
    unlisted = {k: x for shard in shards.values() for k, x in shard.items() if k not in weights}
    return weights | unlisted
