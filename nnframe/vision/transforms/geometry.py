"""Resizing, padding, cropping, flipping and rotating, of PIL images and of tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import Enum
from numbers import Integral
from typing import Any

import numpy as np

from nnframe.core import dtypes
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, refuse
from nnframe.nn.functional import interpolate
from nnframe.ops.io.interop import tensor
from nnframe.vision.transforms.conversion import Picture, is_tensor, limits, size_of
from nnframe.vision.transforms.modes import deep_channels, pillow, resampled, with_pixels

Sizes = int | Sequence[int]
Fill = float | Sequence[float] | None


class InterpolationMode(Enum):
    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"

    @classmethod
    def _missing_(cls, value: Any) -> InterpolationMode | None:
        """Pillow's constants stand for the modes too."""
        return cls(_FILTERS[value]) if value in range(len(_FILTERS)) else None


_FILTERS = ["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"]  # by Pillow's numbers


def _filter(mode: InterpolationMode | int) -> int:
    return _FILTERS.index(InterpolationMode(mode).value.removesuffix("-exact"))


def _integers(op: str, name: str, value: Any, counts: tuple[int, ...]) -> list[int]:
    values = list(value) if isinstance(value, Sequence) else [value]
    if len(values) not in counts or not all(isinstance(n, Integral) for n in values):
        raise ArgumentError(
            f"{op}: {name} must be {' or '.join(map(str, counts))} integers, not {value!r}."
        )
    return [int(n) for n in values]


def pair(op: str, size: Sizes) -> tuple[int, int]:
    """Return a height and a width, from one number or two."""
    sizes = _integers(op, "size", size, (1, 2))
    if min(sizes) < 1:
        raise ArgumentError(f"{op}: size must be positive, not {size!r}.")
    return sizes[0], sizes[-1]


def as_dtype_of(values: Tensor, img: Tensor) -> Tensor:
    """Convert computed floats back to the image's dtype."""
    if not img.is_floating_point():
        values = values.round().clamp(*map(float, limits(img.dtype)))
    return values.to(img.dtype)


def _floats(img: Tensor) -> Tensor:
    """Return the image in a dtype of floats that holds its values."""
    wide = img.dtype in (dtypes.float64, dtypes.int32, dtypes.int64)
    return img.double() if wide else img.float()


def resize(
    img: Picture,
    size: Sizes,
    interpolation: InterpolationMode | int = InterpolationMode.BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> Picture:
    """Resize an image. One number sets the shorter side, and `max_size` then bounds the longer."""
    old, new = size_of("resize", img), pair("resize", size)
    if max_size is not None and (np.size(size) > 1 or max_size <= new[0]):
        raise ArgumentError(f"resize: max_size={max_size} needs one smaller size, not {size}.")
    if np.size(size) == 1:
        short, long = new[0], new[0] * max(old) // min(old)
        if max_size is not None and long > max_size:
            short, long = max(max_size * short // long, 1), max_size
        new = (long, short) if old[1] <= old[0] else (short, long)
    if new == old:
        return img
    mode = InterpolationMode(interpolation).value
    if not isinstance(img, Tensor):
        shrinks = mode in ("bilinear", "bicubic") and (new[0] < old[0] or new[1] < old[1])
        if antialias is False and shrinks:
            raise NotImplementedError(
                "resize: Pillow always antialiases. For `antialias=False`, put ToTensor() first."
            )
        return resampled(img, lambda x, kind: x.resize(new[::-1], kind), _filter(interpolation))
    smooths = bool(antialias) and mode in ("bilinear", "bicubic")
    planes = interpolate(_floats(img).reshape(-1, 1, *old), new, mode=mode, antialias=smooths)
    return as_dtype_of(planes.reshape(*img.shape[:-2], *new), img)


def _fill(op: str, img: Picture, fill: Fill) -> Array:
    """Return one value, or one for each channel, once it is known that the image can hold them."""
    values = np.ravel(0 if fill is None else fill).astype(float)
    if isinstance(img, Tensor):
        channels, dtype = img.shape[-3] if img.ndim > 2 else 1, np.dtype(img.dtype.numpy)
    else:
        channels = deep_channels(img) or len(img.getbands())
        dtype = np.dtype(pillow("ImageMode").getmode(img.mode).typestr)
    if len(values) not in (1, channels):
        raise ArgumentError(f"{op}: fill={fill} does not suit an image of {channels} channels.")
    if dtype.kind in "iu":
        if not np.iinfo(dtype).min <= values.min() <= values.max() <= np.iinfo(dtype).max:
            raise ArgumentError(f"{op}: fill={fill} is beyond the range of {dtype.name}.")
        return values.astype(np.int64)
    if deep_channels(img):
        if len(set(values)) > 1:
            raise ArgumentError(f"{op}: a grey of more than 8 bits cannot take fill={fill}.")
        return values[:1]
    return values != 0 if dtype.kind == "b" else values


def pad(img: Picture, padding: Sizes, fill: Fill = 0, padding_mode: str = "constant") -> Picture:
    """Pad all sides alike, or by (horizontal, vertical), or by (left, top, right, bottom)."""
    left, top, right, bottom = (_integers("pad", "padding", padding, (1, 2, 4)) * 4)[:4]
    if padding_mode not in (modes := ("constant", "edge", "reflect", "symmetric")):
        raise ArgumentError(f"pad: padding_mode is one of {modes}, not {padding_mode!r}.")
    height, width = size_of("pad", img)
    rows, columns = height + min(top, 0) + min(bottom, 0), width + min(left, 0) + min(right, 0)
    if min(rows, columns) < 0:
        raise ArgumentError(f"pad: padding={padding} removes more than all of {(height, width)}.")
    if min(left, top, right, bottom) < 0:
        img = crop(img, max(-top, 0), max(-left, 0), rows, columns)
        left, top, right, bottom = (max(n, 0) for n in (left, top, right, bottom))
    size = top + rows + bottom, left + columns + right
    if padding_mode != "constant":
        y = np.pad(np.arange(rows), (top, bottom), padding_mode)  # type: ignore[call-overload]
        x = np.pad(np.arange(columns), (left, right), padding_mode)  # type: ignore[call-overload]
        if not isinstance(img, Tensor):
            return with_pixels(img, np.asarray(img)[y][:, x])
        img = img.index_select(-2, tensor(y.tolist(), device=img.device))
        return img.index_select(-1, tensor(x.tolist(), device=img.device))
    values = _fill("pad", img, fill)
    if isinstance(img, Tensor):
        result = img.new_empty((*img.shape[:-2], *size))
        one = len(values) == 1
        result[...] = values.item() if one else img.new_tensor(values.tolist()).view(-1, 1, 1)
        result[..., top : top + rows, left : left + columns] = img
        return result
    if not values.any():
        return crop(img, -top, -left, *size)
    pixels = np.asarray(img)
    framed = np.full((*size, *pixels.shape[2:]), values, pixels.dtype)
    framed[top : top + rows, left : left + columns] = pixels
    return with_pixels(img, framed)


def crop(img: Picture, top: int, left: int, height: int, width: int) -> Picture:
    """Crop an image. Pixels outside it are 0."""
    if not is_tensor("crop", img):
        return img.crop((left, top, left + width, top + height))
    beyond = -left, -top, left + width - img.shape[-1], top + height - img.shape[-2]
    if max(beyond) > 0:
        img, top, left = pad(img, [max(n, 0) for n in beyond]), max(top, 0), max(left, 0)
    return img[..., top : top + height, left : left + width]


def center_crop(img: Picture, output_size: Sizes) -> Picture:
    size = pair("center_crop", output_size)
    spare = (have - want for have, want in zip(size_of("center_crop", img), size))
    top, left = (round(n / 2) if n > 0 else -(-n // 2) for n in spare)
    return crop(img, top, left, *size)


def resized_crop(
    img: Picture,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Sizes,
    interpolation: InterpolationMode | int = InterpolationMode.BILINEAR,
    antialias: bool | None = True,
) -> Picture:
    return resize(crop(img, top, left, height, width), size, interpolation, antialias=antialias)


def hflip(img: Picture) -> Picture:
    return img.flip(-1) if is_tensor("hflip", img) else pillow("ImageOps").mirror(img)


def vflip(img: Picture) -> Picture:
    return img.flip(-2) if is_tensor("vflip", img) else pillow("ImageOps").flip(img)


def _colour(img: Picture, fill: Fill, premultiplied: bool) -> Any:
    """Return `fill` as Pillow takes it, which interpolates colours multiplied by their alpha."""
    values = np.broadcast_to(_fill("rotate", img, fill), len(img.getbands()))
    colour = (values * 255 if img.mode == "1" else values).tolist()
    if premultiplied:
        colour[:-1] = [round(value * colour[-1] / 255) for value in colour[:-1]]
    return tuple(colour) if len(colour) > 1 else colour[0]


def rotate(
    img: Picture,
    angle: float,
    interpolation: InterpolationMode | int = InterpolationMode.NEAREST,
    expand: bool = False,
    center: Sequence[float] | None = None,
    fill: Fill = None,
) -> Picture:
    """Rotate an image counter-clockwise, by degrees, about `center`, which is (x, y)."""
    kind = _filter(interpolation)
    if not is_tensor("rotate", img):
        colour = _colour(img, fill, premultiplied=kind > 0 and img.mode in ("LA", "RGBA"))
        return resampled(img, lambda x, f: x.rotate(angle, f, expand, center, None, colour), kind)
    nearest, bilinear = _FILTERS[kind] == "nearest", _FILTERS[kind] == "bilinear"
    refuse("rotate of a tensor", expand=expand, interpolation=not (nearest or bilinear))
    height, width = img.shape[-2:]
    pivot = complex(*center or (width / 2, height / 2)) - (0.5 + 0.5j)
    pixels = np.arange(width) + 1j * np.arange(height)[:, None]
    sources = (pixels - pivot) * np.exp(1j * math.radians(angle)) + pivot
    framed = pad(img, 1, fill).flatten(-2)

    def at(y: Array, x: Array) -> Tensor:
        places = (y + 1).clip(0, height + 1) * (width + 2) + (x + 1).clip(0, width + 1)
        return framed[..., places.astype(np.int64)]  # type: ignore[no-any-return]

    y, x = sources.imag, sources.real
    if nearest:
        return at(y.round(), x.round())
    corners = [_floats(at(y // 1 + i, x // 1 + j)) for i in (0, 1) for j in (0, 1)]
    down, across = corners[0].new_tensor(y % 1), corners[0].new_tensor(x % 1)
    upper, lower = corners[0].lerp(corners[1], across), corners[2].lerp(corners[3], across)
    return as_dtype_of(upper.lerp(lower, down), img)
