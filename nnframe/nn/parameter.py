"""The tensors that a module trains."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nnframe.core.dispatch import not_a_tensor
from nnframe.core.tensor import Tensor, wrap
from nnframe.ops.io.pickling import deep_copied
from nnframe.ops.io.printing import as_text

if TYPE_CHECKING:
    from nnframe.nn.modules.lazy import UninitializedBuffer as UninitializedBuffer
    from nnframe.nn.modules.lazy import UninitializedParameter as UninitializedParameter
    from nnframe.nn.modules.lazy import is_lazy as is_lazy


class Parameter(Tensor):
    """A leaf on the memory of `data`, which a module that holds it lists in `parameters()`."""

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Any:
        data = Tensor() if data is None else data
        if not isinstance(data, Tensor):
            raise not_a_tensor("Parameter", data)
        return wrap(data._storage, data._spec, data._offset, cls).requires_grad_(requires_grad)

    def __deepcopy__(self, memo: dict[Any, Any]) -> Tensor:
        """Copy the parameter without its gradient, as PyTorch does."""
        return deep_copied(self, memo, with_grad=False)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{as_text(self)}"


class Buffer(Tensor):
    """Setting a module's attribute to one does what `register_buffer` does."""

    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Any:
        buffer = Parameter.__new__(cls, data, data is not None and data.requires_grad)  # type: ignore[arg-type]
        buffer.persistent = persistent
        return buffer


def __getattr__(name: str) -> Any:
    """Give the lazy tensors, which build on this file, the home that they have in PyTorch."""
    if name not in ("UninitializedBuffer", "UninitializedParameter", "is_lazy"):
        raise AttributeError(f"{__name__} has no attribute {name!r}")
    return getattr(import_module("nnframe.nn.modules.lazy"), name)
