"""Resizing by interpolation, one axis after another."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

from nnframe.core.caching.call_cache import cached
from nnframe.core.dispatch import allocate, not_a_tensor
from nnframe.core.dtypes import uint8
from nnframe.core.spec import Ints, channels_last
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.nn.functional import pooling
from nnframe.ops.checks import Sizes, per_axis, same_dtype
from nnframe.ops.creation import iota
from nnframe.ops.elementwise.binary import where
from nnframe.ops.indexing.gather_scatter import IndexOptions, take

Factors = float | Sequence[float]
_OP = "interpolate"
_NEAREST = {"nearest": 0.0, "nearest-exact": 0.5}  # where in an output pixel its source is sought
_SMOOTH = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}  # with their numbers of axes
_AREA = pooling.adaptive_avg_pool1d, pooling.adaptive_avg_pool2d, pooling.adaptive_avg_pool3d


def _at(x: Tensor, dim: int, places: Tensor) -> Tensor:
    """Gather along `dim`, with positions outside the axis clamped to its ends."""
    return take(x, dim, places.long().clamp(0, x.shape[dim] - 1), IndexOptions(_OP))


def cubic_kernel(distance: Tensor, a: float = -0.75) -> Tensor:
    """Evaluate the cubic convolution kernel (Keys, 1981), for distances up to 2."""
    inner = ((a + 2) * distance - (a + 3)) * distance.square() + 1
    return where(distance <= 1, inner, a * (distance - 1) * (distance - 2).square())


def _blend(x: Tensor, dim: int, sources: Tensor, cubic: bool) -> Tensor:
    """Interpolate at fractional positions, by weighted sums of their 2 or 4 neighbours."""
    terms = []
    for offset in (-1, 0, 1, 2) if cubic else (0, 1):
        places = sources.floor() + offset
        distance = (sources - places).abs().view(-1, *[1] * (x.ndim - 1 - dim))
        terms.append(_at(x, dim, places) * (cubic_kernel(distance) if cubic else 1 - distance))
    return reduce(Tensor.add, terms)


def _filtered(x: Tensor, dim: int, out: int, step: float, cubic: bool) -> Tensor:
    """Resize with antialiasing, as Pillow does. The kernel widens with the step.

    Taps outside the input are left out of the weights.
    """
    width = max(step, 1)
    reach = width * (2 if cubic else 1)
    centres = (iota(out, x.device).to(x.dtype).unsqueeze(1) + 0.5) * step
    places = (centres - reach + 0.5).floor() + iota(2 * math.ceil(reach) + 1, x.device)
    distance = (places + 0.5 - centres).abs() / width
    weights = cubic_kernel(distance, -0.5) if cubic else 1 - distance
    weights = where(
        (distance < reach / width) & (places >= 0) & (places < x.shape[dim]), weights, 0
    )
    weights = (weights / weights.sum(1, True)).view(*places.shape, *[1] * (x.ndim - 1 - dim))
    return (_at(x, dim, places) * weights).sum(dim + 1)


def _resize(x: Tensor, dim: int, out: int, step: float, mode: str, align_corners: bool) -> Tensor:
    """Resize one axis. `step` is the distance between outputs, measured in inputs."""
    pixels = iota(out, x.device)
    if mode in _NEAREST:  # in float32, which decides the ties as in PyTorch
        return _at(x, dim, (pixels.float() + _NEAREST[mode]) * step)
    if align_corners:
        sources = pixels.to(x.dtype) * ((x.shape[dim] - 1) / max(out - 1, 1))
    else:
        sources = (pixels.to(x.dtype) + 0.5) * step - 0.5
    return _blend(x, dim, sources, mode == "bicubic")


def _targets(
    sizes: Ints, size: Sizes | None, scale_factor: Factors | None, recompute: bool | None
) -> tuple[Ints, list[float]]:
    """Return, for each axis, the size of the result and the distance between its elements."""
    if size is not None and scale_factor is None and not recompute:
        outs = per_axis(_OP, "size", size, len(sizes))
        return outs, [n / out for n, out in zip(sizes, outs)]
    if size is not None or scale_factor is None:
        raise ArgumentError(
            f"{_OP}: pass either size, or scale_factor and perhaps recompute_scale_factor. "
            f"They are {size}, {scale_factor} and {recompute}."
        )
    factors = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * len(sizes)
    outs = tuple(int(n * factor) for n, factor in zip(sizes, factors))
    if len(factors) != len(sizes) or min(outs) < 1:
        raise ArgumentError(
            f"{_OP}: scale_factor must be one number or {len(sizes)}, and leave something of "
            f"the size {tuple(sizes)}, but is {scale_factor}."
        )
    return _targets(sizes, outs, None, None) if recompute else (outs, [1 / f for f in factors])


@cached
def interpolate(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the one, two or three dims that follow the batch and the channels."""
    if not isinstance(input, Tensor):
        raise not_a_tensor(_OP, input)
    if mode not in (modes := (*_NEAREST, *_SMOOTH, "area")):
        raise ArgumentError(f"{_OP}: mode is one of {', '.join(modes)}, not {mode!r}.")
    if align_corners is not None and mode not in _SMOOTH:
        raise ArgumentError(f"{_OP}: align_corners has no meaning in mode {mode!r}. Leave it out.")
    if antialias and _SMOOTH.get(mode) != 2:
        raise ArgumentError(f'{_OP}: antialias needs mode "bilinear" or "bicubic", not {mode!r}.')
    sizes = input.shape[2:]
    if len(sizes) not in ([_SMOOTH[mode]] if mode in _SMOOTH else [1, 2, 3]) or 0 in sizes:
        raise ShapeError(
            f"{_OP}: mode {mode!r} takes (N, C) and {_SMOOTH.get(mode, '1 to 3')} more dims, none "
            f"empty, but the input is {tuple(input.shape)}. Unsqueeze it, or use another mode."
        )
    outs, steps = _targets(sizes, size, scale_factor, recompute_scale_factor)
    if mode == "area":
        return _AREA[len(sizes) - 1](input, outs)
    x, is_bytes = input, input.dtype is uint8 and _SMOOTH.get(mode) == 2
    if is_bytes:
        x = input.float()
    elif mode in _SMOOTH:
        same_dtype(_OP, input=input._spec)
        x = input.to(input.dtype.compute)
    interleaved = input.shape[1] > 1 and input._spec.order == channels_last(input.ndim)
    x = x.movedim(1, -1) if interleaved else x  # so that whole pixels are moved
    passes = list(enumerate(zip(outs, steps), 1 if interleaved else 2))
    for dim, (out, step) in reversed(passes) if is_bytes else passes:
        if antialias:
            span = (x.shape[dim] - 1) / (out - 1) if out > 1 else 0
            step = span if align_corners else step
            x = x if out == x.shape[dim] else _filtered(x, dim, out, step, mode == "bicubic")
        elif out != x.shape[dim] or (step != 1 and not mode.endswith("linear")):
            x = _resize(x, dim, out, step, mode, bool(align_corners))
        if is_bytes:  # as Pillow and PyTorch do, rows first and to bytes after each pass
            x = (x + 0.5).floor().clamp(0, 255)
    if interleaved:
        x = x.movedim(-1, 1)
        return allocate(input._spec.new(x.shape, order=channels_last)).copy_(x)
    return x.to(input.dtype, copy=x is input)


@cached
def upsample(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """Call `interpolate`, of which this is PyTorch's older name."""
    return interpolate(input, size, scale_factor, mode, align_corners)


@cached
def upsample_nearest(
    input: Tensor, size: Sizes | None = None, scale_factor: Factors | None = None
) -> Tensor:
    return interpolate(input, size, scale_factor)


@cached
def upsample_bilinear(
    input: Tensor, size: Sizes | None = None, scale_factor: Factors | None = None
) -> Tensor:
    return interpolate(input, size, scale_factor, "bilinear", align_corners=True)
