"""Softmax and its logarithm."""

from __future__ import annotations

from nnframe.core.casts import widens_on_gpu
from nnframe.core.dtypes import DType
from nnframe.core.tensor import Tensor
from nnframe.ops.aliases import takes_axis
from nnframe.ops.checks import same_dtype


def _shifted(op: str, input: Tensor, dim: int | None, dtype: DType | None) -> tuple[Tensor, int]:
    """The input less its maximum, so that no exponential overflows, and the axis."""
    x = input.to(dtype=dtype)
    same_dtype(op, input=x._spec)
    x = x.to(x.dtype.compute)
    if dim is None:
        dim = 0 if x.ndim in (0, 1, 3) else 1  # PyTorch's choice for programs that name none
    return x - x.detach().amax(dim, True) if x.numel() else x, dim


@takes_axis
@widens_on_gpu
def softmax(input: Tensor, dim: int | None = None, dtype: DType | None = None) -> Tensor:
    x, dim = _shifted("softmax", input, dim, dtype)
    powers = x.exp()
    return (powers / powers.sum(dim, True)).to(dtype or input.dtype)


@takes_axis
@widens_on_gpu
def log_softmax(input: Tensor, dim: int | None = None, dtype: DType | None = None) -> Tensor:
    x, dim = _shifted("log_softmax", input, dim, dtype)
    return (x - x.exp().sum(dim, True).log()).to(dtype or input.dtype)
