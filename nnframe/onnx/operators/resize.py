"""Resize, one axis at a time. Source indices and their weights are computed on the host."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import nnframe as nf
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError
from nnframe.onnx.operators.indexing import gather
from nnframe.onnx.operators.registry import Floats, Ints, choice, operator

# Where the outputs `i` lie in an axis of `size` that is scaled to `size * scale`.
_SOURCES: dict[str, Callable[[Array, int, float], Array]] = {
    "align_corners": lambda i, size, scale: i * (size - 1) / max(len(i) - 1, 1),
    "asymmetric": lambda i, size, scale: i / scale,
    "half_pixel": lambda i, size, scale: (i + 0.5) / scale - 0.5,
    "half_pixel_symmetric": lambda i, size, scale: (i + 0.5 - len(i) / 2) / scale + (size - 1) / 2,
    "pytorch_half_pixel": lambda i, size, scale: (i + 0.5) / scale - 0.5 if len(i) > 1 else i,
    "tf_half_pixel_for_nn": lambda i, size, scale: (i + 0.5) / scale,
}
_NEAREST: dict[str, Callable[[Array], Array]] = {
    "ceil": np.ceil,
    "floor": np.floor,
    "round_prefer_ceil": lambda place: np.floor(place + 0.5),
    "round_prefer_floor": lambda place: np.ceil(place - 0.5),
}


def _cropping(start: float, end: float, i: Array, size: int, scale: float) -> Array:
    part = i / (len(i) - 1) if len(i) > 1 else i + 0.5
    return (start + part * (end - start)) * (size - 1)


def _weights(distance: Array, cubic: float | None) -> Any:
    if cubic is None:
        return np.maximum(1 - distance, 0)
    inner = ((cubic + 2) * distance - cubic - 3) * distance**2 + 1
    return np.where(distance <= 1, inner, cubic * (distance - 1) * np.minimum(distance - 2, 0) ** 2)


def _blend(
    x: Tensor, axis: int, sources: Array, cubic: float | None, stretch: float, only_inside: int
) -> Tensor:
    radius = math.ceil((1 if cubic is None else 2) * stretch)
    places = np.floor(sources).astype(np.int64) + np.arange(1 - radius, 1 + radius)[:, None]
    inside = places.clip(0, x.shape[axis] - 1)
    weights = _weights(np.abs(places - sources) / stretch, cubic)
    weights = weights * (places == inside) if only_inside else weights
    weights /= np.where((total := weights.sum(0)) == 0, 1, total)
    taps = gather(x, nf.tensor(inside.tolist(), device=x.device), axis)
    coefficients = x.new_tensor(weights.tolist()).view(*weights.shape, *[1] * (x.ndim - 1 - axis))
    return (taps * coefficients).sum(axis)


@operator("Resize")
def resize(
    x: Tensor,
    roi: Floats = None,
    scales: Floats = None,
    sizes: Ints = None,
    *,
    antialias: int = 0,
    axes: Ints = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    opset: int,
) -> Tensor:
    if opset < 11:
        roi, scales, coordinate_transformation_mode, nearest_mode = None, roi, "asymmetric", "floor"
    axes = axes or list(range(x.ndim))
    old = [x.size(axis) for axis in axes]
    if len(given := sizes or scales or []) != len(axes) or min(given) <= 0:
        raise ArgumentError(f"Resize: expected {len(axes)} positive scales or sizes, not {given}.")
    coefficients = [new / n for new, n in zip(sizes, old)] if sizes else given
    policies = {"stretch": None, "not_larger": min, "not_smaller": max}
    if (pick := choice("keep_aspect_ratio_policy", keep_aspect_ratio_policy, policies)) and sizes:
        coefficients = [pick(coefficients)] * len(axes)
    counts = [int(n * factor + (0.5 if sizes else 0)) for n, factor in zip(old, coefficients)]
    cubic = choice("mode", mode, {"nearest": None, "linear": None, "cubic": cubic_coeff_a})
    crops, roi = coordinate_transformation_mode == "tf_crop_and_resize", roi or []

    y = x if mode == "nearest" or x.is_floating_point() else x.float()
    for i, (axis, size, count, factor) in enumerate(zip(axes, old, counts, coefficients)):
        if crops:
            locate = partial(_cropping, roi[i], roi[i + len(axes)])
        else:
            locate = choice("the coordinate mode", coordinate_transformation_mode, _SOURCES)
        axis, sources = axis % x.ndim, locate(np.arange(count), size, factor)
        if np.array_equal(sources, range(size)):
            continue
        if mode == "nearest":
            places = choice("nearest_mode", nearest_mode, _NEAREST)(sources).clip(0, size - 1)
            y = gather(y, nf.tensor(places.astype(int).tolist(), device=x.device), axis)
        else:
            stretch = max(1 / factor, 1) if antialias else 1
            y = _blend(y, axis, sources, cubic, stretch, exclude_outside)
        if crops:
            outside = nf.tensor(((sources < 0) | (sources > size - 1)).tolist(), device=x.device)
            y = y.masked_fill(outside.view(-1, *[1] * (x.ndim - 1 - axis)), extrapolation_value)
    return y if y.dtype is x.dtype else y.round().to(x.dtype)
