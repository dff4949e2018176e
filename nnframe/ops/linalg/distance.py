"""Distances between all pairs of rows. The differences exist only for a few rows at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from nnframe.autograd.engine import differentiate
from nnframe.core.autocast import widens
from nnframe.core.dispatch import apply
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import Spec
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.ops.checks import expect_dims, same_dtype
from nnframe.ops.creation import iota, zeros_like
from nnframe.ops.elementwise.define import broadcast_shape
from nnframe.ops.indexing.search import searchsorted
from nnframe.ops.reduce.norms import root
from nnframe.ops.registry import export
from nnframe.ops.shape.join import cat

CHUNK = 1 << 22  # differences that are held at a time
MANY_ROWS = 25  # past this, as in PyTorch, Euclidean distances come from a matrix product
_MODES = (
    "use_mm_for_euclid_dist_if_necessary",
    "use_mm_for_euclid_dist",
    "donot_use_mm_for_euclid_dist",
)


def _distances(p: float, a: Tensor, b: Tensor) -> Tensor:
    return (a.unsqueeze(-2) - b.unsqueeze(-3)).norm(p, -1)


def _recomputed(p: float, a: Tensor, b: Tensor) -> Tensor:
    """Compute the distances from `b - a`, or CSE would keep the forward pass's differences."""
    return (b.unsqueeze(-3) - a.unsqueeze(-2)).norm(p, -1)


def _chunks(a: Tensor, b: Tensor) -> Iterator[tuple[object, slice, slice]]:
    """Yield indices of as many rows of `a` at a time as can be compared with all of `b`."""
    rows = max(CHUNK // max(b.numel(), 1), 1)
    return ((..., slice(i, i + rows), slice(None)) for i in range(0, max(a.shape[-2], 1), rows))


def _definition(p: float, a: Tensor, b: Tensor) -> Tensor:
    return cat([_distances(p, a[piece], b) for piece in _chunks(a, b)], -2)


def _backward(
    call: Call, needs: tuple[bool, ...], grads: Sequence[Tensor], a: Tensor, b: Tensor
) -> list[Tensor]:
    da, db = zeros_like(a), zeros_like(b)
    for piece in _chunks(a, b):
        leaves = [x.detach().requires_grad_() for x in (a[piece], b)]
        found = differentiate(
            _recomputed, call.attrs, leaves, [grads[0][piece]], (True, True), False
        )
        for total, part in zip((da[piece], db), found):
            if isinstance(part, Tensor):
                total.add_(part)
    return [da, db]


def _shapes(p: float, a: Spec, b: Spec) -> Spec:
    return a.new((*a.shape[:-1], b.shape[-2]))


CDIST = Op("cdist", _shapes, forward=_definition, definition=_definition, backward=_backward)


@export
@widens
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = _MODES[0]) -> Tensor:
    """Return the p-norm of each difference of rows. With p = 0 it is the Hamming distance."""
    same_dtype("cdist", x1=x1._spec, x2=x2._spec)
    if min(x1.ndim, x2.ndim) < 2 or x1.shape[-1] != x2.shape[-1]:
        raise ShapeError(
            f"cdist: expected rows of one length, but got {tuple(x1.shape)} and {tuple(x2.shape)}."
        )
    if not p >= 0 or compute_mode not in _MODES:
        raise ArgumentError(
            f"cdist: p must not be negative, and compute_mode is one of {_MODES}, "
            f"but they are {p} and {compute_mode!r}."
        )
    batch = broadcast_shape("cdist", x1.shape[:-2], x2.shape[:-2])
    a, b = (x.to(x.dtype.compute).expand(*batch, -1, -1) for x in (x1, x2))
    many = max(a.shape[-2], b.shape[-2]) > MANY_ROWS
    if p == 2 and (many, True, False)[_MODES.index(compute_mode)]:
        lengths = a.square().sum(-1, True) + b.square().sum(-1).unsqueeze(-2)
        return root((lengths - 2 * (a @ b.mT)).clamp(min=0), 2).to(x1.dtype)
    result: Tensor = apply(CDIST, (a, b), float(p))
    return result.to(x1.dtype)


@export
@widens
def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    """Return the upper triangle of `cdist(input, input)`, row by row."""
    expect_dims("pdist", 2, input=input)
    n, distances = len(input), cdist(input, input, p, _MODES[2])
    rows, places = iota(n, input.device), iota(math.comb(n, 2), input.device)
    ends = (n - 1 - rows).cumsum(0)
    row = searchsorted(ends, places, right=True)
    return distances[row, places - ends[row] + n]


@export(method=True)
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    return (input - other).norm(p)
