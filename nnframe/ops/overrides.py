"""How a wrapper tensor, such as a sparse one, takes over a function that is more than one op.

This is the counterpart of PyTorch's `__torch_function__`, as `_dispatch`, which `apply` calls, is
of `__torch_dispatch__`. A function tests `_is_wrapper` inline, so a dense call gains no frame.
"""

from __future__ import annotations

from typing import Any

from nnframe.core.tensor import Tensor


def call_override(name: str, *args: Any) -> Tensor:
    """Hand the function of this name to the first wrapper tensor among its arguments."""
    wrapper = next(x for x in args if isinstance(x, Tensor) and x._is_wrapper)
    result: Tensor = wrapper._dispatch_function(name, *args)
    return result
