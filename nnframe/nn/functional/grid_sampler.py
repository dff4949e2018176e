"""Sampling of images and volumes at a grid of coordinates, which run from -1 to 1."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import reduce

from nnframe.core.autocast import widens
from nnframe.core.caching.call_cache import cached
from nnframe.core.dispatch import not_a_tensor
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.nn.functional.upsampling import cubic_kernel
from nnframe.ops.checks import same_dtype
from nnframe.ops.creation import iota
from nnframe.ops.elementwise.binary import where
from nnframe.ops.indexing.gather_scatter import IndexOptions, take

_OP = "grid_sample"


@cached
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """Return the sampling grid of a batch of affine maps, for a result of this size."""
    same_dtype("affine_grid", theta=theta._spec)
    if (axes := len(size) - 2) not in (2, 3) or theta.shape != (size[0], axes, axes + 1):
        raise ShapeError(
            "affine_grid: expected theta (N, 2, 3) and a size (N, C, H, W), or (N, 3, 4) and "
            f"(N, C, D, H, W), but got {tuple(theta.shape)} and {tuple(size)}."
        )
    if min(size[2:]) < 1:
        raise ShapeError(f"affine_grid: the result must have pixels, but size is {tuple(size)}.")
    wide = theta.dtype.compute
    *columns, grid = theta.to(wide).unflatten(0, (len(theta), *[1] * axes)).unbind(-1)
    for i, (column, n) in enumerate(zip(columns, reversed(size))):
        line = (2 * iota(n, theta.device).to(wide) + 1 - n) / (
            max(n - 1, 1) if align_corners else n
        )
        grid = grid + column * line.view(n, *[1] * (i + 1))
    return grid.to(theta.dtype)


def _in_pixels(x: Tensor, size: int, padding_mode: str, align_corners: bool) -> Tensor:
    if padding_mode == "reflection":
        x = where(x.abs() <= 1, x, 1 - ((x + 1) % 4 - 2).abs())
    x = (x + 1) / 2 * (size - 1) if align_corners else ((x + 1) * size - 1) / 2
    if padding_mode == "zeros":
        return x
    # A place on the border has no gradient: the last pixel has no neighbour to give it a slope.
    return where(x > 0, where(x < size - 1, x, size - 1), 0)


def _cubic_taps(
    coordinates: Tensor, size: int, padding_mode: str, align_corners: bool
) -> list[tuple[Tensor, Tensor]]:
    """Return the four nearest pixels and their weights. Padding moves each pixel by itself."""
    x, taps = _in_pixels(coordinates, size, "zeros", align_corners), []
    for offset in (-1, 0, 1, 2):
        place = x.detach().floor() + offset
        weight = cubic_kernel(x - place if offset < 1 else place - x)
        if padding_mode == "reflection":
            period = max(2 * (size - align_corners), 1)
            place = (place % period).minimum(period - (not align_corners) - place % period)
        taps.append((place if padding_mode == "zeros" else place.clamp(0, size - 1), weight))
    return taps


@cached
@widens
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """The grid's last dim holds x, y and perhaps z: the input's axes from the last one on."""
    if not isinstance(input, Tensor) or not isinstance(grid, Tensor):
        raise not_a_tensor(_OP, input, grid)
    modes = ("bilinear", "nearest", "bicubic")[: 2 + (input.ndim == 4)]
    if mode not in modes or padding_mode not in ("zeros", "border", "reflection"):
        raise ArgumentError(
            f'{_OP}: mode is "bilinear", "nearest" or for images "bicubic", and padding_mode '
            f'"zeros", "border" or "reflection", not {mode!r} and {padding_mode!r}.'
        )
    same_dtype(_OP, input=input._spec, grid=grid._spec)
    sizes, wide = input.shape[2:], input.dtype.compute
    has_dims = input.ndim == grid.ndim in (4, 5)
    if not has_dims or len(grid) != len(input) or grid.shape[-1] != len(sizes) or 0 in sizes:
        raise ShapeError(
            f"{_OP}: expected an input (N, C, H, W) and a grid (N, H', W', 2), or (N, C, D, H, W) "
            f"and (N, D', H', W', 3), but got {tuple(input.shape)} and {tuple(grid.shape)}."
        )
    neighbours = []  # for each axis: places along it, with their weights
    for coordinates, size in zip(reversed(grid.to(wide).unbind(-1)), sizes):
        if mode == "bicubic":
            neighbours.append(_cubic_taps(coordinates, size, padding_mode, bool(align_corners)))
            continue
        x = _in_pixels(coordinates, size, padding_mode, bool(align_corners))
        low = x.detach().floor()
        linear = [(low, low + 1 - x), (low + 1, x - low)]
        neighbours.append([(x.detach().round(), x * 0 + 1)] if mode == "nearest" else linear)

    pixels, terms = input.to(wide).movedim(1, -1).flatten(0, -2), []
    for corner in itertools.product(*neighbours):
        row = iota(len(input), input.device).view(len(input), *[1] * len(sizes))
        inside = row >= 0
        for (place, _), size in zip(corner, sizes):
            row = row * size + place.long().clamp(0, size - 1)
            inside = (place >= 0) & (place < size) & inside
        weight = reduce(Tensor.mul, [weight for _, weight in corner])
        if mode == "nearest" or len(sizes) == 3:  # where PyTorch gives 0 at NaN, and not NaN
            weight = where(inside, weight, 0)
        pixel = where(inside.unsqueeze(-1), take(pixels, 0, row, IndexOptions(_OP)), 0)
        terms.append(pixel * weight.unsqueeze(-1))
    return reduce(Tensor.add, terms).movedim(-1, 1).to(input.dtype)
