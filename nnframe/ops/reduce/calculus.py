"""Derivatives and running integrals of sampled functions."""

from __future__ import annotations

from collections.abc import Sequence

from nnframe.core.spec import axis_of
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.ops.reduce.cumulative import doubled_trapezoids
from nnframe.ops.registry import Operand, export
from nnframe.ops.shape.join import cat


@export(axis=True)
def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1
) -> Tensor:
    areas = doubled_trapezoids("cumulative_trapezoid", y, x, dx, dim)
    return (areas.cumsum(-1) / 2).movedim(-1, axis_of("cumulative_trapezoid", dim, y.ndim) - y.ndim)


def _derivative(y: Tensor, spacing: Operand, edge_order: int) -> Tensor:
    """Differentiate, along the last dim, the parabola through each point and its neighbours."""
    size = y.shape[-1]
    if size <= edge_order:
        raise ShapeError(f"gradient: edge_order={edge_order} needs more points than {size}.")
    if is_even := not isinstance(spacing, Tensor) or not spacing.ndim:
        widths = y.new_ones(size - 1) * spacing
    elif spacing.shape == (size,):
        widths = spacing.diff()
    else:
        raise ShapeError(
            f"gradient: {size} points need a spacing that is a number or their {size} "
            f"coordinates, not {tuple(spacing.shape)}."
        )
    slopes, before, after = y.diff() / widths, widths[:-1], widths[1:]
    if is_even:  # the middle point cancels, so it must not count if it is NaN or huge
        inner = (y[..., 2:] - y[..., :-2]) / (before + after)
    else:
        inner = (slopes[..., :-1] * after + slopes[..., 1:] * before) / (before + after)
    first, last = slopes[..., :1], slopes[..., -1:]
    if edge_order == 2:  # a chord's slope is the mean of the parabola's at its ends
        first, last = 2 * first - inner[..., :1], 2 * last - inner[..., -1:]
    return cat([first, inner, last], -1)


@export(axis=True, out=False)
def gradient(
    input: Tensor,
    *,
    spacing: Operand | Sequence[Operand] | None = None,
    dim: int | Sequence[int] | None = None,
    edge_order: int = 1,
) -> tuple[Tensor, ...]:
    """Estimate the derivative along each dim, by central differences."""
    dims = range(input.ndim) if dim is None else dim if isinstance(dim, Sequence) else [dim]
    axes = [axis_of("gradient", each, input.ndim) for each in dims]
    spacing = 1 if spacing is None else spacing
    spacings = spacing if isinstance(spacing, Sequence) else [spacing] * len(axes)
    if edge_order not in (1, 2) or not len(spacings) == len(axes) == len(set(axes)):
        raise ArgumentError(
            "gradient: expected distinct dims, a spacing for each, and an edge_order of 1 or 2, "
            f"but got {axes}, {len(spacings)} spacing(s) and {edge_order}."
        )
    return tuple(
        _derivative(input.movedim(axis, -1) * 1.0, each, edge_order).movedim(-1, axis)
        for axis, each in zip(axes, spacings)
    )
