"""Conversion between tensors and Python values, NumPy, CuPy and DLPack."""

from __future__ import annotations

from functools import cache, reduce
from itertools import chain
from typing import Any, cast

import numpy as np

from nnframe.core import dtypes, hidden, settings
from nnframe.core.caching.access import (
    plain_array,
    with_known_layouts,
    with_plain_export,
    with_scalar_reader,
)
from nnframe.core.caching.call_cache import cached
from nnframe.core.device import CPU, DeviceLike, cuda_package, resolve
from nnframe.core.dispatch import allocate, copy_in
from nnframe.core.dtypes import DType
from nnframe.core.modes import Recorder, is_tracing, thread, uncacheable, using
from nnframe.core.spec import ALIGNMENT, MAX_DIMS, Spec, dense, row_major, strided
from nnframe.core.storage import Array, Lease, Storage, host_array
from nnframe.core.tensor import Tensor, wrap
from nnframe.errors import (
    ArgumentError,
    AutogradError,
    DeviceError,
    DTypeError,
    ShapeError,
    TraceError,
)
from nnframe.ops.checks import check_fits
from nnframe.ops.creation import finish
from nnframe.ops.io import dlpack as capsules
from nnframe.ops.registry import export

_DLPACK_CPU, _DLPACK_CUDA = 1, 2
_SEQUENCES = {list, tuple}
_KINDS = {bool: "b", int: "i", float: "f", complex: "c"}  # in NumPy's letters
_PYTHON_TYPES = {*_SEQUENCES, *_KINDS}


@cache
def _dtype_of(theirs: np.dtype[Any]) -> DType:
    return dtypes.by_name(theirs.name)  # which NumPy takes microseconds to spell


def _borrowed(owner: object, address: int, spec: Spec, readonly: bool = False) -> Tensor:
    storage = Storage(owner, address, spec.nbytes)
    storage.shared, storage.readonly = True, readonly
    return wrap(storage, spec)


@export(cached=False, out=False)
@with_known_layouts
def from_numpy(array: Array) -> Tensor:
    """Share the array's memory. Only a flipped, byte-swapped or unaligned array is copied."""
    if not isinstance(array, np.ndarray):
        raise DTypeError(
            f"from_numpy: expected a NumPy array, not {type(array).__name__}. Use tensor()."
        )
    dtype = _dtype_of(array.dtype)
    odd_strides = any(stride < 0 or stride % dtype.itemsize for stride in array.strides)
    if odd_strides or not array.dtype.isnative or not array.flags.aligned:
        array = array.astype(dtype.numpy, order="C")
    address, strides = array.ctypes.data, tuple(s // dtype.itemsize for s in array.strides)
    spec = strided(array.shape, strides, strides, dtype, CPU, address % ALIGNMENT == 0)
    return _borrowed(array, address, spec, not array.flags.writeable)


@export(cached=False, out=False)
def frombuffer(
    buffer: Any, *, dtype: DType, count: int = -1, offset: int = 0, requires_grad: bool = False
) -> Tensor:
    """Return a vector on the memory of an object with Python's buffer protocol."""
    array = np.frombuffer(buffer, dtypes.checked(dtype).numpy, count, offset)
    if not array.flags.aligned:
        raise ArgumentError(f"frombuffer: the offset {offset} is not aligned for {dtype.name}.")
    return finish(from_numpy(array), requires_grad=requires_grad)


@export(cached=False, out=False)
def asarray(
    obj: Any,
    *,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """Convert as `as_tensor` does. `copy` demands or forbids a copy."""
    if isinstance(obj, bytes | bytearray | memoryview):
        obj = frombuffer(obj, dtype=dtype or settings.current.default_dtype)
    shared = _shared_with(obj, dtype)
    result = as_tensor(obj if shared is None else shared, dtype, device)
    if copy is False and result is not shared:
        raise ArgumentError("asarray: the conversion needs a copy, but copy is False.")
    result = result.clone() if copy and result is shared else result
    if requires_grad in (None, result.requires_grad):
        return result
    return result.detach().requires_grad_(bool(requires_grad))


@export
def from_dlpack(ext_tensor: Any) -> Tensor:
    """Return a tensor on the memory of another library's array, on the CPU or a GPU."""
    if isinstance(ext_tensor, Tensor):
        return ext_tensor.detach()
    if not hasattr(ext_tensor, "__dlpack_device__"):
        raise DTypeError(
            f"from_dlpack: {type(ext_tensor).__name__} has no __dlpack__. Pass the array itself."
        )
    if ext_tensor.__dlpack_device__()[0] == _DLPACK_CUDA:
        return _borrowed(*cuda_package().borrow(ext_tensor))
    return from_numpy(capsules.to_array(ext_tensor))


def _shared_with(data: Any, dtype: DType | None) -> Tensor | None:
    if isinstance(data, Tensor):
        return data
    if type(data) in _PYTHON_TYPES:
        return None
    if isinstance(data, (np.ndarray, np.generic)):
        return from_numpy(np.asarray(data))
    if hasattr(data, "untyped"):  # a storage, whose bytes are read as this dtype
        return cast(Tensor, data._vector(dtype and dtypes.checked(dtype)))
    if hasattr(data, "__cuda_array_interface__"):
        return _borrowed(*cuda_package().borrow(data))
    return from_dlpack(data) if hasattr(data, "__dlpack__") else None


def _plain(data: Any, depth: int = 0) -> Any:
    """Replace the tensors in nested sequences by their values."""
    if isinstance(data, Tensor):
        return data.item() if data.numel() == 1 else values("tensor", data)
    first = data[0] if isinstance(data, (list, tuple)) and data else None
    if isinstance(first, (list, tuple, Tensor)) and depth < MAX_DIMS:
        return [_plain(item, depth + 1) for item in data]
    return data


def _default_of(kind: str) -> DType:
    """Return the dtype that Python's numbers of this kind get."""
    if kind in "fc":
        default = settings.current.default_dtype
        return default if kind == "f" else default.to_complex()
    return dtypes.bool_ if kind == "b" else dtypes.int64


def _promoted(data: Any) -> DType:
    """Promote the dtypes of all the tensors, arrays and numbers in nested sequences."""
    if type(data) in _KINDS:
        return _default_of(_KINDS[type(data)])
    if isinstance(data, Tensor):
        return data.dtype
    if not isinstance(data, (list, tuple)) or not data:
        own = np.asarray(data).dtype
        return _dtype_of(own) if hasattr(data, "dtype") else _default_of(own.kind)
    types = set(map(type, data))  # plain rows and numbers take no call each
    if types <= _SEQUENCES:
        return _promoted(list(chain.from_iterable(data)))
    if types <= _KINDS.keys():
        data = [make() for make in types]
    return reduce(dtypes.promote_types, map(_promoted, data))


def _from_values(given: Any, dtype: DType | None) -> Tensor:
    data, first = _plain(given), given
    try:
        array = np.array(data)
    except ValueError as error:
        raise ShapeError(
            f"tensor: the rows must all have one length. NumPy says: {error}"
        ) from None
    kind = array.dtype.kind
    while isinstance(first, (list, tuple)) and first:
        first = first[0]
    if kind not in "biufc" or (kind == "u" and dtype is None and isinstance(first, int)):
        raise DTypeError(
            f"tensor: expected numbers that fit int64, but the data holds {array.dtype.name}."
        )
    if dtype is None:
        dtype = dtypes.int64 if kind == "i" and type(first) is int else _promoted(given)
        if kind == "f" and not dtype.is_inexact and array.size:  # integers beyond int64
            check_fits("tensor", dtype, *map(int, (array.min(), array.max())))
    elif kind == "c" and not dtype.is_complex:
        raise DTypeError(f"tensor: complex numbers do not fit {dtype.name}.")
    elif dtype is dtypes.uint64 and kind == "f" and array.size:
        array = np.array(data, object)  # as NumPy makes floats of a mix of large and small integers
        check_fits("tensor", dtype, array.min(), array.max())
        array = np.array([int(value) % 2**64 for value in array.flat], "u8").reshape(array.shape)
    elif not dtype.is_inexact and array.size:
        check_fits("tensor", dtype, array.min().item(), array.max().item())
    return copied_from(array, dtype) if dtype.numpy == array.dtype else _converted(array, dtype)


def copied_from(array: Array, dtype: DType) -> Tensor:
    """Return a new CPU tensor with an array's values, without launching anything."""
    result = allocate(dense(array.shape, dtype, CPU))
    target = plain_array(result)
    if target is None:
        target = host_array(None, result._storage.address, result._spec)
    target[...] = array
    return result


_converted = np.errstate(over="ignore", invalid="ignore")(copied_from)


@export(cached=False, out=False)
def as_tensor(data: Any, dtype: DType | None = None, device: DeviceLike | None = None) -> Tensor:
    """Convert `data` to a tensor, on the same memory if the dtype and the device allow."""
    if hasattr(data, "tocsr"):
        return tensor(data, dtype=dtype, device=device)
    dtype, result = dtype and dtypes.checked(dtype), _shared_with(data, dtype)
    if result is None:
        return _from_python(data, dtype, device)
    return result if dtype is None and device is None else result.to(dtype=dtype, device=device)


def _from_python(data: Any, dtype: DType | None, device: DeviceLike | None) -> Tensor:
    device = resolve(device)
    if not is_tracing():
        host = _from_values(data, dtype)
        return host if device is CPU else host.to(device)
    _plain(data)  # which refuses to read the tensors of the trace
    with using(without=Recorder):  # made once, on its device; each replay starts from a copy of it
        host = _from_values(data, dtype)
        constant = host.to(device=device)
        constant._storage.literal = values("tensor", host).tobytes()
    return constant.clone()


@export(cached=False, out=False)
def tensor(
    data: Any, *, dtype: DType | None = None, device: DeviceLike | None = None, **flags: bool
) -> Tensor:
    """Copy `data` into a new tensor. One of SciPy's sparse matrices gives a sparse tensor."""
    if hasattr(data, "tocsr"):
        return Tensor._from_scipy(data, dtype=dtype, device=device, **flags)
    is_literal = isinstance(data, np.ndarray) and is_tracing()
    if is_literal or (source := _shared_with(data, dtype)) is None:
        result = _from_python(data, dtype and dtypes.checked(dtype), device)
    else:
        is_ours = isinstance(data, Tensor) or source._spec.device is not CPU
        result = _detached_copy(source, dtype, device if is_ours else resolve(device))
    return finish(result, **flags) if flags else result


@cached
def _detached_copy(x: Tensor, dtype: DType | None, device: DeviceLike | None) -> Tensor:
    return x.detach().to(dtype=dtype, device=device, copy=True)


def _readable(op: str, x: Tensor) -> Tensor:
    if is_tracing():
        raise TraceError(
            f"{op}: a tensor's values cannot be read while a scanned or exported function is "
            "traced. Return the tensor and read it outside, or choose with nnframe.where, not "
            "`if` or a mask."
        )
    return x


def _for_others(x: Tensor) -> tuple[Tensor, bool]:
    """Return `x` on memory that has the strides which it reports, and whether that is read-only.

    It is read-only where a write could not reach a view that PyTorch refuses.
    """
    if (result := hidden.exported(x)) is None:
        return (copy_in(x.detach(), row_major) if hidden.is_hidden(x._spec) else x), True
    mirrors = hidden.origin(x._storage).mirrors or ()
    return result, x._storage.readonly or any(s.mirror and not s.mirror.is_view for s in mirrors)


def _exported(op: str, x: Tensor) -> tuple[Any, int, Spec, bool]:
    if _readable(op, x).requires_grad and thread.grad:
        raise AutogradError(f"{op}: this tensor requires grad. Call .detach() on it first.")
    x, readonly = _for_others(x)
    storage = x._storage
    if x.is_cuda:  # those who take its address from `__cuda_array_interface__` keep no array
        storage.shared = True
    owner = storage if x.is_cuda else Lease(storage)
    return owner, storage.address + x._offset, x._spec, readonly


@export(only="Tensor")
def data_ptr(self: Tensor) -> int:
    """Return the address of the first element, in memory that has the strides of `stride()`."""
    if self.is_meta or not self.numel():
        return 0
    x = hidden.exported(_readable("data_ptr", self))
    x = self if x is None else x
    self._storage.addressed = True
    return x._storage.address + x._offset


@export(only="Tensor")
def storage_offset(self: Tensor) -> int:
    _, offset = hidden.logical_place(self) or (None, self._offset)
    return offset // self.element_size()


@export(only="Tensor", cached=False)
@with_plain_export
def numpy(self: Tensor, *, force: bool = False) -> Array:
    """Return an array on the same memory. `force` first detaches and moves to the CPU."""
    x = self.detach().cpu() if force else self
    if x.device is not CPU:
        raise DeviceError(f"numpy: this tensor is on {x.device}. Call .cpu() on it first.")
    return host_array(*_exported("numpy", x))


@export(only="Tensor")
def cupy(self: Tensor) -> Any:
    """Return a CuPy array on the same memory."""
    if not self.is_cuda:
        raise DeviceError("cupy: this tensor is on no GPU. Call .cuda() on it first.")
    return cuda_package().as_cupy(*_exported("cupy", self)[:3])


def host_values(op: str, x: Tensor) -> Array:
    """Return a tensor's values for reading at once, in whatever layout they have."""
    if (array := plain_array(x)) is not None:
        array.setflags(write=False)
        return array
    x = _readable(op, x) if x._spec.device is CPU else _readable(op, x).detach().cpu()
    if hidden.live_exports:
        hidden.fetch([x])
    return host_array(x._storage, x._storage.address + x._offset, x._spec, readonly=True)


def values(op: str, x: Tensor) -> Array:
    """Return a tensor's values for reading at once, with bfloat16 widened to float32."""
    array = host_values(op, x)
    return array.astype(np.float32) if x.dtype is dtypes.bfloat16 else array


@with_scalar_reader
def item(self: Tensor) -> Any:
    if self.numel() != 1:
        raise ShapeError(
            f"a tensor of shape {tuple(self.shape)} is not one value. "
            "Reduce it first, as with .sum(), .any() or .all(), or use .tolist()."
        )
    return values("item", self).item()


@export(only="Tensor", cached=False)
def tolist(self: Tensor) -> Any:
    array = None if self.dtype is dtypes.bfloat16 else plain_array(self)
    return (values("tolist", self) if array is None else array).tolist()


def as_integer(self: Tensor) -> int:
    if self.dtype.is_inexact or self.numel() != 1:
        raise DTypeError(
            f"only a tensor of one integer can stand for an int, not a {self._spec} one."
        )
    return int(item(self))


def as_array(self: Tensor, dtype: Any = None, copy: bool | None = None) -> Array:
    return np.array(numpy(self), dtype=dtype, copy=copy)


def wrap_array(self: Tensor, array: Array, context: Any = None, is_scalar: bool = False) -> Tensor:
    """Make a tensor of the result of a NumPy function, as in `np.sqrt(x)`."""
    return from_numpy(array)


def dlpack(self: Tensor, **options: Any) -> Any:
    if self.is_cuda:
        return cupy(self).__dlpack__(**options)
    return capsules.to_capsule(numpy(self), **options)


def dlpack_device(self: Tensor) -> tuple[int, int]:
    return (_DLPACK_CUDA if self.is_cuda else _DLPACK_CPU, self.device.index or 0)


def cuda_array_interface(self: Tensor) -> Any:
    if not self.is_cuda:
        raise AttributeError("only a tensor on a GPU has __cuda_array_interface__")
    return cupy(self).__cuda_array_interface__


@export(only="Tensor")
def pin_memory(self: Tensor) -> Tensor:
    """Return a copy in page-locked memory, from which a GPU can copy asynchronously."""
    uncacheable()  # it depends on the storage
    if self.device is not CPU:
        raise DeviceError(
            f"pin_memory: only a CPU tensor can be pinned; this one is on {self.device}."
        )
    if is_pinned(self):
        return self
    spec = self._spec.new(self.shape)
    memory = cuda_package().allocate_pinned(spec.nbytes or 1)
    result = wrap(Storage(memory, memory.ptr, spec.nbytes), spec)
    result._storage.page_locked = True
    return result.copy_(self)


@export(only="Tensor")
def is_pinned(self: Tensor) -> bool:
    return self._storage.page_locked
