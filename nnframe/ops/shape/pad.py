"""Padding: constant, reflect, replicate and circular."""

from __future__ import annotations

from collections.abc import Sequence

from nnframe.core.autocast import widened_on_cpu
from nnframe.core.caching.call_cache import cached
from nnframe.core.dispatch import Number, allocate
from nnframe.core.spec import channels_last, row_major
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.ops.creation import iota
from nnframe.ops.shape.views import ints


def _padded_places(mode: str, x: Tensor, axis: int, before: int, after: int) -> Tensor:
    """Return the source index, along one axis, of each element of the padded tensor."""
    size = x.size(axis)
    most = {"reflect": size - 1, "circular": size}.get(mode)
    if most is not None and max(before, after) > most:
        raise ShapeError(f"pad: {mode} padding of a dim of size {size} can be at most {most} wide.")
    places = iota(size + before + after, x.device) - before
    if mode == "reflect":
        return size - 1 - (size - 1 - places.abs()).abs()
    return places % size if mode == "circular" else places.clamp(0, size - 1)


def _cropped(x: Tensor, axis: int, before: int, after: int) -> Tensor:
    """Crop an axis by those of the two widths that are negative."""
    return x.narrow(axis, max(-before, 0), x.size(axis) + min(before, 0) + min(after, 0))


def _repeating(mode: str, x: Tensor, axes: Sequence[Sequence[int]]) -> Tensor:
    for axis, before, after in axes:
        if mode == "circular":  # it wraps around what is left after cropping
            x = _cropped(x, axis, before, after)
            before, after = max(before, 0), max(after, 0)
        x = x.index_select(axis, _padded_places(mode, x, axis, before, after))
    return x


@cached
def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: Number | None = None
) -> Tensor:
    """`pad` has the widths before and after the last axis, then the one before it, and so on."""
    widths = ints("pad", (pad,))
    if len(widths) % 2 or len(widths) > 2 * input.ndim:
        raise ArgumentError(
            f"pad: expected 2 widths for each of at most {input.ndim} dims, not {widths}."
        )
    if mode not in ("constant", "reflect", "replicate", "circular"):
        raise ArgumentError(f"pad: mode is constant, reflect, replicate or circular, not {mode!r}.")
    if value and mode != "constant":
        raise ArgumentError(f"pad: {mode} padding takes no value, but got {value}.")
    if mode == "replicate" or (mode == "reflect" and len(widths) < 6):
        input = widened_on_cpu(input)
    axes = list(zip(reversed(range(input.ndim)), widths[::2], widths[1::2]))
    order = channels_last if input.ndim == 4 and input._spec.order[-1] == 1 else row_major
    if mode != "constant" and order is channels_last and len(axes) <= 2:  # whole pixels move
        pixels = _repeating(mode, input.movedim(1, 3), [(axis - 1, *rest) for axis, *rest in axes])
        result = allocate(input._spec.new(pixels.movedim(3, 1).shape, order=order))
        return result.copy_(pixels.movedim(3, 1))
    if mode != "constant":
        return _repeating(mode, input, axes)
    shape, inside = list(input.shape), [slice(None)] * input.ndim
    for axis, before, after in axes:
        shape[axis] += before + after
        input = _cropped(input, axis, before, after)
        inside[axis] = slice(max(before, 0), max(before, 0) + input.size(axis))
    result = allocate(input._spec.new(shape, order=order)).fill_(value or 0)
    result[tuple(inside)] = input
    return result
