"""Conversions between PIL images and tensors, and between ranges of values."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnframe.core import dtypes, settings
from nnframe.core.dtypes import DType
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DTypeError, ShapeError
from nnframe.ops.io.interop import as_tensor, tensor
from nnframe.vision.transforms.modes import deep_channels, pillow

Picture = Any  # a PIL image, or a tensor of shape (..., C, H, W)


def is_tensor(op: str, img: Picture) -> bool:
    """Return True for a tensor and False for a PIL image. Anything else raises."""
    if isinstance(img, Tensor):
        if img.ndim < 2:
            raise ShapeError(f"{op}: an image is (..., C, H, W), not {tuple(img.shape)}.")
        return True
    if "PIL.Image" in sys.modules and isinstance(img, pillow().Image):
        return False
    raise DTypeError(
        f"{op}: expected a PIL image or a tensor, not {type(img).__name__}. "
        "ToTensor() converts an array."
    )


def size_of(op: str, img: Picture) -> tuple[int, int]:
    """Return the image's height and width."""
    return (img.shape[-2], img.shape[-1]) if is_tensor(op, img) else (img.height, img.width)


def _channels_first(op: str, pic: Any) -> Tensor:
    if not isinstance(pic, np.ndarray) and is_tensor(op, pic):
        raise DTypeError(f"{op}: expected a PIL image or an array, but this is a tensor already.")
    array = np.asarray(pic)
    if array.ndim not in (2, 3):
        raise ShapeError(f"{op}: an array must be (H, W) or (H, W, C), not {array.shape}.")
    if array.dtype.name == "uint16":
        array = array.astype(np.int32)
    elif array.dtype.name == "bool":  # Pillow's True is the byte 255
        array = array.view(np.uint8) != 0
    elif channels := deep_channels(pic):
        array = np.dstack([array / np.float32(255)] * channels)
    return as_tensor(np.atleast_3d(array).transpose(2, 0, 1).copy())


def pil_to_tensor(pic: Any) -> Tensor:
    """Convert a PIL image to (C, H, W) without scaling. A deep grey gives bytes, as RGB does."""
    x = _channels_first("pil_to_tensor", pic)
    return (x * 255).round().clamp(0, 255).to(dtypes.uint8) if deep_channels(pic) else x


def unit_range(x: Tensor) -> Tensor:
    return x.to(settings.current.default_dtype) / 255 if x.dtype is dtypes.uint8 else x


def to_tensor(pic: Any) -> Tensor:
    """Convert an image to a (C, H, W) tensor, with bytes scaled to the range from 0 to 1."""
    if deep_channels(pic):
        return _channels_first("to_tensor", pic).to(settings.current.default_dtype)
    bilevel = getattr(pic, "mode", None) == "1"
    return unit_range(_channels_first("to_tensor", pic.convert("L") if bilevel else pic))


def to_pil_image(pic: Any, mode: str | None = None) -> Any:
    """Convert a (C, H, W) tensor or (H, W, C) array. Floats span 0 to 1, unless `mode` is F."""
    if isinstance(pic, Tensor):
        pic = pic.float() if pic.is_floating_point() else pic
        pic = (pic.permute(1, 2, 0) if pic.ndim == 3 else pic).numpy(force=True)
    array = np.atleast_3d(pic)
    if np.ndim(pic) not in (2, 3) or array.shape[2] > 4:
        raise ShapeError(f"to_pil_image: expected one image of 1 to 4 channels, not {array.shape}.")
    if array.dtype.kind == "f" and mode != "F":
        array = (array.clip(0, 1) * 255).astype(np.uint8)
    if array.dtype.kind in "iu" and array.dtype != np.uint8:
        whole = array.astype({None: np.int32, "I": np.int32, "I;16": np.uint16}.get(mode, np.uint8))
        if (whole != array).any() or (whole.dtype != np.uint8 and array.shape[2] > 1):
            raise ArgumentError(
                f"to_pil_image: {array.shape[2]} channels of {array.dtype.name} from {array.min()} "
                f"to {array.max()} do not suit the mode {mode}. Convert them to uint8."
            )
        array = whole
    image = pillow().fromarray(array[..., 0] if array.shape[2] == 1 else array)
    if mode in (None, image.mode):
        return image
    fits = array.dtype == np.uint8 and pillow("ImageMode").getmode(mode).typestr == "|u1"
    if not fits or pillow().getmodebands(mode) != array.shape[2]:
        raise ArgumentError(f"to_pil_image: these values suit the mode {image.mode}, not {mode}.")
    return pillow().frombytes(mode, image.size, image.tobytes())


def convert_image_dtype(image: Tensor, dtype: DType = dtypes.float32) -> Tensor:
    """Convert between floats, from 0 to 1, and bytes, from 0 to 255."""
    if any(not (t.is_floating_point or t is dtypes.uint8) for t in (image.dtype, dtype)):
        raise NotImplementedError(
            f"convert_image_dtype: `dtype` and the image must be floats or uint8, "
            f"not {dtype.name} and {image.dtype.name}."
        )
    if image.is_floating_point() == dtype.is_floating_point:
        return image.to(dtype)
    if dtype.is_floating_point:
        return image.to(dtype) / 255
    return (image.float().clamp(0, 1) * 255.999).to(dtype)


def limits(dtype: DType) -> tuple[int, int]:
    """Return the lowest and highest value of a dtype of integers, and 0 and 1 for any other."""
    if np.dtype(dtype.numpy).kind not in "iu":
        return 0, 1
    return np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max


def per_channel(op: str, name: str, values: Any, x: Tensor) -> Tensor:
    """Return one number, or one for each channel, shaped to broadcast over `x`."""
    result = tensor(values, dtype=x.dtype, device=x.device).reshape(-1, 1, 1)
    if x.ndim < 3 or len(result) not in (1, x.shape[-3]):
        raise ShapeError(
            f"{op}: {name} has {len(result)} values, so the image must be "
            f"(..., {len(result)}, H, W), but is {tuple(x.shape)}."
        )
    return result


def normalize(
    tensor: Tensor, mean: Sequence[float], std: Sequence[float], inplace: bool = False
) -> Tensor:
    if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
        kind = tensor.dtype.name if isinstance(tensor, Tensor) else type(tensor).__name__
        raise DTypeError(
            f"normalize: expected a tensor of floats, not {kind}. "
            "Put ToTensor() or ConvertImageDtype() before it."
        )
    if not isinstance(std, Tensor) and not np.all(std):
        raise ArgumentError(f"normalize: std must not hold 0, but is {std}.")
    centred = tensor - per_channel("normalize", "mean", mean, tensor)
    result = centred / per_channel("normalize", "std", std, tensor)
    return tensor.copy_(result) if inplace else result
