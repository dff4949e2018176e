"""What a function needs to offer its calls to subclasses of Tensor with `__torch_function__`."""

from __future__ import annotations

from typing import Any

from nnframe.core.torch_function import disabled, handle_torch_function, has_torch_function

__all__ = [
    "disabled",
    "handle_torch_function",
    "has_torch_function",
    "has_torch_function_unary",
    "has_torch_function_variadic",
]


def has_torch_function_variadic(*values: Any) -> bool:
    """Tell whether one of the arguments would get a call that it takes part in."""
    return has_torch_function(values)


has_torch_function_unary = has_torch_function_variadic
