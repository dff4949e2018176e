"""Reading what `torch.save` wrote, without PyTorch: a pickle, and its tensors' storages."""

from __future__ import annotations

import io
import pickle
import zipfile
from collections.abc import Callable
from functools import partial
from typing import IO, Any, NamedTuple

from nnframe.compat.legacy import STEMS
from nnframe.core import dtypes
from nnframe.core.device import META, Device
from nnframe.core.dispatch import allocate
from nnframe.core.dtypes import DType
from nnframe.core.spec import Size, strided
from nnframe.core.tensor import Tensor, wrap
from nnframe.errors import FileError
from nnframe.nn import Module, Parameter
from nnframe.nn.modules.hooks import RemovableHandle
from nnframe.ops.io.interop import tensor
from nnframe.optim.lr_scheduler import LRScheduler
from nnframe.serialization import counterparts, schedules
from nnframe.serialization.storages import MoveStorage, StorageBuffer, TensorLayout, read_into
from nnframe.serialization.unpickling import Unpickler, is_safe, needs_trust, set_attributes
from nnframe.sparse.creation import sparse_coo_tensor, sparse_csr_tensor

_ZIP = b"PK\x03\x04"
LEGACY_MAGIC = 0x1950A86A20F9469CFC6C  # opens files from before PyTorch 1.6
_STORAGES = {
    f"torch.{prefix}{stem}Storage": dtype
    for stem, dtype in (
        STEMS | dict(zip(("ComplexFloat", "ComplexDouble"), dtypes.COMPLEX))
    ).items()
    for prefix in ("", "cuda.")
} | {"torch.storage.UntypedStorage": dtypes.uint8}
STORAGE_NAMES = {dtype: name for name, dtype in reversed(_STORAGES.items())}


class _Storage(NamedTuple):
    buffer: StorageBuffer
    dtype: DType
    device: str
    offset: int  # in elements; early versions had views of storages
    swapped: set[StorageBuffer]  # the file's buffers that are still in the other byte order


def _tensor_v3(
    storage: _Storage,
    offset: int,
    shape: Any,
    strides: Any,
    requires_grad: bool,
    hooks: Any,
    dtype: DType,
    bits: Any = None,
) -> Tensor:
    if type(storage) is not _Storage or not isinstance(dtype, DType):
        raise ValueError("a tensor has no storage or no type")
    element = dtype.numpy
    if storage.buffer in storage.swapped:
        storage.swapped.remove(storage.buffer)
        width = element.itemsize // 2 if element.kind == "c" else element.itemsize
        storage.buffer.bytes.view(f"u{width}").byteswap(inplace=True)
    layout = TensorLayout(element, tuple(shape), storage.offset + offset, tuple(strides))
    x = storage.buffer.tensor(layout, storage.device)
    x = x.conj() if bits and bits.get("conj") else x
    return (-x if bits and bits.get("neg") else x).requires_grad_(requires_grad)


def _tensor(
    storage: _Storage,
    offset: int,
    shape: Any,
    strides: Any,
    requires_grad: bool = False,
    hooks: Any = None,
    bits: Any = None,
) -> Tensor:
    return _tensor_v3(storage, offset, shape, strides, requires_grad, hooks, storage.dtype, bits)


def _from_host(
    move: MoveStorage, data: Any, dtype: DType, device: str, requires_grad: bool
) -> Tensor:
    """Devices that have no storages, such as XLA's, write a copy that is on the CPU."""
    return move(tensor(data, dtype=dtype), device).requires_grad_(requires_grad)


def _parameter(
    data: Tensor, requires_grad: bool = True, hooks: Any = None, state: Any = None
) -> Any:
    x = data.requires_grad_(requires_grad) if data._is_wrapper else Parameter(data, requires_grad)
    set_attributes(x, state)
    return x


def _with_attributes(rebuild: Callable[..., Any], cls: Any, args: Any, state: Any) -> Tensor:
    if not isinstance(x := rebuild(*args), Tensor):
        raise ValueError("a tensor is something else")
    if isinstance(cls, type) and issubclass(cls, Tensor):
        x = wrap(x._storage, x._spec, x._offset, cls).requires_grad_(x.requires_grad)
    elif cls != "Tensor":
        raise FileError(f"holds a subclass of PyTorch's Tensor, {cls}. Save plain tensors.")
    set_attributes(x, state)
    return x


def _meta(dtype: DType, shape: Any, strides: Any, requires_grad: bool) -> Tensor:
    spec = strided(tuple(shape), tuple(strides), tuple(strides), dtype, META)
    return allocate(spec).requires_grad_(requires_grad)


def _sparse(layout: str, parts: Any) -> Tensor:
    if layout == "torch.sparse_coo":  # older files lack the last part, is_coalesced
        return sparse_coo_tensor(*parts[:3], is_coalesced=any(parts[3:]))
    if layout != "torch.sparse_csr" or parts[2].ndim != 1:
        raise FileError(
            f"holds a tensor in the layout {layout}, and nnframe only has COO, and CSR matrices. "
            "In PyTorch, save its .to_sparse_coo() or .to_dense()."
        )
    return sparse_csr_tensor(*parts)


def _device(type: str, index: int | None = None) -> Device | str:
    """A device that nnframe has no back end for, such as "mps", stays a name."""
    if type in ("cpu", "cuda", "meta"):
        return Device(type, index)
    return type if index is None else f"{type}:{index}"


_TORCH: dict[str, Any] = {
    **_STORAGES,
    **{f"torch.{dtype.name}": dtype for dtype in dtypes.REAL + dtypes.UNSIGNED + dtypes.COMPLEX},
    "torch.Tensor": "Tensor",
    "torch.Size": Size,
    "torch.device": _device,
    "torch.nn.parameter.Parameter": _parameter,
    "torch.serialization._get_layout": str,
    "torch.torch_version.TorchVersion": str,
    "torch._tensor._rebuild_from_type": _with_attributes,
    "torch._tensor._rebuild_from_type_v2": _with_attributes,
    "torch._utils._rebuild_device_tensor_from_cpu_tensor": _from_host,
    "torch._utils._rebuild_device_tensor_from_numpy": _from_host,
    "torch._utils._rebuild_meta_tensor_no_storage": _meta,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    "torch._utils._rebuild_sparse_tensor": _sparse,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_tensor_v3": _tensor_v3,
}


def _unsupported(name: str) -> FileError:
    if name.startswith(("torch.nn.", "torch.optim.")):
        advice = "In PyTorch, save the .state_dict() of a model, an optimizer or a schedule."
    else:
        advice = (
            "In PyTorch, turn it into plain values or dense tensors of a type that nnframe has."
        )
    return FileError(f"holds a {name}, which nnframe cannot make. {advice}")


def _derives_from_pytorchs_module(cls: type) -> bool:
    return any(x.__module__ == "torch.nn.modules.module" for x in cls.__mro__)


class _TorchUnpickler(Unpickler):
    """`buffer(key, nbytes)` reads a storage. A storage's class stands for its dtype."""

    memo: dict[int, Any]

    def __init__(
        self,
        file: IO[bytes],
        trusted: bool,
        move: MoveStorage,
        buffer: Callable[[str, int], StorageBuffer],
        swaps: bool = False,
    ) -> None:
        super().__init__(file, trusted)
        self.move, self.buffer, self.swaps = move, buffer, swaps
        self.buffers: dict[str, StorageBuffer] = {}
        self.swapped: set[StorageBuffer] = set()
        self.replaced: dict[int, tuple[Any, Any]] = {}  # modules' dicts, with their registries

    def find_class(self, module: str, name: str) -> Any:
        full = f"{module}.{name}"
        if full in _TORCH:
            return partial(_from_host, self.move) if _TORCH[full] is _from_host else _TORCH[full]
        if module.partition(".")[0] != "torch":
            found = super().find_class(module, name)
            if isinstance(found, type) and _derives_from_pytorchs_module(found):
                raise FileError(
                    f"holds a {full}, which is built on PyTorch's Module and not on nnframe's. "
                    "Change its imports, or save its .state_dict()."
                )
            return found
        if (ours := counterparts.our_value(module, name)) is None:
            raise _unsupported(full)
        if not self.trusted and not is_safe(ours):
            raise needs_trust(f"a {full}")
        return ours

    def _build(self: Any) -> None:
        Unpickler._build(self)
        if isinstance(target := self.stack[-1], Module):
            counterparts.adopt(target, self.replaced)
        elif isinstance(target, LRScheduler):
            schedules.adopt(target)

    dispatch = Unpickler.dispatch | {pickle.BUILD[0]: _build}

    def load(self) -> Any:
        value = super().load()
        for handle in (x for x in self.memo.values() if isinstance(x, RemovableHandle)):
            handle.registries = tuple(self.replaced.get(id(x), (x,))[-1] for x in handle.registries)
        return value

    def persistent_load(self, pid: Any) -> Any:
        if pid[0] == "module":  # the legacy format stores a module's class with its source
            return pid[1]
        _, dtype, key, device, count, *view = pid
        if key not in self.buffers:
            self.buffers[key] = self.buffer(key, count * dtype.itemsize)
            if self.swaps:
                self.swapped.add(self.buffers[key])
        offset = view[0][1] if any(view) else 0
        return _Storage(self.buffers[key], dtype, device, offset, self.swapped)


class _Placeholder:
    """A placeholder stands for any object of a pickle, and does nothing."""

    def __init__(self, *args: Any, **kwargs: Any) -> None: ...

    __call__ = __setitem__ = append = extend = add = __init__


class _DryRun(Unpickler):
    """A dry run over a pickle finds its storages' sizes, and any unsupported PyTorch class."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.sizes: dict[str, int] = {}

    def find_class(self, module: str, name: str) -> Any:
        full = f"{module}.{name}"
        is_foreign = module.partition(".")[0] == "torch" and full not in _TORCH
        if is_foreign and counterparts.our_value(module, name) is None:
            raise _unsupported(full)
        return _STORAGES.get(full, _Placeholder)

    def persistent_load(self, pid: Any) -> Any:
        if pid[0] == "storage":
            self.sizes.setdefault(pid[2], pid[4] * pid[1].itemsize)
        return _Placeholder

    dispatch = Unpickler.dispatch | {pickle.BUILD[0]: lambda self: self.stack.pop()}


def has_signature(head: bytes) -> bool:
    """Return whether a file that begins with these bytes is in one of PyTorch's formats."""
    return head.startswith(_ZIP) or LEGACY_MAGIC.to_bytes(10, "little") in head


def read(file: IO[bytes], size: int, move: MoveStorage, trusted: bool) -> Any:
    """Read a file that has `size` bytes left. Only if `trusted` may its pickle run code."""
    start, head = file.tell(), file.read(len(_ZIP))
    file.seek(start)
    if head == _ZIP:
        with zipfile.ZipFile(file) as archive:
            return _read_zip(archive, move, trusted)
    return _read_legacy(file, size, move, trusted)


def _read_zip(archive: zipfile.ZipFile, move: MoveStorage, trusted: bool) -> Any:
    members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
    if "constants.pkl" in members:
        raise FileError("is a TorchScript program. Export it to ONNX, or save its state_dict().")
    if "data.pkl" not in members:
        raise FileError("is a ZIP archive, but not one that torch.save wrote.")
    if not members["data.pkl"].CRC:  # PyTorch can be told to leave all checksums at 0
        for member in members.values():
            del member.CRC

    def buffer(key: str, nbytes: int) -> StorageBuffer:
        if (member := members[f"data/{key}"]).file_size != nbytes:
            raise ValueError("a storage is not of the size that its tensors expect")
        with archive.open(member) as file:
            read_into((result := StorageBuffer(nbytes, move)).bytes, file)
        return result

    swaps = "byteorder" in members and archive.read(members["byteorder"]) == b"big"
    data = archive.read(members["data.pkl"])
    try:
        return _TorchUnpickler(io.BytesIO(data), trusted, move, buffer, swaps).load()
    except FileError:  # trust would not help with a class that we lack, so name that first
        _DryRun(io.BytesIO(data)).load()
        raise


def _read_legacy(file: IO[bytes], size: int, move: MoveStorage, trusted: bool) -> Any:
    """Read five pickles, of which the fourth is the value and the fifth lists the storages.

    The storages follow, little-endian on every machine. Only the value tells their sizes.
    """
    for _ in range(3):
        Unpickler(file).load()
    start, dry_run = file.tell(), _DryRun(file)
    dry_run.load()
    if sum(dry_run.sizes.values()) > size:
        raise ValueError("its tensors are larger than the file")
    buffers = {}
    for key in Unpickler(file).load():
        file.read(8)  # its length
        buffers[key] = StorageBuffer(dry_run.sizes[key], move)
        read_into(buffers[key].bytes, file)
    end = file.tell()
    file.seek(start)
    value = _TorchUnpickler(file, trusted, move, lambda key, nbytes: buffers[key]).load()
    file.seek(end)
    return value
