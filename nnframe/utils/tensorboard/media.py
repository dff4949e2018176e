"""Tensors as arrays, and arrays as the images, films and sounds that TensorBoard shows."""

from __future__ import annotations

import io
import math
import wave
from typing import Any

import numpy as np

from nnframe._utils.lazy_import import extra
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DTypeError, ShapeError
from nnframe.ops.io.interop import values

COLUMNS = 8  # of a batch of images


def as_array(op: str, x: Any) -> Array:
    """Return the numbers of a tensor, an array or plain values."""
    array = values(op, x.to_dense()) if isinstance(x, Tensor) else np.asarray(x)
    if array.dtype.kind not in "biuf":
        raise DTypeError(f"{op}: expected real numbers, not a {type(x).__name__} of {array.dtype}.")
    return array


def pixels_of(op: str, x: Any, formats: str, wanted: str = "NHWC") -> Array:
    """Return bytes with the `wanted` dims, from a tensor whose dims `formats` names."""
    array, formats = as_array(op, x), formats.upper()
    is_valid = len(set(formats)) == len(formats) and {"H", "W"} <= set(formats) <= set(wanted)
    if not is_valid or array.ndim != len(formats):
        raise ShapeError(
            f"{op}: dataformats={formats!r} does not describe the shape {array.shape}."
        )
    added = [dim for dim in wanted if dim not in formats]
    array = array.reshape(*array.shape, *[1] * len(added))
    array = array.transpose([[*formats, *added].index(dim) for dim in wanted])
    if array.shape[-1] not in (1, 3, 4):
        raise ShapeError(
            f"{op}: with dataformats={formats!r} the image has {array.shape[-1]} channels, "
            "and not 1, 3 or 4."
        )
    if array.dtype != np.uint8:
        array = np.nan_to_num(array.astype(np.float32) * 255).clip(0, 255).astype(np.uint8)
    return array.repeat(3, -1) if array.shape[-1] == 1 else array


def tiled(images: Array, columns: int = COLUMNS) -> Array:
    """Lay (N, H, W, C) out in rows, as one (H, W, C)."""
    count, height, width, channels = images.shape
    columns = min(columns, count)
    cells = np.pad(images, [(0, -count % columns), (0, 0), (0, 0), (0, 0)])
    grid = cells.reshape(-1, columns, height, width, channels).swapaxes(1, 2)
    return grid.reshape(-1, columns * width, channels)


def sprite(images: Array) -> Array:
    """Lay images out on a square, as the projector of embeddings expects."""
    grid = tiled(images, math.ceil(math.sqrt(len(images))))
    side = max(grid.shape[:2])
    return np.pad(grid, [(0, side - grid.shape[0]), (0, side - grid.shape[1]), (0, 0)])


def png(pixels: Array) -> bytes:
    extra("PIL.Image", "images").fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def gif(frames: list[Array], fps: float) -> bytes:
    first, *rest = map(extra("PIL.Image", "images").fromarray, frames)
    first.save(
        file := io.BytesIO(), "GIF", save_all=True, append_images=rest, duration=1000 / fps, loop=0
    )
    return file.getvalue()


def rendered(figure: Any, close: bool) -> Array:
    """Draw a Matplotlib figure to (H, W, 3)."""
    canvas = extra("matplotlib.backends.backend_agg", "plots").FigureCanvasAgg(figure)
    canvas.draw()
    pixels = np.array(canvas.buffer_rgba())[..., :3]
    if close:
        extra("matplotlib.pyplot", "plots").close(figure)
    return pixels


def wav(samples: Array, rate: int) -> bytes:
    """Encode one channel of samples from -1 to 1. Louder ones are clipped."""
    if samples.ndim != 1:
        raise ArgumentError(f"add_audio: expected one channel, not the shape {samples.shape}.")
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, rate, len(samples), "NONE", ""))
        sound.writeframes((samples.clip(-1, 1) * np.iinfo(np.int16).max).astype("<i2").tobytes())
    return file.getvalue()
