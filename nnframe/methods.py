"""The methods of Tensor that no op declares: protocols, conversions and other shorthands."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import TYPE_CHECKING, Any, cast

from nnframe._utils.lazy_import import MissingNameError
from nnframe._utils.pytree import register_leaf
from nnframe.autograd import engine, function
from nnframe.compat import legacy
from nnframe.core import dtypes, settings
from nnframe.core.caching.access import with_basic_assignment, with_basic_indexing
from nnframe.core.caching.call_cache import cached, cached_binary
from nnframe.core.device import CPU, DeviceLike
from nnframe.core.dispatch import Number, copy_in
from nnframe.core.layout import Layout, MemoryFormat
from nnframe.core.tensor import Tensor, wrap
from nnframe.cuda import streams
from nnframe.ops import METHODS_ON_USE, copy, creation, inplace, subclass
from nnframe.ops.complex import views as complex_views
from nnframe.ops.elementwise import binary, bitwise
from nnframe.ops.indexing import subscript as indexing
from nnframe.ops.io import interop, pickling, printing
from nnframe.ops.linalg import blas
from nnframe.ops.registry import NAMESPACES, inplace_by_copy, inplace_op, publish
from nnframe.ops.shape import views

if TYPE_CHECKING:
    from nnframe._stubs.methods import Exported
else:
    Exported = object


def _converter(dtype: dtypes.DType) -> Callable[..., Tensor]:
    convert: Callable[[Any], Tensor] = cached(lambda self: copy_in(self, None, dtype))

    def converted(self: Any, memory_format: MemoryFormat | None = None) -> Tensor:
        if memory_format is not None:
            return copy.to(self, dtype, memory_format=memory_format)
        return self if self._spec.dtype is dtype else convert(self)

    return converted


def _new(factory: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return cached(lambda self, *args, **options: factory(*args, **creation.like(self, options)))


def _as_other(method: Callable[..., Tensor]) -> Callable[[Any, Tensor], Tensor]:
    return cached(lambda self, other: method(self, other.shape))


def _type(self: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    """Name the tensor's type, or convert to one. `Tensor` stands for the default, on the CPU."""
    if dtype is Tensor:
        return copy.to(self, CPU, settings.current.default_dtype)
    return legacy.type_(self, dtype, non_blocking)


def _sparse() -> Any:
    """Import the sparse tensors at their first use."""
    return import_module("nnframe.sparse.creation")


class _OnUse:
    """Stands in for a method until its first use, which imports the op that then replaces it."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, instance: Tensor | None, owner: type) -> Any:
        import_module("nnframe.ops.on_use")
        return NAMESPACES["Tensor"][self.name].__get__(instance, owner)


class Methods(Exported):
    """Type checkers see this as Tensor's base class. At run time its members are copied there."""

    def __new__(cls, *args: Any, device: DeviceLike | None = None) -> Any:
        data = legacy.construct(args, settings.current.default_dtype, device)
        return wrap(data._storage, data._spec, data._offset, cast(type[Tensor], cls))

    def __init_subclass__(cls) -> None:
        if "__torch_dispatch__" in vars(cls):
            raise NotImplementedError(f"{cls.__name__}: there is no __torch_dispatch__.")
        names = [name for name in NAMESPACES["Tensor"] if name[0] != "_" and name != "as_subclass"]
        names += "detach", "requires_grad_", "__getitem__", "__setitem__"
        subclass.register(cls, names)

    __torch_function__: Any = classmethod(subclass.default_handler)
    as_subclass = subclass.as_subclass

    @staticmethod
    def _make_subclass(cls: Any, data: Tensor, require_grad: builtins.bool = False) -> Any:
        return wrap(data._storage, data._spec, data._offset, cls).requires_grad_(require_grad)

    def __getattr__(self, name: str) -> Any:
        raise MissingNameError("Tensor", name, self.__dir__)

    is_mps = is_xpu = is_xla = is_mkldnn = is_nested = is_quantized = False

    # Gradients
    def backward(
        self: Any,
        gradient: Tensor | None = None,
        retain_graph: builtins.bool | None = None,
        create_graph: builtins.bool = False,
        inputs: engine.Tensors | None = None,
    ) -> None:
        """Add this tensor's gradient to the `.grad` of every leaf that it was computed from."""
        engine.backward(self, gradient, retain_graph, create_graph, inputs)

    register_hook = function.register_hook
    register_post_accumulate_grad_hook = function.register_post_accumulate_grad_hook
    retain_grad = function.retain_grad
    retains_grad = property(function.retains_grad)
    _version = property(lambda self: self._storage.version)

    # Python's protocols, and other libraries'
    def __iter__(self: Any) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __contains__(self: Any, value: Tensor | Number) -> builtins.bool:
        return bool((self == value).any())

    def __bool__(self: Any) -> builtins.bool:
        return bool(self.item())

    def __int__(self: Any) -> builtins.int:
        return int(self.item())

    def __float__(self: Any) -> builtins.float:
        return float(self.item())

    def __complex__(self: Any) -> complex:
        return complex(self.item())

    def __deepcopy__(self: Any, memo: dict[Any, Any]) -> Tensor:
        return pickling.deepcopy(self, memo)

    __hash__ = object.__hash__
    item = interop.item
    __index__ = interop.as_integer
    __getitem__ = with_basic_indexing(cached(indexing.getitem))
    __setitem__ = with_basic_assignment(cached(indexing.setitem), indexing.getitem)
    __repr__ = printing.as_text
    __format__ = printing.formatted
    __reduce__ = pickling.reduce
    __array__ = interop.as_array
    __array_wrap__ = interop.wrap_array
    __array_priority__ = 1000  # `array * tensor` is ours to compute
    __dlpack__ = interop.dlpack
    __dlpack_device__ = interop.dlpack_device
    __cuda_array_interface__ = property(interop.cuda_array_interface)

    # Writes in place
    add_ = cached_binary(legacy.factor_first(inplace.add_, "alpha", 1))
    sub_ = subtract_ = cached_binary(legacy.factor_first(inplace.sub_, "alpha", 1))
    __iand__ = inplace_op(bitwise.BITWISE_AND)
    __ior__ = inplace_op(bitwise.BITWISE_OR)
    __ixor__ = inplace_op(bitwise.BITWISE_XOR)
    __ifloordiv__ = binary.checks_divisor(inplace_op(binary.FLOOR_DIVIDE))
    __imod__ = binary.checks_divisor(inplace_op(binary.REMAINDER))
    addcmul_ = cached(legacy.factor_first(inplace_by_copy(binary.addcmul), "value", 2))
    addcdiv_ = cached(legacy.factor_first(inplace_by_copy(binary.addcdiv), "value", 2))
    addmm_ = cached(legacy.factors_first(inplace_by_copy(blas.addmm)))
    apply_ = legacy.apply_
    squeeze_ = inplace.reshaping(views.squeeze)
    unsqueeze_ = inplace.reshaping(views.unsqueeze)
    transpose_ = inplace.reshaping(views.transpose)
    t_ = inplace.reshaping(views.t)
    resize_ = legacy.resize_
    resize_as_ = _as_other(legacy.resize_)

    # Copies and conversions
    def cpu(self: Any) -> Tensor:
        return self if self._spec.device is CPU else copy.to(self, CPU)

    @cached
    def cuda(
        self: Any, device: DeviceLike | None = None, non_blocking: builtins.bool = False
    ) -> Tensor:
        return copy.to(self, "cuda" if device is None else device, non_blocking=non_blocking)

    @cached
    def type_as(self: Any, other: Tensor) -> Tensor:
        return copy.to(self, other)

    def new(self: Any, *args: Any) -> Tensor:
        return legacy.construct(args, self.dtype, self.device)

    def share_memory_(self: Any) -> Tensor:
        """Move to memory that child processes and those that are sent this tensor share."""
        import_module("nnframe.multiprocessing.memory").share(self)
        return cast(Tensor, self)

    def is_shared(self: Any) -> builtins.bool:
        memory = import_module("nnframe.multiprocessing.memory")
        return not self._is_wrapper and bool(memory.is_shared(self._storage))

    def to_dense(self: Any) -> Any:
        return self

    def to_sparse(
        self: Any, sparse_dim: builtins.int | None = None, *, layout: Layout | None = None
    ) -> Tensor:
        """Keep what is not 0, by default in COO format. The dims after `sparse_dim` stay dense."""
        return cast(Tensor, _sparse().to_sparse(self, sparse_dim, layout=layout))

    def to_sparse_coo(self: Any) -> Tensor:
        return cast(Tensor, self.to_sparse())

    def to_sparse_csr(self: Any) -> Tensor:
        """Keep what is not 0, in CSR format. All dims after the first form one row."""
        return cast(Tensor, _sparse().to_sparse_csr(self))

    @staticmethod
    def _from_scipy(matrix: Any, **options: Any) -> Tensor:
        return cast(Tensor, _sparse().from_scipy(matrix, **options))

    record_stream = streams.record_stream
    type = _type
    bool = _converter(dtypes.bool_)
    byte = _converter(dtypes.uint8)
    char = _converter(dtypes.int8)
    short = _converter(dtypes.int16)
    int = _converter(dtypes.int32)
    long = _converter(dtypes.int64)
    half = _converter(dtypes.float16)
    bfloat16 = _converter(dtypes.bfloat16)
    float = _converter(dtypes.float32)
    double = _converter(dtypes.float64)
    cfloat = _converter(dtypes.complex64)
    cdouble = _converter(dtypes.complex128)
    new_empty = _new(creation.empty)
    new_zeros = _new(creation.zeros)
    new_ones = _new(creation.ones)
    new_full = _new(creation.full)
    new_tensor = _new(interop.tensor)

    # Views and shapes
    @property
    @cached
    def T(self: Any) -> Tensor:
        return views.permute(self, *reversed(range(self.ndim)))

    @property
    @cached
    def mT(self: Any) -> Tensor:
        return views.transpose(self, -2, -1)

    @property
    def mH(self: Any) -> Tensor:
        return complex_views.adjoint(self)

    H = property(lambda self: self.T.conj())
    real, imag = map(complex_views.part, (complex_views.real, complex_views.imag))

    @cached
    def split(self: Any, split_size: Any, dim: builtins.int = 0) -> tuple[Tensor, ...]:
        return views.split(self, split_size, dim)

    def ndimension(self: Any) -> builtins.int:
        return len(self.shape)

    def nelement(self: Any) -> builtins.int:
        return int(self._spec.numel)

    view_as = _as_other(views.view)
    reshape_as = _as_other(views.reshape)
    expand_as = _as_other(views.expand)

    # Elementwise
    add = cached_binary(legacy.factor_first(binary.add, "alpha", 1))

    @cached
    def where(self: Any, condition: Tensor, other: Tensor | Number) -> Tensor:
        return binary.where(condition, self, other)


class _Empty:
    """It has the members that this version of Python gives every class with annotations."""

    annotated: None


for _name, _member in vars(Methods).items():
    if _name not in vars(_Empty):
        publish("Tensor", [_name], _member)
for _name in METHODS_ON_USE.split():
    setattr(Tensor, _name, _OnUse(_name))
register_leaf(Tensor)  # which spares each tensor in a pytree the search for dataclass fields
