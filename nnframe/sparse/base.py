"""The base class of sparse tensors, which wrap a dense tensor of values and its indices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from nnframe.core.spec import Size
from nnframe.core.tensor import Tensor, TensorBase
from nnframe.errors import SparseError, users_call


def dense_only(what: str) -> NoReturn:
    raise SparseError(
        f"{what} takes no sparse tensor. Call .to_dense() on it, if that fits in memory."
    )


def _of_values(name: str) -> Any:
    return property(lambda self: getattr(self.values(), name))


def _on_values(name: str) -> Callable[..., Any]:
    return lambda self, *args: self._with(getattr(self.values(), name)(*args))


class SparseBase(Tensor):
    """A wrapper with no spec, so ops that need one raise. Subclasses add `values` and `_with`."""

    _shape: Size
    _overrides: dict[str, Callable[..., Tensor]] = {}
    _spec = _storage = _offset = _edge = _base = property(lambda self: dense_only(users_call()))
    dtype, device, is_cuda = map(_of_values, ("dtype", "device", "is_cuda"))
    requires_grad, grad_fn = map(_of_values, ("requires_grad", "grad_fn"))
    clone, detach, half, bfloat16, float, double = map(
        _on_values, ("clone", "detach", "half", "bfloat16", "float", "double")
    )

    def __new__(cls, *parts: Any) -> Any:
        self = TensorBase.__new__(cls)
        self._is_wrapper, self._grad = True, None
        return self

    def _dispatch_function(self, name: str, *args: Any) -> Tensor:
        """Run this layout's override of a function, for `ops.overrides.call_override`."""
        if name not in self._overrides:
            dense_only(users_call())
        return self._overrides[name](*args)

    @property
    def shape(self) -> Size:
        return self._shape

    @property
    def ndim(self) -> int:
        return len(self._shape)

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> int:
        return self._shape.numel()

    def _nnz(self) -> int:
        return len(self.values())

    def cpu(self) -> Tensor:
        return self.to("cpu")

    def cuda(self, device: Any = None, non_blocking: bool = False) -> Tensor:
        return self.to("cuda" if device is None else device)

    def __repr__(self) -> str:
        return (
            f"{self.layout.name}_tensor(size={tuple(self._shape)}, nnz={self._nnz()}, "
            f"dtype={self.dtype}, device='{self.device}')"
        )
