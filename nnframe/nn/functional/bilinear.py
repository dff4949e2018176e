"""The product of two inputs through a weight."""

from __future__ import annotations

from nnframe.core.autocast import lowers_on_gpu
from nnframe.core.caching.call_cache import cached
from nnframe.core.tensor import Tensor
from nnframe.errors import ShapeError
from nnframe.ops.checks import expect_dims, same_dtype
from nnframe.ops.linalg.matmul import linear


@cached
@lowers_on_gpu
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Output k is `input1 @ weight[k] @ input2 + bias[k]`."""
    op = "bilinear"
    expect_dims(op, 3, weight=weight)
    same_dtype(op, input1=input1._spec, input2=input2._spec, weight=weight._spec)
    (outputs, left, right), leading = weight.shape, input1.shape[:-1]
    if (input1.shape, input2.shape) != ((*leading, left), (*leading, right)):
        raise ShapeError(
            f"{op}: the weight {tuple(weight.shape)} takes inputs (..., {left}) and (..., {right}) "
            f"with the same leading dims, not {tuple(input1.shape)} and {tuple(input2.shape)}."
        )
    if bias is not None and bias.shape != (outputs,):
        raise ShapeError(f"{op}: the bias must be ({outputs},), not {tuple(bias.shape)}.")
    halves = linear(input2, weight.flatten(0, 1)).unflatten(-1, (outputs, left))
    y = (halves * input1.to(weight.dtype.compute).unsqueeze(-2)).sum(-1)
    return (y if bias is None else y + bias).to(weight.dtype)
