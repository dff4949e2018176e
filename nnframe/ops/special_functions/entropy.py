"""Products with a logarithm, which count as 0 where their factor is 0."""

from __future__ import annotations

import math

from nnframe.core.tensor import Tensor
from nnframe.ops.elementwise.binary import where
from nnframe.ops.elementwise.special import as_tensors
from nnframe.ops.pointwise import pointwise
from nnframe.ops.registry import RealOperand, export
from nnframe.ops.special_functions.define import with_gradients


@with_gradients(lambda g, x: -g * (1 + x.log()))
def _entr(x: Tensor) -> Tensor:
    return where(x < 0, -math.inf, where(x == 0, 0, -x * x.log()))


@export(only="special")
def entr(input: Tensor) -> Tensor:
    """Return `-x * log(x)`, and minus infinity below 0."""
    return _entr(input)


@pointwise
def _xlog1py(x: Tensor, y: Tensor) -> Tensor:
    return x * where((x == 0) & ((y <= -1) | y.isinf()), 0, y).log1p()


@export(only="special")
def xlog1py(input: RealOperand, other: RealOperand) -> Tensor:
    return _xlog1py(*as_tensors("xlog1py", input, other))
