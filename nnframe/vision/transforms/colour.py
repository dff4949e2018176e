"""Changes of colour, of PIL images and of tensors."""

from __future__ import annotations

import numpy as np

from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.ops.elementwise.binary import where
from nnframe.ops.shape.join import cat
from nnframe.vision.transforms.conversion import Picture, convert_image_dtype, is_tensor, limits
from nnframe.vision.transforms.modes import (
    Image,
    deep_channels,
    deep_grey,
    is_wide,
    pillow,
    recoloured,
    with_pixels,
)


def _is_grey(op: str, x: Tensor) -> bool:
    if x.ndim < 3 or x.shape[-3] not in (1, 3):
        raise ShapeError(f"{op}: expected (..., 1 or 3, H, W), not {tuple(x.shape)}.")
    return x.shape[-3] == 1


def rgb_to_grayscale(img: Picture, num_output_channels: int = 1) -> Picture:
    if num_output_channels not in (1, 3):
        raise ArgumentError(
            f"rgb_to_grayscale: expected 1 or 3 channels, not {num_output_channels}."
        )
    if not is_tensor("rgb_to_grayscale", img):
        if is_wide(img):
            unchanged = num_output_channels == (deep_channels(img) or 1)
            return img if unchanged else deep_grey(img, num_output_channels)
        if img.mode in ("P", "PA", "LAB"):
            img = img.convert("RGB" if img.mode == "LAB" else "RGBA")
        grey = img.convert("L")
        return grey if num_output_channels == 1 else grey.convert("RGB")
    if not _is_grey("rgb_to_grayscale", img):
        red, green, blue = img.split(1, -3)
        img = (0.2989 * red + 0.587 * green + 0.114 * blue).to(img.dtype)
    return cat([img] * num_output_channels, -3)


def _enhanced_grey(img: Image, kind: str, factor: float) -> Image:
    pixels = np.asarray(img, np.float64)
    blend = pixels * factor + (np.nanmean(pixels) if kind == "Contrast" else 0) * (1 - factor)
    if deep_channels(img) and pixels.min() >= 0 and pixels.max() <= 255:  # else it has no white
        blend = blend.clip(0, 255)
    return with_pixels(img, blend)


def _enhanced(op: str, img: Picture, kind: str, factor: float) -> Picture:
    """Blend the image (factor 1) with a degenerate one (0): black, one grey, or greyscale."""
    if factor < 0:
        raise ArgumentError(f"{op}: the factor must not be negative, but is {factor}.")
    if not is_tensor(op, img):
        if is_wide(img):
            return img if kind == "Color" else _enhanced_grey(img, kind, factor)
        return recoloured(img, lambda x: getattr(pillow("ImageEnhance"), kind)(x).enhance(factor))
    if img.ndim > 2:
        _is_grey(op, img)  # a fourth channel may be alpha, or may be light
    dull = 0 if kind == "Brightness" else rgb_to_grayscale(img) * 1.0
    if kind == "Contrast":
        dull = dull.mean((-3, -2, -1), keepdim=True)  # type: ignore[union-attr]
    blend = img * float(factor) + dull * (1.0 - factor)
    return blend.clamp(*map(float, limits(img.dtype))).to(img.dtype)


def adjust_brightness(img: Picture, brightness_factor: float) -> Picture:
    return _enhanced("adjust_brightness", img, "Brightness", brightness_factor)


def adjust_contrast(img: Picture, contrast_factor: float) -> Picture:
    return _enhanced("adjust_contrast", img, "Contrast", contrast_factor)


def adjust_saturation(img: Picture, saturation_factor: float) -> Picture:
    return _enhanced("adjust_saturation", img, "Color", saturation_factor)


def _turned(img: Image, hue_factor: float) -> Image:
    if img.mode == "L":
        return img
    hue, *others = img.convert("HSV").split()
    turned = hue.point(lambda value: (value + int(hue_factor * 255)) % 256)
    return pillow().merge("HSV", (turned, *others)).convert("RGB")


def adjust_hue(img: Picture, hue_factor: float) -> Picture:
    """Turn the hue by a fraction of the colour circle."""
    if abs(hue_factor) > 0.5:
        raise ArgumentError(f"adjust_hue: the factor must be from -0.5 to 0.5, not {hue_factor}.")
    if not is_tensor("adjust_hue", img):
        return img if is_wide(img) else recoloured(img, lambda x: _turned(x, hue_factor))
    if _is_grey("adjust_hue", img):
        return img
    x = convert_image_dtype(img)
    (red, green, blue), top = x.split(1, -3), x.amax(-3, keepdim=True)
    chroma = top - x.amin(-3, keepdim=True)
    others = where(top == green, 2 * chroma + blue - red, 4 * chroma + red - green)
    sixths = where(top == red, green - blue, others) / chroma.clamp(min=1e-12) + 6 * hue_factor
    k = (sixths + x.new_tensor([5, 3, 1]).view(3, 1, 1)) % 6
    return convert_image_dtype(top - chroma * k.minimum(4 - k).clamp(0, 1), img.dtype)
