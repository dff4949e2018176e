"""Deterministic transforms. Each is a dataclass of its arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self, dataclass_transform

from nnframe.core.dtypes import DType
from nnframe.core.tensor import Tensor
from nnframe.nn.modules.module import Module
from nnframe.vision.transforms import functional as F
from nnframe.vision.transforms.conversion import Picture
from nnframe.vision.transforms.geometry import Fill, InterpolationMode, Sizes

TransformFunction = Callable[[Any], Any]


@dataclass_transform(eq_default=False)
class Transform(Module):
    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        Module.__init__(self)  # which a dataclass's own __init__ would not call
        return self

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith(__package__):  # users' subclasses are left as they are written
            dataclass(eq=False)(cls)


class Compose(Transform):
    transforms: Sequence[TransformFunction]

    def forward(self, img: Any) -> Any:
        for transform in self.transforms:
            img = transform(img)
        return img


class Lambda(Transform):
    lambd: TransformFunction

    def forward(self, img: Any) -> Any:
        return self.lambd(img)


class ToTensor(Transform):
    """Convert an image to a (C, H, W) tensor, with bytes scaled to the range from 0 to 1."""

    def forward(self, pic: Any) -> Tensor:
        return F.to_tensor(pic)


class PILToTensor(Transform):
    """Convert a PIL image to a (C, H, W) tensor, without scaling its values."""

    def forward(self, pic: Any) -> Tensor:
        return F.pil_to_tensor(pic)


class ToPILImage(Transform):
    mode: str | None = None

    def forward(self, pic: Any) -> Any:
        return F.to_pil_image(pic, self.mode)


class ConvertImageDtype(Transform):
    dtype: DType

    def forward(self, image: Tensor) -> Tensor:
        return F.convert_image_dtype(image, self.dtype)


class Normalize(Transform):
    """Subtract `mean` and divide by `std` in each channel of an image or a batch."""

    mean: Sequence[float]
    std: Sequence[float]
    inplace: bool = False

    def forward(self, tensor: Tensor) -> Tensor:
        return F.normalize(tensor, self.mean, self.std, self.inplace)


class Resize(Transform):
    size: Sizes
    interpolation: InterpolationMode | int = InterpolationMode.BILINEAR
    max_size: int | None = None
    antialias: bool | None = True

    def forward(self, img: Picture) -> Picture:
        return F.resize(img, self.size, self.interpolation, self.max_size, self.antialias)


class CenterCrop(Transform):
    size: Sizes

    def forward(self, img: Picture) -> Picture:
        return F.center_crop(img, self.size)


class Pad(Transform):
    padding: Sizes
    fill: Fill = 0
    padding_mode: str = "constant"

    def forward(self, img: Picture) -> Picture:
        return F.pad(img, self.padding, self.fill, self.padding_mode)


class Grayscale(Transform):
    num_output_channels: int = 1

    def forward(self, img: Picture) -> Picture:
        return F.rgb_to_grayscale(img, self.num_output_channels)
