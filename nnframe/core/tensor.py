# cython: binding=False
# Without that, a compiled method would not check the type of `x` in `Tensor.detach(x)`.
"""The Tensor class: a strided view of a storage, with an edge into the autograd tape."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, overload

from nnframe.core import edits
from nnframe.core.device import Device
from nnframe.core.dtypes import DType
from nnframe.core.layout import Layout, MemoryFormat
from nnframe.core.modes import announce_rebinding, current_thread, is_tracing, uncacheable
from nnframe.core.node import Edge, Leaf, Node
from nnframe.core.runtime.native import new_instance
from nnframe.core.spec import Ints, Size, Spec, axis_of, same_strides
from nnframe.core.storage import Storage
from nnframe.errors import (
    AutogradError,
    DeviceError,
    DTypeError,
    OutOfRangeError,
    ShapeError,
    TraceError,
)

if TYPE_CHECKING:
    from nnframe.methods import Methods  # which adds itself to Tensor once the ops are defined
else:
    Methods = object


class TensorBase:
    """A tensor's fields and its hottest accessors. Cython makes this an extension type."""

    __slots__ = (
        "_base", "_base_edge", "_edge", "_grad", "_is_wrapper", "_listed_at", "_offset", "_spec",
        "_storage",
    )  # fmt: skip

    def _bind(self, storage: Storage, spec: Spec, offset: int) -> None:
        self._storage = storage
        self._spec = spec
        self._offset = offset  # in bytes
        self._edge: Edge | None = None  # where its gradient goes; None if it needs none
        self._base: Tensor | None = None  # the tensor that this is a view of
        self._base_edge: Edge | None = None  # the base's edge when `_edge` was made
        self._grad: Tensor | None = None
        self._is_wrapper = False  # a wrapper has no storage, and `apply` calls its `_dispatch`
        self._listed_at = 0  # its place in the last inventory that has listed it

    def _current_edge(self) -> Edge | None:
        return edge_of(self)

    @property
    def shape(self) -> Size:
        return self._spec.size

    @property
    def ndim(self) -> int:
        return len(self._spec.shape)

    @property
    def dtype(self) -> DType:
        return self._spec.dtype

    @property
    def device(self) -> Device:
        return self._spec.device

    def dim(self) -> int:
        return len(self._spec.shape)

    def numel(self) -> int:
        return self.shape.numel() if self._is_wrapper else self._spec.numel

    def __len__(self) -> int:
        shape = self.shape
        if not shape:
            raise DTypeError("a 0-d tensor has no length. Use .item() to get its value.")
        return next(iter(shape))

    @property
    def requires_grad(self) -> bool:
        return edge_of(self) is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        uncacheable()
        if bool(wanted) != self.requires_grad:
            _set_requires_grad(self, bool(wanted))

    @property
    def grad(self) -> Tensor | None:
        return self._grad

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        if grad is not None and (
            getattr(grad, "_is_wrapper", True) or grad._spec is not self._spec
        ):
            check_gradient(self, grad)
        self._grad = grad

    @grad.deleter
    def grad(self) -> None:
        self.grad = None

    def detach(self) -> Tensor:
        """Return a tensor that shares this one's memory and needs no gradient."""
        if self._is_wrapper:  # `nnframe.detach` is this very function, and not the override
            return self.detach()
        result = wrap(self._storage, self._spec, self._offset)
        builder = current_thread().builder
        if builder is not None:
            builder.note(TensorBase.detach, (self,), result)
        return result


class Tensor(TensorBase, Methods):
    """An n-dimensional array on a device, with PyTorch's interface."""

    is_sparse = is_sparse_csr = False
    layout = Layout.strided

    @property
    def is_cuda(self) -> bool:
        return self._spec.device.type == "cuda"

    @property
    def is_cpu(self) -> bool:
        return self.device.type == "cpu"

    @property
    def is_meta(self) -> bool:
        return self.device.type == "meta"

    def get_device(self) -> int:
        """Return the GPU's index, or -1 on the CPU."""
        return self.device.index or 0 if self.is_cuda else -1

    @overload
    def size(self, dim: None = None) -> Size: ...
    @overload
    def size(self, dim: int) -> int: ...
    def size(self, dim: int | None = None) -> Size | int:
        shape = self.shape
        if dim is None:
            return shape
        sizes = tuple(shape)
        if not sizes:
            raise OutOfRangeError(f"size: a 0-d tensor has no dim {dim}. Use .numel().")
        return sizes[dim if 0 <= dim < len(sizes) else axis_of("size", dim, len(sizes))]

    def stride(self, dim: int | None = None) -> Ints | int:
        """Return the strides that PyTorch would report. The physical layout may differ."""
        shown = self._spec.logical_strides
        return shown if dim is None else shown[axis_of("stride", dim, self.ndim)]

    def element_size(self) -> int:
        return self.dtype.itemsize

    itemsize = property(element_size)

    @property
    def nbytes(self) -> int:
        return self.numel() * self.dtype.itemsize

    def is_complex(self) -> bool:
        return self.dtype.is_complex

    def is_floating_point(self) -> bool:
        return self.dtype.is_floating_point

    def is_contiguous(self, memory_format: MemoryFormat = MemoryFormat.CONTIGUOUS) -> bool:
        wanted = memory_format.strides(self._spec.shape)
        return wanted is not None and same_strides(
            self._spec.shape, self._spec.logical_strides, wanted
        )

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        self.requires_grad = requires_grad
        return self

    @property
    def grad_fn(self) -> Node | None:
        edge = self._current_edge()
        return None if edge is None or isinstance(edge[0], Leaf) else edge[0]

    @property
    def is_leaf(self) -> bool:
        return self.grad_fn is None

    def detach_(self) -> Tensor:
        uncacheable()
        self._edge = self._base = None
        return self

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, other: Tensor) -> None:
        uncacheable()
        if not isinstance(other, Tensor):
            raise DTypeError(f".data must be set to a Tensor, not {type(other).__name__}.")
        if self.requires_grad and not other.dtype.is_inexact:
            raise DTypeError(f"a tensor that requires a gradient cannot hold {other.dtype.name}.")
        if other._storage is not self._storage:
            if is_tracing():
                raise TraceError("a traced function cannot rebind .data. Use .data.copy_(value).")
            self._base = None
        elif (other._spec, other._offset) == (self._spec, self._offset):
            return  # as after `p.data -= step`
        announce_rebinding(self)
        self._storage.generation += 1
        edits.note()
        self._storage, self._spec, self._offset = other._storage, other._spec, other._offset
        if self._edge is not None and isinstance(self._edge[0], Leaf):
            self._edge[0].outputs, self._storage.trainable = (other._spec,), True


def edge_of(x: TensorBase) -> Edge | None:
    """Return a tensor's edge, brought up to date if it is a view whose base has been written."""
    base = x._base
    if base is not None and base._edge is not x._base_edge:
        if base._storage is not x._storage:
            x._base = None
        elif not is_cut_off(x):
            from nnframe.core.writes import edge_through  # which applies an op

            x._edge, x._base_edge = edge_through(x, base), base._edge
    return x._edge


def is_cut_off(view: TensorBase) -> bool:
    """Tell whether a view has no history although its base had one, as after `no_grad`."""
    return view._edge is None and view._base_edge is not None


def _set_requires_grad(x: Any, wanted: bool) -> None:
    if not x.is_leaf:
        raise AutogradError(
            "requires_grad can only be changed on a leaf, and this tensor is the result of "
            f"{x.grad_fn}. Use .detach() to get one that needs no gradient."
        )
    if not x.dtype.is_inexact:
        raise DTypeError(
            f"only floating-point tensors can require a gradient, and this one is "
            f"{x.dtype.name}. Convert it with .float()."
        )
    x._edge, x._base = (Leaf(x), 0) if wanted else None, None
    x._storage.trainable = wanted
    edits.note()


def check_gradient(x: TensorBase, grad: object) -> None:
    if not isinstance(grad, Tensor):
        raise DTypeError(f"a gradient must be a Tensor or None, not {type(grad).__name__}.")
    for error, field in ((ShapeError, "shape"), (DTypeError, "dtype"), (DeviceError, "device")):
        if getattr(grad, field) != getattr(x, field):
            raise error(
                f"a gradient must have its tensor's {field}, {getattr(x, field)}, "
                f"but has {getattr(grad, field)}."
            )


def wrap(storage: Storage, spec: Spec, offset: int = 0, cls: type[Tensor] | None = None) -> Tensor:
    tensor: Tensor = new_instance(TensorBase, _Tensor if cls is None else cls)
    tensor._bind(storage, spec, offset)
    return tensor


_Tensor = Tensor
