"""Losses of half-precision tensors are computed in float32, and rounded once at the end."""

from __future__ import annotations

import functools
import inspect
from typing import Any, cast

from nnframe.core.autocast import F, widens
from nnframe.core.dtypes import HALVES
from nnframe.core.tensor import Tensor
from nnframe.ops.elementwise.define import floating


def _is_half(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype in HALVES


def in_full_precision(loss: F) -> F:
    """Run a loss on float32 copies of its half-precision arguments.

    In float16 a term, a sum of weights, or one term's share of the gradient can be out of range
    where the loss and its gradient are not. The result has the promoted dtype of the tensors other
    than weights, which is float32 under `autocast`.
    """
    signature = inspect.signature(loss)

    @functools.wraps(loss)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not any(map(_is_half, (*args, *kwargs.values()))):
            return loss(*args, **kwargs)
        given = signature.bind(*args, **kwargs).arguments
        result = loss(**{name: x.float() if _is_half(x) else x for name, x in given.items()})
        compared = (x for name, x in given.items() if not name.endswith("weight"))
        return result.to(
            floating(loss.__name__, [x._spec for x in compared if isinstance(x, Tensor)])
        )

    return widens(cast(F, call))
