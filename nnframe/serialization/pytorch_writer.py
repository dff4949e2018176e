"""Writing what `torch.load` reads, without PyTorch: a pickle, and its tensors' storages."""

from __future__ import annotations

import collections
import io
import pickle
import struct
import sys
import zipfile
from dataclasses import dataclass
from types import SimpleNamespace
from typing import IO, Any, NoReturn

from nnframe.core.device import Device
from nnframe.core.dtypes import DType, uint8
from nnframe.core.spec import Size
from nnframe.core.storage import Storage
from nnframe.core.tensor import Tensor
from nnframe.errors import DTypeError, is_pytorchs
from nnframe.nn import Buffer, Module, Parameter
from nnframe.nn.modules.lazy import is_lazy
from nnframe.nn.modules.registry import Registry
from nnframe.optim import Optimizer
from nnframe.optim.lr_scheduler import LRScheduler
from nnframe.serialization import counterparts
from nnframe.serialization.pytorch import LEGACY_MAGIC, STORAGE_NAMES
from nnframe.serialization.storages import contents_of, placed, write_from

ALIGNMENT = 64  # of each record in the archive, which lets PyTorch map the file
_LOCAL_HEADER, _ZIP64_FIELD, _FIELD_HEADER = 30, 20, 4  # bytes, by the ZIP format
_LEGACY_VERSION = 1001


@dataclass(frozen=True)
class _Global:
    """This stands for a name of PyTorch's, and is pickled as that name."""

    module: str
    name: str

    def __call__(self) -> NoReturn:  # pickle insists that what rebuilds an object be callable
        raise TypeError(f"{self.module}.{self.name} is only a name")


@dataclass
class _Record:
    """A storage in the file. It has the dtype and the device of the first tensor on it."""

    key: str
    contents: Tensor
    dtype: DType

    @property
    def count(self) -> int:
        return -(-self.contents.nbytes // self.dtype.itemsize)

    def write(self, file: IO[bytes]) -> None:
        write_from(self.contents, file)
        file.write(bytes(-self.contents.nbytes % self.dtype.itemsize))


def _rebuild(what: str) -> _Global:
    return _Global("torch._utils", f"_rebuild_{what}")


def _no_hooks() -> dict[int, Any]:
    return collections.OrderedDict()


class _TorchPickler(pickle._Pickler):
    """It is the pickler written in Python, because the one in C cannot rename a class."""

    write: Any

    def __init__(self, file: IO[bytes], protocol: int, is_legacy: bool) -> None:
        super().__init__(file, protocol)
        self.is_legacy = is_legacy
        self.records: dict[Storage, _Record] = {}

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        if obj is Tensor or obj is Parameter:
            obj = _Global("torch" if obj is Tensor else "torch.nn.parameter", obj.__name__)
        elif isinstance(obj, DType):
            obj = _Global("torch", obj.name)
        elif callable(obj) and (name := counterparts.their_name(obj)):
            obj = _Global(*name)
        if isinstance(obj, _Global):
            self.write(pickle.GLOBAL + f"{obj.module}\n{obj.name}\n".encode())
        else:
            super().save(obj, save_persistent_id)  # type: ignore[misc]

    def persistent_id(self, obj: Any) -> Any:
        if type(obj) is not _Record:
            return None
        cls = _Global(*STORAGE_NAMES[obj.dtype].rsplit(".", 1))
        view = (None,) if self.is_legacy else ()
        return "storage", cls, obj.key, str(obj.contents.device), obj.count, *view

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Tensor):
            return NotImplemented if is_lazy(obj) else self._tensor(obj)
        if isinstance(obj, Size):
            return _Global("torch", "Size"), (tuple(obj),)
        if isinstance(obj, Device):
            return _Global("torch", "device"), (obj.type, obj.index)[: 1 + (obj.index is not None)]
        if isinstance(obj, Registry):
            return collections.OrderedDict, (), None, None, iter(obj.items())
        if isinstance(obj, Module | Optimizer | LRScheduler):
            parts: Any = obj.__reduce_ex__(2)
            if len(parts) > 2 and isinstance(parts[2], dict):
                return *parts[:2], counterparts.their_state(obj, parts[2]), *parts[3:]
        elif is_pytorchs(obj):
            raise DTypeError(
                f"save: this {type(obj).__name__} is PyTorch's own, and not nnframe's. "
                "Convert it, or save it with PyTorch."
            )
        return NotImplemented

    def _tensor(self, x: Tensor) -> tuple[Any, ...]:
        if x._is_wrapper:
            return _sparse(x)
        state = dict(vars(x))
        if isinstance(x, Parameter):
            arguments = x.detach(), x.requires_grad, _no_hooks()
            if state:
                return _rebuild("parameter_with_state"), (*arguments, state)
            return _rebuild("parameter"), arguments
        function, values = self._dense(x)
        if type(x) is Tensor and not state:
            return function, values
        cls = Tensor if type(x) is Buffer else type(x)
        return _Global("torch._tensor", "_rebuild_from_type_v2"), (function, cls, values, state)

    def _dense(self, x: Tensor) -> tuple[_Global, tuple[Any, ...]]:
        shape, requires_grad = tuple(x.shape), x.requires_grad
        if x.is_meta:
            return _rebuild("meta_tensor_no_storage"), (x.dtype, shape, x.stride(), requires_grad)
        x, storage, offset = placed(x)
        if storage not in self.records:
            contents = contents_of(storage, x.device)
            typed = x.dtype if x.dtype in STORAGE_NAMES else uint8
            self.records[storage] = _Record(str(len(self.records)), contents, typed)
        record = self.records[storage]
        layout = offset // x.dtype.itemsize, shape, x.stride()
        arguments = record, *layout, requires_grad, _no_hooks()
        if x.dtype is record.dtype:
            return _rebuild("tensor_v2"), arguments
        return _rebuild("tensor_v3"), (*arguments, x.dtype)


class _Layout:
    def __init__(self, name: str) -> None:
        self.name = name

    def __reduce__(self) -> tuple[Any, ...]:
        return _Global("torch.serialization", "_get_layout"), (f"torch.{self.name}",)


def _sparse(x: Any) -> tuple[Any, ...]:
    if not x.is_sparse and x.ndim != 2:
        raise DTypeError(
            f"save: PyTorch has no CSR tensor like this one of the shape {tuple(x.shape)}. "
            "Save its .view(len(x), -1)."
        )
    parts: tuple[Any, ...]
    if x.is_sparse:
        parts = x.indices(), x.values().detach(), x.shape, x.is_coalesced()
    else:
        parts = x.crow_indices(), x.col_indices(), x.values().detach(), x.shape
    return _rebuild("sparse_tensor"), (_Layout(x.layout.name), parts)


def write(file: IO[bytes], value: Any, protocol: int, is_legacy: bool) -> None:
    """Write a ZIP archive, or the format from before PyTorch 1.6. Pickling comes first."""
    pickler = _TorchPickler(data := io.BytesIO(), protocol, is_legacy)
    pickler.dump(value)
    records = list(pickler.records.values())
    if is_legacy:
        _write_legacy(file, data.getvalue(), records)
    else:
        _write_zip(file, data.getvalue(), records)


def _write_zip(file: IO[bytes], data: bytes, records: list[_Record]) -> None:
    written = 0

    def counted(chunk: bytes) -> int:
        nonlocal written
        file.write(chunk)
        written += len(chunk)
        return len(chunk)

    def member(name: str, nbytes: int) -> IO[bytes]:
        info, is_large = zipfile.ZipInfo(f"archive/{name}"), nbytes > zipfile.ZIP64_LIMIT
        header = _LOCAL_HEADER + len(info.filename) + _FIELD_HEADER + _ZIP64_FIELD * is_large
        padding = -(written + header) % ALIGNMENT
        info.extra = struct.pack("<2sH", b"FB", padding) + bytes(padding)
        return archive.open(info, "w", force_zip64=is_large)

    # This cannot seek, so the archive streams, and its offsets count from its own start.
    stream: Any = SimpleNamespace(write=counted, flush=getattr(file, "flush", lambda: None))
    with zipfile.ZipFile(stream, "w") as archive:
        texts = {"data.pkl": data, "byteorder": sys.byteorder.encode(), "version": b"3\n"}
        for name, text in texts.items():
            with member(name, len(text)) as target:
                target.write(text)
        for record in records:
            with member(f"data/{record.key}", record.count * record.dtype.itemsize) as target:
                record.write(target)


def _write_legacy(file: IO[bytes], data: bytes, records: list[_Record]) -> None:
    if sys.byteorder != "little":
        raise NotImplementedError("save: the legacy format needs a little-endian machine.")
    system = {"protocol_version": _LEGACY_VERSION, "little_endian": True}
    system_sizes = {"type_sizes": {"short": 2, "int": 4, "long": 4}}
    for header in LEGACY_MAGIC, _LEGACY_VERSION, system | system_sizes:
        file.write(pickle.dumps(header, 2))
    file.write(data)
    file.write(pickle.dumps([record.key for record in records], 2))
    for record in records:
        file.write(record.count.to_bytes(8, "little"))
        record.write(file)
