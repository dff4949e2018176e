"""The Tensor class: a window on a storage, and a place on the tape."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, overload

from nnframe.core import edits
from nnframe.core.device import Device
from nnframe.core.dtypes import DType
from nnframe.core.layout import Layout, MemoryFormat
from nnframe.core.modes import announce_rebinding, is_tracing, thread
from nnframe.core.node import Edge, Leaf, Node
from nnframe.core.spec import Ints, Size, Spec, axis_of, same_strides
from nnframe.core.storage import Storage
from nnframe.errors import AutogradError, DeviceError, DTypeError, ShapeError, TraceError

if TYPE_CHECKING:
    from nnframe.methods import Methods  # which adds itself to Tensor once the ops are defined
else:
    Methods = object


class Tensor(Methods):
    """An n-dimensional array on a device, with PyTorch's interface."""

    _storage: Storage
    _spec: Spec
    _offset: int  # in bytes
    _edge: Edge | None  # where this tensor's gradient goes; None if it needs none
    _base: Tensor | None  # of a view: the tensor whose tape a write through the view changes
    _base_edge: Edge | None = None  # the base's edge when `_edge` was made
    _grad: Tensor | None = None
    _is_wrapper = False  # it has no storage or spec, and `apply` calls its `_dispatch`
    is_sparse = is_sparse_csr = False
    layout = Layout.strided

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

    @property
    def is_cuda(self) -> bool:
        return self._spec.device.type == "cuda"

    @property
    def is_cpu(self) -> bool:
        return not self.is_cuda

    def get_device(self) -> int:
        """The GPU's index, or -1."""
        return self.device.index or 0 if self.is_cuda else -1

    @overload
    def size(self, dim: None = None) -> Size: ...
    @overload
    def size(self, dim: int) -> int: ...
    def size(self, dim: int | None = None) -> Size | int:
        shape = self.shape
        return shape if dim is None else tuple(shape)[axis_of("size", dim, len(shape))]

    def stride(self, dim: int | None = None) -> Ints | int:
        """The strides that PyTorch would report. The order in memory is nnframe's to choose."""
        shown = self._spec.logical_strides
        return shown if dim is None else shown[axis_of("stride", dim, self.ndim)]

    def dim(self) -> int:
        return len(self._spec.shape)

    def numel(self) -> int:
        return self._spec.numel

    def element_size(self) -> int:
        return self.dtype.itemsize

    itemsize = property(element_size)

    @property
    def nbytes(self) -> int:
        return self.numel() * self.dtype.itemsize

    def is_complex(self) -> bool:
        return False

    def is_floating_point(self) -> bool:
        return self.dtype.is_floating_point

    def is_contiguous(self, memory_format: MemoryFormat = MemoryFormat.CONTIGUOUS) -> bool:
        wanted = memory_format.strides(self._spec.shape)
        return wanted is not None and same_strides(
            self._spec.shape, self._spec.logical_strides, wanted
        )

    def __len__(self) -> int:
        if not self.shape:
            raise DTypeError("a 0-d tensor has no length. Use .item() to get its value.")
        return self.shape[0]

    def _current_edge(self) -> Edge | None:
        """The edge, brought up to date if this is a view and its base has been written."""
        base = self._base
        if base is not None and base._edge is not self._base_edge:
            if base._storage is self._storage:
                from nnframe.core.writes import edge_through  # which applies an op

                self._edge, self._base_edge = edge_through(self, base), base._edge
            else:
                self._base = None
        return self._edge

    @property
    def requires_grad(self) -> bool:
        return self._current_edge() is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if bool(wanted) == self.requires_grad:
            return
        if not self.is_leaf:
            raise AutogradError(
                "requires_grad can only be changed on a leaf, and this tensor is the result of "
                f"{self.grad_fn}. Use .detach() to get one that needs no gradient."
            )
        if not self.dtype.is_floating_point:
            raise DTypeError(
                f"only floating-point tensors can require a gradient, and this one is "
                f"{self.dtype.name}. Convert it with .float()."
            )
        if thread.recorder is not None:
            thread.recorder.sets_requires_grad(self)
        self._edge, self._base = (Leaf(self), 0) if wanted else None, None
        self._storage.trainable = bool(wanted)
        edits.note()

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

    @property
    def grad(self) -> Tensor | None:
        if thread.recorder is not None:
            thread.recorder.touches_grad(self, sets=False)
        return self._grad

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        if grad is not None and (getattr(grad, "is_sparse", True) or grad._spec is not self._spec):
            self._check_like(grad)
        if thread.recorder is not None:
            thread.recorder.touches_grad(self, sets=True)
        self._grad = grad

    def _check_like(self, grad: Any) -> None:
        if not isinstance(grad, Tensor):
            raise DTypeError(f"a gradient must be a Tensor or None, not {type(grad).__name__}.")
        for error, field in ((ShapeError, "shape"), (DTypeError, "dtype"), (DeviceError, "device")):
            if getattr(grad, field) != getattr(self, field):
                raise error(
                    f"a gradient must have its tensor's {field}, {getattr(self, field)}, "
                    f"but has {getattr(grad, field)}."
                )

    def detach(self) -> Tensor:
        """The same elements, off the tape."""
        return wrap(self._storage, self._spec, self._offset)

    def detach_(self) -> Tensor:
        self._edge = self._base = None
        return self

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, other: Tensor) -> None:
        if not isinstance(other, Tensor):
            raise DTypeError(f".data must be set to a Tensor, not {type(other).__name__}.")
        if self.requires_grad and not other.dtype.is_floating_point:
            raise DTypeError(f"a tensor that requires a gradient cannot hold {other.dtype.name}.")
        if other._storage is not self._storage:
            if is_tracing():
                raise TraceError("a compiled function cannot rebind .data. Use .data.copy_(value).")
            self._base = None
        elif (other._spec, other._offset) == (self._spec, self._offset):
            return  # as after `p.data -= step`
        announce_rebinding(self)
        self._storage.rebind()
        self._storage, self._spec, self._offset = other._storage, other._spec, other._offset
        if self._edge is not None and isinstance(self._edge[0], Leaf):
            self._edge[0].outputs, self._storage.trainable = (other._spec,), True


def wrap(storage: Storage, spec: Spec, offset: int = 0, cls: type[Tensor] = Tensor) -> Tensor:
    tensor = _new(cls)
    tensor._storage = storage
    tensor._spec = spec
    tensor._offset = offset
    tensor._edge = tensor._base = None
    return tensor


_new = object.__new__
