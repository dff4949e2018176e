"""The conversions of `torchvision.transforms.v2`, for images. Its other transforms are v1's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

import nnframe as nf
from nnframe.core.tensor import Tensor
from nnframe.vision.transforms.functional import convert_image_dtype, pil_to_tensor


def to_image(inpt: Any) -> Tensor:
    """Return a Pillow image or an array (H, W, C) as a tensor (C, H, W) of the same values."""
    if isinstance(inpt, np.ndarray):
        return nf.from_numpy(np.atleast_3d(inpt)).permute(2, 0, 1).contiguous()
    return inpt if isinstance(inpt, Tensor) else pil_to_tensor(inpt)


def to_dtype(inpt: Tensor, dtype: nf.dtype = nf.float32, scale: bool = False) -> Tensor:
    return convert_image_dtype(inpt, dtype) if scale else inpt.to(dtype)


def grayscale_to_rgb(inpt: Tensor) -> Tensor:
    return inpt if inpt.shape[-3] >= 3 else inpt.repeat_interleave(3, -3)


class ToImage:
    __call__ = staticmethod(to_image)


@dataclass
class ToDtype:
    dtype: nf.dtype
    scale: bool = False

    def __call__(self, image: Tensor) -> Tensor:
        return to_dtype(image, self.dtype, self.scale)
