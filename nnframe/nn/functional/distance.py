"""Vector normalisation, cosine similarity and pairwise distance."""

from __future__ import annotations

from nnframe.core.autocast import widens_on_gpu
from nnframe.core.caching.call_cache import cached
from nnframe.core.dispatch import not_a_tensor
from nnframe.core.dtypes import DType
from nnframe.core.tensor import Tensor
from nnframe.ops.checks import Sizes
from nnframe.ops.elementwise.define import broadcast_shape, floating
from nnframe.ops.keywords import with_out


def widened(op: str, *tensors: Tensor) -> tuple[DType, list[Tensor]]:
    """Return the result's dtype, and the tensors broadcast and in its compute type."""
    if not all(isinstance(x, Tensor) for x in tensors):
        raise not_a_tensor(op, *tensors)
    dtype = floating(op, [x._spec for x in tensors])
    shape = broadcast_shape(op, *(x.shape for x in tensors))
    return dtype, [x.to(dtype.compute).expand(shape) for x in tensors]


@cached
@widens_on_gpu
def normalize(
    input: Tensor, p: float = 2.0, dim: Sizes = 1, eps: float = 1e-12, out: Tensor | None = None
) -> Tensor:
    if out is not None:
        written: Tensor = with_out(normalize)(input, p, dim, eps, out=out)
        return written
    dtype, (x,) = widened("normalize", input)
    return (x / x.norm(p, dim, True).clamp(min=eps)).to(dtype)


@cached
@widens_on_gpu
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    dtype, (a, b) = widened("cosine_similarity", x1, x2)
    return (normalize(a, 2, dim, eps) * normalize(b, 2, dim, eps)).sum(dim).to(dtype)


@cached
def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    dtype, (a, b) = widened("pairwise_distance", x1, x2)
    return (a - b + eps).norm(p, -1, keepdim).to(dtype.to_real())
