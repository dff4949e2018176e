"""Batches of images as one picture."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import nnframe as nf
from nnframe._utils.atomic_files import PathLike, replacing
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DTypeError, ShapeError
from nnframe.vision.transforms.modes import pillow

__all__ = ["make_grid", "save_image"]

Images = Tensor | Sequence[Tensor]
_MIN_RANGE = 1e-5  # of the values that are stretched to the range from 0 to 1


def _batch(images: Images) -> Tensor:
    if not isinstance(images, Tensor):
        if not isinstance(images, list | tuple) or not all(map(nf.is_tensor, images)):
            kind = type(images).__name__
            raise DTypeError(f"make_grid: expected a tensor or a list of them, not this {kind}.")
        images = nf.stack(list(images))
    if not 2 <= images.ndim <= 4 or not len(images):
        raise ShapeError(f"make_grid: expected images (N, C, H, W), not {tuple(images.shape)}.")
    batch = images.detach()[(None,) * (4 - images.ndim)]
    return batch.repeat(1, 3, 1, 1) if batch.shape[1] == 1 else batch


def _stretched(x: Tensor, value_range: tuple[float, float] | None) -> Tensor:
    low, high = value_range or (float(x.min()), float(x.max()))
    return (x.clamp(low, high) - low) / max(high - low, _MIN_RANGE)


def make_grid(
    tensor: Images,
    nrow: int = 8,
    padding: int = 2,
    normalize: bool = False,
    value_range: tuple[float, float] | None = None,
    scale_each: bool = False,
    pad_value: float = 0.0,
) -> Tensor:
    """Lay images out in rows of `nrow`, as one (C, H, W). Greys get three channels.

    `normalize` stretches `value_range`, or else the range of the values, to that from 0 to 1.
    """
    if nrow < 1 or padding < 0:
        raise ArgumentError(
            f"make_grid: expected nrow > 0 and padding >= 0, not {nrow} and {padding}."
        )
    batch = _batch(tensor)
    if normalize:
        parts = batch.split(1) if scale_each else [batch]
        batch = nf.cat([_stretched(part, value_range) for part in parts])
    if len(batch) == 1:
        return batch[0]
    columns = min(nrow, len(batch))
    borders = padding, 0, padding, 0, 0, 0, 0, -len(batch) % columns
    cells = nf.nn.functional.pad(batch, borders, value=pad_value).unflatten(0, (-1, columns))
    grid = cells.permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2)
    return nf.nn.functional.pad(grid, (0, padding, 0, padding), value=pad_value)


def save_image(
    tensor: Images, fp: PathLike | IO[bytes], format: str | None = None, **kwargs: Any
) -> None:
    """Save the `make_grid` of images with values from 0 to 1. A path gets a whole file or none."""
    grid = make_grid(tensor, **kwargs)
    grid = grid if grid.dtype is nf.float64 else grid.float()
    pixels = (grid * 255 + 0.5).clamp(0, 255).permute(1, 2, 0).to("cpu", nf.uint8)
    image = pillow().fromarray(pixels.numpy())
    if not isinstance(fp, str | os.PathLike):
        image.save(fp, format)
        return
    format = format or pillow().registered_extensions().get(Path(fp).suffix.lower())
    if format is None:
        raise ArgumentError(
            f"save_image: {fp} has no suffix such as .png. Add one, or pass format."
        )
    with replacing(fp) as file:
        image.save(file, format)
