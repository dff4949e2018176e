"""`nf.save` and `nf.load`. A file is safetensors, with the structure as JSON in its metadata."""

from __future__ import annotations

import io
import json
import os
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import safetensors.numpy

from nnframe.core import dtypes
from nnframe.core.device import Device, DeviceLike
from nnframe.core.files import PathLike, replacing
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DeviceError, DTypeError, FileError, refuse
from nnframe.ops.interop import from_numpy
from nnframe.serialization import pytorch
from nnframe.serialization.structure import ELEMENTS, Flattener, Place, unflatten

FORMAT = 1
MAX_STRUCTURE = 1 << 25  # characters of JSON; safetensors bounds its header


def _expect_binary(op: str, f: object, mode: str) -> None:
    if isinstance(f, io.TextIOBase):
        raise DTypeError(f'{op}: the file is open for text. Open it with "{mode}", or pass a path.')


def save(obj: Any, f: PathLike | BinaryIO, **pickle_options: Any) -> None:
    """Write tensors, arrays and plain values, in any nesting of containers.

    A path gets the whole file or keeps its old one. A flat dict of tensors gives a file that
    other readers of safetensors see under the same keys.
    """
    refuse("save", **dict.fromkeys(pickle_options, True))
    if not isinstance(f, str | os.PathLike) and not hasattr(f, "write"):
        raise DTypeError(f"save: expected (value, path), but the path is a {type(f).__name__}.")
    _expect_binary("save", f, "wb")
    flattener = Flattener()
    structure = json.dumps(flattener.flatten(obj))
    if len(structure) > MAX_STRUCTURE:
        raise ArgumentError(
            f"save: the plain values take {len(structure):,} characters, and {MAX_STRUCTURE:,} "
            "is the limit. Put long lists of numbers in tensors."
        )
    metadata = {"format": "pt", "nnframe": str(FORMAT), "structure": structure}
    data = safetensors.numpy.save(flattener.arrays, metadata)
    with replacing(f) if isinstance(f, str | os.PathLike) else nullcontext(f) as file:
        file.write(data)


def load(
    f: PathLike | BinaryIO,
    map_location: DeviceLike | Mapping[str, DeviceLike] | None = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
) -> Any:
    """Read what `save` wrote, any safetensors file, or the tensors and plain values of a .pt file.

    Tensors return to the device that they were saved from, unless `map_location` names another.
    No code is ever run, whatever `weights_only` says.
    """
    refuse("load", **{"map_location=function": callable(map_location)})
    if not isinstance(f, str | os.PathLike) and not hasattr(f, "read"):
        raise DTypeError(f"load: expected a path or an open file, not a {type(f).__name__}.")
    _expect_binary("load", f, "rb")
    data = Path(f).read_bytes() if isinstance(f, str | os.PathLike) else f.read()
    name = str(f if isinstance(f, str | os.PathLike) else getattr(f, "name", "the file"))

    def place(array: Array, device: str) -> Tensor:
        where = map_location.get(device) if isinstance(map_location, Mapping) else map_location
        try:
            return from_numpy(array).to(Device(device if where is None else where))
        except DeviceError as error:
            hint = ' Pass map_location="cpu".' if where is None else ""
            raise DeviceError(f"load: {name} was saved from {device}.{hint} ({error})") from None

    try:
        is_safetensors = data[8:9] == b"{" and not data.startswith(pytorch.ZIP)
        return _read(data, place) if is_safetensors else pytorch.read(data, place)
    except (DeviceError, MemoryError):
        raise
    except FileError as error:
        raise FileError(f"load: {name} {error}") from None
    except Exception as error:  # damage can surface as anything, in any of the parsers
        raise FileError(f"load: {name} is cut off or damaged ({error}).") from error


def _read(data: bytes, place: Place) -> Any:
    entries = safetensors.deserialize(data)  # type: ignore[no-untyped-call]
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    metadata = header.get("__metadata__") or {}
    if (version := int(metadata.get("nnframe", 0))) > FORMAT:
        raise FileError(f"is in format {version}. Upgrade nnframe to read it.")
    arrays = {key: _array(key, **entry) for key, entry in entries}
    if version:
        return unflatten(json.loads(metadata["structure"]), arrays, place)
    return {key: place(arrays[key], "cpu") for key in header if key in arrays}


def _array(key: str, dtype: str, shape: list[int], data: bytearray) -> Array:
    if dtype not in ELEMENTS:
        raise FileError(f"holds {key} as {dtype}, a type that nnframe lacks.")
    element = dtypes.bfloat16.numpy if dtype == "BF16" else ELEMENTS[dtype]
    return np.frombuffer(data, element).reshape(shape)
