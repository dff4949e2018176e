"""`nf.save` and `nf.load`.

A file is safetensors, and every tensor is in it under its own name, with its own values. The
metadata has the format's version under "nnframe", and two JSON documents: "structure" has the
containers and plain values, and "views" (from version 2) has the tensors' places in shared memory.
"""

from __future__ import annotations

import io
import json
import os
import pickle
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

from nnframe._utils.atomic_files import PathLike, replacing
from nnframe.core.device import DeviceLike
from nnframe.core.tensor import Tensor
from nnframe.errors import DeviceError, DTypeError, FileError, refuse
from nnframe.serialization import pytorch, pytorch_writer, safetensors, shards
from nnframe.serialization.storages import MoveStorage, views_of
from nnframe.serialization.structure import Flattener, Unflattener

FORMAT = 2
MapLocation = DeviceLike | Mapping[str, DeviceLike] | Callable[[Tensor, str], Tensor | None] | None


def _expect_binary(op: str, f: object, mode: str) -> None:
    if isinstance(f, io.TextIOBase):
        raise DTypeError(f'{op}: the file is open for text. Open it with "{mode}", or pass a path.')


def _destination(f: PathLike | IO[bytes]) -> AbstractContextManager[IO[bytes]]:
    if isinstance(f, str | os.PathLike):
        return replacing(f)
    if not hasattr(f, "write"):
        raise DTypeError(f"save: expected (value, path), but the path is a {type(f).__name__}.")
    _expect_binary("save", f, "wb")
    return nullcontext(f)


def save(obj: Any, f: PathLike | IO[bytes], **pickle_options: Any) -> None:
    """Write tensors, arrays and plain values, in any nesting of containers.

    Tensors keep their strides, and those that share memory share it again when loaded. A path
    gets the whole file or keeps its old one. A flat dict of tensors gives a file that other
    readers of safetensors see under the same keys.
    """
    refuse("save", **dict.fromkeys(pickle_options, True))
    destination = _destination(f)
    flattener = Flattener()
    structure = json.dumps(flattener.flatten(obj))
    views = views_of({k: x for k, x in flattener.values.items() if isinstance(x, Tensor)})
    metadata = {"nnframe": str(FORMAT), "structure": structure, "views": json.dumps(views)}
    with destination as file:
        safetensors.write(file, flattener.values, {"format": "pt", **metadata})


def save_pytorch(
    obj: Any,
    f: PathLike | IO[bytes],
    pickle_module: Any = pickle,
    pickle_protocol: int = 2,
    _use_new_zipfile_serialization: bool = True,
) -> None:
    """Write anything that can be pickled, in the format of `torch.save`, for PyTorch to read.

    Tensors bring their whole storage, and share it again when loaded. Layers and optimizers are
    stored under PyTorch's names. A path gets the whole file or keeps its old one.
    """
    refuse("save", pickle_module=pickle_module is not pickle)
    with _destination(f) as file:
        pytorch_writer.write(file, obj, pickle_protocol, not _use_new_zipfile_serialization)


def load(
    f: PathLike | IO[bytes],
    map_location: MapLocation = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
) -> Any:
    """Read what `save` wrote, any safetensors file, a .pt file, or the JSON index of shards.

    Tensors return to the device that they were saved from, unless `map_location` names another.
    No code is run, unless `weights_only` is False and the file is PyTorch's.
    """
    if not isinstance(f, str | os.PathLike) and not hasattr(f, "read"):
        raise DTypeError(f"load: expected a path or an open file, not a {type(f).__name__}.")
    _expect_binary("load", f, "rb")
    name = str(f if isinstance(f, str | os.PathLike) else getattr(f, "name", "the file"))

    def move(buffer: Tensor, device: str) -> Tensor:
        where = map_location.get(device) if isinstance(map_location, Mapping) else map_location
        if callable(where):
            if (moved := where(buffer, device)) is not None:
                return _checked(moved, buffer)
            where = None
        try:
            usual = device if device.startswith("cuda") else "cpu"  # there is no "mps" or "xpu"
            return buffer.to(device=usual if where is None else where)
        except DeviceError as error:
            hint = ' Pass map_location="cpu".' if where is None else ""
            raise DeviceError(f"load: {name} was saved from {device}.{hint} ({error})") from None

    def read_shard(path: Path) -> Any:
        with path.open("rb") as file, _error_context(f"has a shard {path.name} that"):
            return _read(file, move, weights_only is False)

    with open(f, "rb") if isinstance(f, str | os.PathLike) else nullcontext(f) as opened:
        seekable = hasattr(opened, "seekable") and opened.seekable()
        file = opened if seekable else io.BytesIO(opened.read())
        with _error_context(f"load: {name}"):
            head = _head(file)
            if head.lstrip().startswith(b"{") and not safetensors.has_signature(head):
                return shards.merge_shards(name, json.load(file), read_shard)
            return _read(file, move, weights_only is False)


def _checked(moved: Any, buffer: Tensor) -> Tensor:
    """A `map_location` function gets a storage as a vector of bytes, and may only move it."""
    same = isinstance(moved, Tensor) and (moved.shape, moved.dtype) == (buffer.shape, buffer.dtype)
    if not same or not moved.is_contiguous():
        raise DeviceError("load: map_location must return its storage, on any device, or None.")
    return moved  # type: ignore[no-any-return]


@contextmanager
def _error_context(subject: str) -> Iterator[None]:
    """Put the subject before what the parsers say about a file."""
    try:
        yield
    except (DeviceError, MemoryError):
        raise
    except FileError as error:
        raise FileError(f"{subject} {error}") from None
    except Exception as error:  # damage can surface as anything, in any of the parsers
        raise FileError(f"{subject} is cut off or damaged ({error!r}).") from error


def _head(file: IO[bytes]) -> bytes:
    start, head = file.tell(), file.read(32)
    file.seek(start)
    return head


def _read(file: IO[bytes], move: MoveStorage, trusted: bool) -> Any:
    start, head = file.tell(), _head(file)
    file.seek(0, os.SEEK_END)
    size = file.tell() - start
    file.seek(start)
    if pytorch.has_signature(head):
        return pytorch.read(file, size, move, trusted)
    if not safetensors.has_signature(head):
        what = f"starts with {head[:24]!r}" if head else "is empty"
        raise FileError(f"is neither a safetensors nor a PyTorch file: it {what}.")
    reader = safetensors.Reader(file, size)
    if (version := int(reader.metadata.get("nnframe", 0))) > FORMAT:
        raise FileError(f"is in format {version}. Upgrade nnframe to read it.")
    entries = reader.read(json.loads(reader.metadata["views"]) if version > 1 else [], move)
    if version:
        return Unflattener(entries).build(json.loads(reader.metadata["structure"]))
    return {key: buffer.tensor(layout, "cpu") for key, (buffer, layout) in entries.items()}
