"""More ways to stack, split and broadcast, and `flip`, `roll`, `repeat` and `tile`."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from nnframe.core.dispatch import copy_in
from nnframe.core.spec import Size, axis_of, row_major
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.ops.creation import iota
from nnframe.ops.elementwise.define import broadcast_shape
from nnframe.ops.registry import export
from nnframe.ops.shape.join import cat, stack
from nnframe.ops.shape.views import ints


def _listed(tensors: Sequence[Any]) -> Sequence[Tensor]:
    """Accept tensors one by one or as a single sequence."""
    return tensors[0] if len(tensors) == 1 and not isinstance(tensors[0], Tensor) else tensors


def _padded(x: Tensor, ndim: int) -> Tensor:
    if x.ndim >= ndim:
        return x
    return x.unsqueeze(-1) if x.ndim == 2 else _padded(x.unsqueeze(0), ndim)


def _at_least(tensors: Sequence[Any], ndim: int) -> Any:
    results = tuple(_padded(x, ndim) for x in _listed(tensors))
    return results[0] if len(tensors) == 1 and isinstance(tensors[0], Tensor) else results


@export
def atleast_1d(*tensors: Any) -> Any:
    return _at_least(tensors, 1)


@export
def atleast_2d(*tensors: Any) -> Any:
    return _at_least(tensors, 2)


@export
def atleast_3d(*tensors: Any) -> Any:
    return _at_least(tensors, 3)


@export
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    parts = atleast_1d(tensors)
    return cat(parts, int(any(x.ndim > 1 for x in parts)))


@export(aliases="row_stack")
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    return cat(atleast_2d(tensors), 0)


@export
def dstack(tensors: Sequence[Tensor]) -> Tensor:
    return cat(atleast_3d(tensors), 2)


@export
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    return cat([x if x.ndim > 1 else x.reshape(x.numel(), 1) for x in tensors], 1)


@export(method=True)
def tensor_split(input: Tensor, indices_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    cuts, size = indices_or_sections, input.size(dim)
    cuts = cuts.tolist() if isinstance(cuts, Tensor | np.integer) else cuts
    if isinstance(cuts, int):
        if cuts < 1:
            raise ArgumentError(
                f"tensor_split: the number of sections must be positive, not {cuts}."
            )
        cuts = [i * (size // cuts) + min(i, size % cuts) for i in range(1, cuts)]
    before = [slice(None)] * axis_of("tensor_split", dim, input.ndim)
    return tuple(input[(*before, slice(a, b))] for a, b in pairwise([0, *cuts, size]))


def _split_evenly(op: str, input: Tensor, cuts: Any, dim: int) -> tuple[Tensor, ...]:
    if isinstance(cuts, int) and cuts > 0 and input.size(dim) % cuts:
        raise ShapeError(
            f"{op}: {cuts} sections do not divide the size {input.size(dim)}. Use tensor_split."
        )
    return tensor_split(input, cuts, dim)


def _of_dims(op: str, least: int, x: Tensor) -> Tensor:
    if x.ndim < least:
        raise ShapeError(f"{op}: expected at least {least} dims, not {tuple(x.shape)}.")
    return x


@export(method=True)
def hsplit(input: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
    return _split_evenly("hsplit", input, indices_or_sections, int(input.ndim > 1))


@export(method=True)
def vsplit(input: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
    return _split_evenly("vsplit", _of_dims("vsplit", 2, input), indices_or_sections, 0)


@export(method=True)
def dsplit(input: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
    return _split_evenly("dsplit", input, indices_or_sections, 2)


@export
def broadcast_shapes(*shapes: Any) -> Size:
    return Size(
        broadcast_shape("broadcast_shapes", (), *(ints("broadcast_shapes", (s,)) for s in shapes))
    )


@export(method=True)
def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    return input.expand(size)


@export
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    shape = broadcast_shape("broadcast_tensors", (), *(x.shape for x in tensors))
    return tuple(x.expand(shape) for x in tensors)


@export
def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    vectors = _listed(tensors)
    if indexing not in (None, "ij", "xy") or any(x.ndim > 1 for x in vectors):
        raise ArgumentError(
            f'meshgrid: expected vectors and the indexing "ij" or "xy", but got '
            f"{[tuple(x.shape) for x in vectors]} and {indexing!r}."
        )
    count = len(vectors)
    lines = (x.reshape(x.numel(), *[1] * (count - 1 - i)) for i, x in enumerate(vectors))
    swapped = indexing == "xy" and count > 1
    return tuple(x.transpose(0, 1) if swapped else x for x in broadcast_tensors(*lines))


@export
def cartesian_prod(*tensors: Tensor) -> Tensor:
    grids = meshgrid(tensors)
    return stack([x.flatten() for x in grids], 1) if len(tensors) > 1 else tensors[0]


@export(method=True)
def ravel(input: Tensor) -> Tensor:
    return input.contiguous().flatten()


@export(method=True, aliases="swapdims")
def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    return input.transpose(axis0, axis1)


@export(method=True)
def tile(input: Tensor, *sizes: Any, dims: Sequence[int] | None = None) -> Tensor:
    counts = ints("tile", sizes if dims is None else dims)
    return input.repeat((*[1] * (input.ndim - len(counts)), *counts))


@export(method=True)
def roll(
    input: Tensor, shifts: int | Sequence[int], dims: int | Sequence[int] | None = None
) -> Tensor:
    if dims is None or not (axes := ints("roll", (dims,))):
        return roll(input.flatten(), shifts, 0).view(input.shape)
    steps = ints("roll", (shifts,))
    if len(steps) != len(axes):
        raise ArgumentError(f"roll: expected a shift for each dim, but got {steps} for {axes}.")
    for step, axis in zip(steps, axes):
        cut = -step % max(input.size(axis), 1)
        input = cat(tensor_split(input, [cut], axis)[::-1], axis)
    return input


@export(method=True)
def fliplr(input: Tensor) -> Tensor:
    return input.flip(1)


@export(method=True)
def flipud(input: Tensor) -> Tensor:
    return _of_dims("flipud", 1, input).flip(0)


@export(method=True)
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    first, second = (axis_of("rot90", dim, input.ndim) for dim in dims)
    if first == second:
        raise ArgumentError(f"rot90: the dims {tuple(dims)} name one axis twice.")
    flipped = input.flip([(), (second,), (first, second), (first,)][k % 4])
    return flipped.transpose(first, second) if k % 2 else flipped


@export(method=True)
def flip(input: Tensor, *axes: Any, dims: Sequence[int] | None = None) -> Tensor:
    result, given = input, ints("flip", axes if dims is None else dims)
    if len({axis_of("flip", dim, input.ndim) for dim in given}) < len(given):
        raise ArgumentError(f"flip: the dims {given} name one axis twice.")
    for dim in given:
        size = input.size(dim) if input.ndim else 1
        result = result.index_select(dim, size - 1 - iota(size, input.device))
    return input.clone() if result is input else result


@export(only="Tensor")
def repeat(self: Tensor, *sizes: Any) -> Tensor:
    counts = ints("repeat", sizes)
    if len(counts) < self.ndim:
        raise ShapeError(
            f"repeat: a {tuple(self.shape)} tensor needs {self.ndim} counts, not {counts}."
        )
    pairs = list(zip(counts, (*[1] * (len(counts) - self.ndim), *self.shape)))
    spread = self.view([m for _, n in pairs for m in (1, n)]).expand([m for p in pairs for m in p])
    return copy_in(spread, row_major).view([count * n for count, n in pairs])
