"""Histograms over any edges, in one dim or several."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.ops.assertion import assert_all
from nnframe.ops.checks import check_counts, expect_dims, same_dtype
from nnframe.ops.creation import iota
from nnframe.ops.elementwise.binary import where
from nnframe.ops.indexing.search import searchsorted
from nnframe.ops.registry import export

Bins = int | Tensor  # how many there are, or their edges


class Histogram(NamedTuple):
    hist: Tensor
    bin_edges: Tensor


class JointHistogram(NamedTuple):
    hist: Tensor
    bin_edges: tuple[Tensor, ...]


def _edges(op: str, x: Tensor, bins: Bins, limits: Sequence[float] | None) -> Tensor:
    if isinstance(bins, Tensor):
        expect_dims(op, 1, bins=bins)
        same_dtype(op, input=x._spec, bins=bins._spec)
        check_counts(op, bins=len(bins) - 1)
        return bins.detach().clone()
    check_counts(op, bins=bins)
    x = x.double()
    if limits is None and len(x):
        low, high = x.amin(), x.amax()
    else:
        low, high = (x.new_full((), limit) for limit in limits or (0, 1))
    is_valid = (low <= high) & low.isfinite() & high.isfinite()
    assert_all(is_valid, f"{op}: the range must be finite and increasing. Pass one as `range`.")
    margin, places = (low == high) * 0.5, iota(bins + 1, x.device)
    low, high = low - margin, high + margin
    return where(places == bins, high, low + places * ((high - low) / bins))


def _count(
    op: str,
    points: Tensor,
    bins: Sequence[Bins],
    limits: Sequence[float] | None,
    weight: Tensor | None,
    density: bool,
) -> JointHistogram:
    """Count the points, whose coordinates lie along the last dim. A last bin holds its end."""
    same_dtype(op, input=points._spec, weight=None if weight is None else weight._spec)
    dims = points.shape[-1]
    if len(bins) != dims or (limits is not None and len(limits) != 2 * dims):
        raise ArgumentError(
            f"{op}: {dims} coordinate(s) need as many bins and twice as many limits in `range`, "
            f"not {len(bins)} and {limits}."
        )
    columns = points.detach().flatten(0, -2).unbind(1)
    edges = tuple(
        _edges(op, x, each, limits and limits[2 * i : 2 * i + 2]).to(x.dtype)
        for i, (x, each) in enumerate(zip(columns, bins))
    )
    shares = (points.new_ones(()) if weight is None else weight.flatten()).double()
    index, volumes = iota(1, points.device), shares.new_ones(())
    for x, edge in zip(columns, edges):
        index = index * (len(edge) - 1) + searchsorted(edge[1:-1], x, right=True)
        shares = where((x >= edge[0]) & (x <= edge[-1]), shares, 0)
        volumes = volumes.unsqueeze(-1) * edge.diff()
    counts = shares.new_zeros(volumes.numel()).index_add(0, index, shares).view(volumes.shape)
    return JointHistogram(
        (counts / counts.sum() / volumes if density else counts).to(points.dtype), edges
    )


def _check_weight(op: str, weight: Tensor | None, shape: Sequence[int]) -> None:
    if weight is not None and weight.shape != shape:
        raise ShapeError(
            f"{op}: expected a weight for each point, {tuple(shape)}, not {tuple(weight.shape)}."
        )


@export(method=True)
def histogram(
    input: Tensor,
    bins: Bins = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Histogram:
    _check_weight("histogram", weight, input.shape)
    points = input.reshape(input.numel(), 1)
    counts, (edges,) = _count("histogram", points, [bins], range, weight, density)
    return Histogram(counts, edges)


@export(out=False)
def histogramdd(
    input: Tensor,
    bins: int | Sequence[Bins],
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> JointHistogram:
    if input.ndim < 2 or not input.shape[-1]:
        raise ShapeError(f"histogramdd: expected points (..., N, D), not {tuple(input.shape)}.")
    _check_weight("histogramdd", weight, input.shape[:-1])
    each = bins if isinstance(bins, Sequence) else [bins] * input.shape[-1]
    return _count("histogramdd", input, each, range, weight, density)
