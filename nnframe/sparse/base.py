"""The base class of sparse tensors, which wrap a dense tensor of values and its indices."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, NoReturn

from nnframe.core.node import Edge
from nnframe.core.op import Op
from nnframe.core.spec import Size, broadcasts_to
from nnframe.core.tensor import Tensor, TensorBase
from nnframe.errors import ShapeError, SparseError, users_call

KEEP_ZERO = (
    "neg abs sign relu sqrt tanh sin tan asin atan sinh expm1 log1p erf floor ceil trunc".split()
)


def dense_only(what: str) -> NoReturn:
    raise SparseError(
        f"{what} takes no sparse tensor. Call .to_dense() on it, if that fits in memory."
    )


def check_shapes(op: Op, inputs: Sequence[Tensor], sparse: Tensor) -> None:
    """Raise unless the result of an elementwise op has the shape of each sparse operand."""
    shape = sparse.shape
    fits = (x.shape == shape if x._is_wrapper else broadcasts_to(x.shape, shape) for x in inputs)
    if not all(fits):
        raise ShapeError(
            f"{op}: a sparse tensor does not broadcast, but got {[tuple(x.shape) for x in inputs]}."
        )


def _of_values(name: str) -> Any:
    return property(lambda self: getattr(self.values(), name))


def _on_values(name: str) -> Callable[..., Any]:
    return lambda self, *args: self._with(getattr(self.values(), name)(*args))


class SparseBase(Tensor):
    """A wrapper with no spec, so ops that need one raise. Subclasses add `values` and `_with`."""

    __copy__: Any = None  # so that `copy` goes by `__reduce__`
    _shape: Size
    _overrides: dict[str, Callable[..., Tensor]] = {}
    _spec = _storage = _offset = _edge = _base = property(lambda self: dense_only(users_call()))
    dtype, device, is_cuda = map(_of_values, ("dtype", "device", "is_cuda"))
    requires_grad, grad_fn = map(_of_values, ("requires_grad", "grad_fn"))
    clone, detach, half, bfloat16, float, double = map(
        _on_values, ("clone", "detach", "half", "bfloat16", "float", "double")
    )
    bool, int, long = map(_on_values, ("bool", "int", "long"))

    def __new__(cls, *parts: Any) -> Any:
        self = TensorBase.__new__(cls)
        self._is_wrapper, self._grad = True, None
        return self

    def _dispatch_function(self, name: str, *args: Any) -> Tensor:
        """Run this layout's override of a function, for `ops.overrides.call_override`."""
        if not self._overrides:
            import_module("nnframe.sparse.overrides")  # which fills them in
        if name not in self._overrides:
            dense_only(users_call())
        return self._overrides[name](*args)

    def _current_edge(self) -> Edge | None:
        if self.requires_grad:
            raise SparseError(
                f"{users_call()} cannot follow the gradient of a sparse tensor as a whole. "
                "Pass the dense tensor of its values, and build the sparse one from that."
            )
        return None

    @property
    def shape(self) -> Size:
        return self._shape

    @property
    def ndim(self) -> builtins.int:
        return len(self._shape)

    def dim(self) -> builtins.int:
        return self.ndim

    def numel(self) -> builtins.int:
        return self._shape.numel()

    def _nnz(self) -> builtins.int:
        return len(self.values())

    def _values(self) -> Tensor:
        values: Tensor = self.values()
        return values.detach()

    def dense_dim(self) -> builtins.int:
        return len(self.values().shape) - 1

    def sparse_dim(self) -> builtins.int:
        return self.ndim - self.dense_dim()

    def t(self) -> Tensor:
        if self.ndim > 2:
            raise ShapeError(f"t: expected at most 2 dims, not {tuple(self._shape)}.")
        result: Tensor = self.transpose(0, -1)
        return result

    T = property(t)
    mT = property(lambda self: self.transpose(-2, -1))

    def to_scipy(self) -> Any:
        """Return a `csr_array` with a copy of the entries."""
        pattern, values = self.to_sparse_csr()._matrix
        parts = tuple(x.numpy(force=True) for x in (values, pattern.columns, pattern.starts))
        return import_module("scipy.sparse").csr_array(
            parts, (pattern.height, pattern.width), copy=True
        )

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self._with(self.values().__deepcopy__(memo))  # type: ignore[no-any-return]

    def type_as(self, other: Tensor) -> Tensor:
        return self.to(other.device, other.dtype)

    def cpu(self) -> Tensor:
        return self.to("cpu")

    def cuda(self, device: Any = None, non_blocking: builtins.bool = False) -> Tensor:
        return self.to("cuda" if device is None else device)

    def __repr__(self) -> str:
        return (
            f"{self.layout.name}_tensor(size={tuple(self._shape)}, nnz={self._nnz()}, "
            f"dtype={self.dtype}, device='{self.device}')"
        )
