"""Pillow's modes other than L and RGB: palettes, alpha, and greys of more than 8 bits.

Pillow has no RGB mode of more than 8 bits. A *deep grey* stands in for one: an image of mode F on
the scale from 0 to 255, whose `info` gives the number of channels that its tensor is to have.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nnframe._utils.lazy_import import extra
from nnframe.core.storage import Array

Image = Any  # a PIL image
_CHANNELS = "nnframe.channels"


def pillow(module: str = "Image") -> Any:
    return extra(f"PIL.{module}", "images")


def is_wide(img: Image) -> bool:
    """Return whether the image is a grey one of 16 or 32 bits."""
    return img.mode in ("I", "F") or is_16_bit(img)


def is_16_bit(img: Image) -> bool:
    return bool(img.mode.startswith("I;16"))


def deep_channels(img: Any) -> int:
    """Return the channels of a deep grey, and 0 for anything else."""
    return int(img.info.get(_CHANNELS, 0)) if getattr(img, "mode", None) == "F" else 0


def deep_grey(img: Image, channels: int, white: float | None = None) -> Image:
    """Make a deep grey of a wide image. Only 16 bits have a white; other values stay unscaled."""
    white = white or (255 if deep_channels(img) else 65535 if is_16_bit(img) else 1)
    result = pillow().fromarray((np.asarray(img, np.float64) * 255 / white).astype(np.float32))
    result.info[_CHANNELS] = channels
    return result


def with_pixels(img: Image, pixels: Array) -> Image:
    """Return an image of these pixels, with the mode, the palette and the `info` of `img`."""
    dtype = np.dtype(pillow("ImageMode").getmode(img.mode).typestr)
    if dtype.kind in "iu" and pixels.dtype.kind == "f":
        pixels = pixels.round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    result = img.crop((0, 0, pixels.shape[1], pixels.shape[0]))
    result.frombytes(
        (np.packbits(pixels, 1) if img.mode == "1" else pixels.astype(dtype)).tobytes()
    )
    return result


def resampled(img: Image, resample: Callable[[Image, int], Image], kind: int) -> Image:
    """Call `resample` with an image and a filter that Pillow interpolates rightly."""
    if is_16_bit(img):  # Pillow mixes up their bytes
        floats = pillow().fromarray(np.asarray(img).astype(np.float32))
        return with_pixels(img, np.asarray(resample(floats, kind)))
    return resample(img, 0 if img.mode in ("P", "PA") else kind)  # an index has no in-between


def recoloured(img: Image, change: Callable[[Image], Image]) -> Image:
    """Apply a change that is meant for L or RGB to an image of up to 8 bits, and keep its alpha.

    The result has the image's mode, except that a palette becomes RGB or RGBA, and 1 becomes L.
    """
    if img.mode in ("P", "PA"):
        img = img.convert("RGBA" if img.has_transparency_data else "RGB")
    elif img.mode == "1":
        img = img.convert("L")
    if img.mode in ("L", "RGB"):
        return change(img)
    if img.mode not in ("LA", "RGBA"):
        return change(img.convert("RGB")).convert(img.mode)
    result = change(img.convert(img.mode[:-1]))
    result.putalpha(img.getchannel("A"))
    return result
