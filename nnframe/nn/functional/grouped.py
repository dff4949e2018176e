"""The matrix products of a mixture of experts."""

from __future__ import annotations

from itertools import pairwise

from nnframe.core.dtypes import DType
from nnframe.core.tensor import Tensor
from nnframe.errors import ShapeError, refuse
from nnframe.ops.shape.join import cat, stack


def grouped_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    *,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: DType | None = None,
) -> Tensor:
    """Multiply group by group. An operand of three dims has one matrix for each group.

    One of two dims is cut where `offs` says that each group ends: along the contracted dim if
    both are, and else along the other. Results beyond the last group are 0.
    """
    refuse("grouped_mm", bias=bias is not None, out_dtype=out_dtype not in (None, mat_a.dtype))
    ends, ranks = [] if offs is None else offs.tolist(), (mat_a.ndim, mat_b.ndim)
    if ranks == (3, 3) and offs is None:
        return mat_a.bmm(mat_b)
    if ranks == (3, 2):
        return grouped_mm(mat_b.mT, mat_a.mT, offs=offs).mT.contiguous()
    length = mat_a.shape[ranks == (2, 2)] if ranks in ((2, 2), (2, 3)) else -1
    sizes = [end - start for start, end in pairwise([0, *ends, length])]
    if not ends or min(sizes) < 0 or (mat_b.ndim == 3 and len(ends) != len(mat_b)):
        raise ShapeError(
            f"grouped_mm: {tuple(mat_a.shape)} and {tuple(mat_b.shape)} have no groups that end "
            f"at {ends}. `offs` has a rising end for each group, unless both have three dims."
        )
    if mat_b.ndim == 2:
        return stack([a @ b for a, b in zip(mat_a.split(sizes, 1)[:-1], mat_b.split(sizes))])
    products = [a @ b for a, b in zip(mat_a.split(sizes), mat_b.unbind())]
    return cat([*products, products[0].new_zeros(sizes[-1], mat_b.shape[2])])
