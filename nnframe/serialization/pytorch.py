"""Reading what `torch.save` wrote, without PyTorch. A file that would run code is refused."""

from __future__ import annotations

import io
import pickle
import zipfile
from collections import Counter, OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nnframe.core.device import Device
from nnframe.core.spec import Size
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.errors import FileError
from nnframe.nn.parameter import Parameter
from nnframe.ops.legacy import STEMS
from nnframe.serialization.structure import Place

ZIP = b"PK\x03\x04"
_LEGACY = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")  # opens files from before PyTorch 1.6
_STORAGES = {f"torch.{stem}Storage": dtype for stem, dtype in STEMS.items()}


class _Storage(NamedTuple):
    elements: Array
    device: str


class _Placeholder:
    """A tensor that waits for its storage's bytes, which follow the pickle."""

    __slots__ = ("array", "device", "is_parameter", "requires_grad")

    def __init__(
        self, storage: _Storage, offset: int, shape: Any, strides: Any, *rest: Any
    ) -> None:
        elements, size = storage.elements, storage.elements.itemsize
        if min([offset, *strides]) < 0:
            raise ValueError("a tensor lies outside its storage")
        steps = [stride * size for stride in strides]
        self.array = np.ndarray(
            shape, elements.dtype, elements.view(np.uint8), offset * size, steps
        )
        self.device, self.requires_grad, self.is_parameter = storage.device, rest[0], False


def _parameter(data: _Placeholder, requires_grad: bool, *rest: Any) -> _Placeholder:
    data.is_parameter, data.requires_grad = True, requires_grad
    return data


_ALLOWED: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": OrderedDict,
    "collections.Counter": Counter,
    "__builtin__.set": set,
    "torch.Size": Size,
    "torch.device": Device,
    "torch._utils._rebuild_tensor_v2": _Placeholder,
    "torch._utils._rebuild_parameter": _parameter,
}


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, limit: int) -> None:
        super().__init__(file, encoding="utf-8")
        self.storages: dict[str, _Storage] = {}
        self.limit = limit  # the bytes that the storages can still have

    def find_class(self, module: str, name: str) -> Any:
        if (full := f"{module}.{name}") in _STORAGES:
            return full
        if full not in _ALLOWED:
            raise FileError(
                f"holds a {full}, and only tensors and plain values are read, as anything else "
                "could run code. In PyTorch, save model.state_dict() instead."
            )
        return lambda *args: _ALLOWED[full](*args)  # a pickle can set attributes on what it gets

    def persistent_load(self, pid: Any) -> _Storage:
        _, kind, key, device, count = pid[:5]
        if key not in self.storages:
            self.limit -= count * _STORAGES[kind].itemsize
            if self.limit < 0:
                raise ValueError("its tensors are larger than the file")
            self.storages[key] = _Storage(np.zeros(count, _STORAGES[kind].numpy), device)
        return self.storages[key]


def read(data: bytes, place: Place) -> Any:
    if data.startswith(ZIP):
        return _placed(_read_zip(data), place, {})
    if _LEGACY in data[:32]:
        return _placed(_read_legacy(data), place, {})
    what = f"starts with {data[:24]!r}" if data else "is empty"
    raise FileError(f"is neither a safetensors nor a PyTorch file: it {what}.")


def _read_zip(data: bytes) -> Any:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {name.partition("/")[2]: name for name in archive.namelist()}
        if "data.pkl" not in members:
            raise FileError("is a ZIP archive, but not one that torch.save wrote.")
        with archive.open(members["data.pkl"]) as file:
            unpickler = _Unpickler(io.BytesIO(file.read(len(data))), len(data))
        value = unpickler.load()
        for key, storage in unpickler.storages.items():
            with archive.open(members[f"data/{key}"]) as file:
                _fill(storage, file)
    return value


def _read_legacy(data: bytes) -> Any:
    """Five pickles: the fourth is the value, and the fifth lists the storages that follow."""
    file = io.BytesIO(data)
    unpicklers = [_Unpickler(file, len(data)) for _ in range(5)]
    *_, value, keys = [unpickler.load() for unpickler in unpicklers]
    for key in keys:
        file.read(8)  # its length
        _fill(unpicklers[3].storages[key], file)
    return value


def _fill(storage: _Storage, file: Any) -> None:
    if file.readinto(storage.elements.view(np.uint8)) != storage.elements.nbytes:
        raise ValueError("a tensor's values end early")


def _placed(value: Any, place: Place, done: dict[int, Any]) -> Any:
    if id(value) not in done:
        result = value
        if isinstance(value, _Placeholder):
            x: Tensor = place(value.array, value.device).requires_grad_(value.requires_grad)
            result = Parameter(x, value.requires_grad) if value.is_parameter else x
        elif isinstance(value, dict):
            result = type(value)({key: _placed(x, place, done) for key, x in value.items()})
        elif type(value) in (list, tuple):
            result = type(value)(_placed(x, place, done) for x in value)
        done[id(value)] = result
    return done[id(value)]
