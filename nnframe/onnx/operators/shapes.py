"""Operators that make tensors, and that reshape, join, cut and pad them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import nnframe as nf
import nnframe.nn.functional as F
from nnframe.core.device import Device
from nnframe.core.dtypes import by_name
from nnframe.core.spec import axis_of
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.onnx.operators.registry import OPERATORS, Ints, choice, dtype_of, operator

_ZERO = np.zeros(1, np.float32)

OPERATORS |= {
    "Concat": lambda *xs, axis: nf.cat(xs, axis),
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])),
    "Shape": lambda x, start=0, end=None: nf.tensor(x.shape[start:end], dtype=nf.int64),
    "Size": lambda x: nf.tensor(x.numel()),
    "Transpose": lambda x, perm=None: x.permute(perm or range(x.ndim)[::-1]),
}


@operator("ConstantOfShape")
def constant_of_shape(shape: list[int], *, device: Device, value: Array = _ZERO) -> Tensor:
    dtype = by_name(value.dtype.name)
    return nf.full(shape, value.item(), dtype=dtype, device=device)


@operator("Range")
def arange(
    start: Array, limit: Array, delta: Array, *, device: Device, stash_type: int = 1
) -> Tensor:
    first, end, step = (each.item() for each in (start, limit, delta))
    end = end if (end - first) * step > 0 else first
    return nf.arange(first, end, step, dtype=by_name(start.dtype.name), device=device)


@operator("EyeLike")
def eye_like(x: Tensor, dtype: int | None = None, k: int = 0) -> Tensor:
    return nf.ones_like(x, dtype=dtype_of(dtype) if dtype else None).triu(k).tril(k)


@operator("Trilu")
def trilu(x: Tensor, k: int | None = None, upper: int = 1) -> Tensor:
    return (nf.triu if upper else nf.tril)(x, k or 0)


@operator("Reshape")
def reshape(x: Tensor, shape: list[int], allowzero: int = 0) -> Tensor:
    return x.reshape([n if n or allowzero else x.size(i) for i, n in enumerate(shape)])


@operator("Squeeze")
def squeeze(x: Tensor, axes: Ints = None) -> Tensor:
    return x.squeeze(axes)


@operator("Unsqueeze")
def unsqueeze(x: Tensor, axes: list[int]) -> Tensor:
    for axis in sorted(axis_of("Unsqueeze", each, x.ndim + len(axes)) for each in axes):
        x = x.unsqueeze(axis)
    return x


@operator("Expand")
def expand(x: Tensor, shape: list[int]) -> Tensor:
    return x.expand(nf.broadcast_shapes(x.shape, tuple(shape)))


@operator("Tile")
def tile(x: Tensor, repeats: list[int]) -> Tensor:
    return x.repeat(repeats)


@operator("Split")
def split(
    x: Tensor, split: Ints = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> Any:
    size = x.size(axis)
    each = -(-size // outputs)
    return x.split(split or [min(each, max(size - i * each, 0)) for i in range(outputs)], axis)


@operator("Slice")
def cut(
    x: Tensor, starts: list[int], ends: list[int], axes: Ints = None, steps: Ints = None
) -> Tensor:
    for axis, *bounds in zip(axes or range(x.ndim), starts, ends, steps or [1] * x.ndim):
        size = x.size(axis)
        bounds[0] = max(bounds[0], -size)  # going backwards too, a start stops at the first element
        kept = range(size)[slice(*bounds)]
        ahead = kept if kept.step > 0 else kept[::-1]
        x = x[(*[slice(None)] * (axis % x.ndim), slice(ahead.start, ahead.stop, ahead.step))]
        x = x if kept.step > 0 else x.flip(axis)
    return x


@operator("Pad")
def pad(
    x: Tensor,
    pads: list[int],
    value: float | None = None,
    axes: Ints = None,
    mode: str = "constant",
) -> Tensor:
    modes = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}
    widths = [(0, 0)] * x.ndim
    for axis, pair in zip(axes or range(x.ndim), zip(pads, pads[len(pads) // 2 :])):
        widths[axis] = pair
    flat = [n for pair in widths[::-1] for n in pair]
    if mode == "constant" and min(flat, default=0) < 0:  # one end may crop what the other adds
        x, flat = F.pad(x, [max(n, 0) for n in flat], value=value), [min(n, 0) for n in flat]
    return F.pad(x, flat, choice("mode", mode, modes), value)


@operator("DepthToSpace")
def depth_to_space(x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    if choice("mode", mode, {"DCR": True, "CRD": False}):
        x = x.unflatten(1, (blocksize**2, -1)).transpose(1, 2).flatten(1, 2)
    return F.pixel_shuffle(x, blocksize)


@operator("SpaceToDepth")
def space_to_depth(x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    y = F.pixel_unshuffle(x, blocksize)
    if choice("mode", mode, {"DCR": True, "CRD": False}):
        y = y.unflatten(1, (-1, blocksize**2)).transpose(1, 2).flatten(1, 2)
    return y
