"""Random transforms. As in torchvision, one call draws once, even for a batch."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from nnframe.core import dtypes
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DTypeError, ShapeError
from nnframe.ops.io.interop import tensor
from nnframe.ops.sampling.categorical import multinomial
from nnframe.ops.sampling.factories import rand, randn, randperm
from nnframe.vision.transforms import functional as F
from nnframe.vision.transforms.conversion import Picture, is_tensor, per_channel, size_of
from nnframe.vision.transforms.fixed import Transform, TransformFunction
from nnframe.vision.transforms.geometry import Fill, InterpolationMode, Sizes, pair

Range = float | Sequence[float]
Box = tuple[int, int, int, int]  # top, left, height, width
ATTEMPTS = 10  # at a random box that fits


def _uniform(low: float = 0, high: float = 1) -> float:
    return low + (high - low) * float(rand((), dtype=dtypes.float32))


def _placed(size: Sequence[int], height: int, width: int) -> Box:
    top, left = int(_uniform(0, size[0] - height + 1)), int(_uniform(0, size[1] - width + 1))
    return top, left, height, width


def _shapes(area: int, scale: Sequence[float], ratio: Sequence[float]) -> Iterator[tuple[int, int]]:
    """Draw heights and widths. `scale` bounds their share of the area, and `ratio` their aspect."""
    for _ in range(ATTEMPTS):
        part, aspect = area * _uniform(*scale), math.exp(_uniform(*map(math.log, ratio)))
        yield round(math.sqrt(part / aspect)), round(math.sqrt(part * aspect))


def _bounds(
    op: str, name: str, value: Range, centre: float, low: float, high: float
) -> list[float]:
    """Return a range as given, or `centre` plus and minus a number."""
    ends = [*value] if isinstance(value, Sequence) else [max(centre - value, low), centre + value]
    if len(ends) != 2 or not low <= ends[0] <= ends[1] <= high:
        raise ArgumentError(
            f"{op}: {name} must be a distance from {centre} or a (min, max), "
            f"within {low} and {high}, but is {value}."
        )
    return ends


class WithProbability(Transform):
    """A transform that is applied with the probability `p`."""

    def __post_init__(self) -> None:
        if not 0 <= self.p <= 1:
            raise ArgumentError(f"{type(self).__name__}: p must be from 0 to 1, not {self.p}.")

    def forward(self, img: Picture) -> Picture:
        return self._change(img) if _uniform() < self.p else img


class RandomHorizontalFlip(WithProbability):
    p: float = 0.5
    _change = staticmethod(F.hflip)


class RandomVerticalFlip(WithProbability):
    p: float = 0.5
    _change = staticmethod(F.vflip)


class RandomGrayscale(WithProbability):
    p: float = 0.1

    def _change(self, img: Picture) -> Picture:
        if is_tensor("RandomGrayscale", img):
            return F.rgb_to_grayscale(img, img.shape[-3])
        return F.adjust_saturation(img, 0)


class RandomApply(WithProbability):
    transforms: Sequence[TransformFunction]
    p: float = 0.5

    def _change(self, img: Any) -> Any:
        for transform in self.transforms:
            img = transform(img)
        return img


class RandomErasing(WithProbability):
    """Fill a random box of a tensor with `value`: a number, one for each channel, or "random"."""

    p: float = 0.5
    scale: Sequence[float] = (0.02, 0.33)
    ratio: Sequence[float] = (0.3, 3.3)
    value: Range | str = 0
    inplace: bool = False

    def _change(self, img: Tensor) -> Tensor:
        if not isinstance(img, Tensor):
            raise DTypeError("RandomErasing: expected a tensor. Put ToTensor() before it.")
        if isinstance(self.value, str) and self.value != "random":
            raise ArgumentError(f'RandomErasing: value is "random" or numbers, not {self.value!r}.')
        size = size_of("RandomErasing", img)
        for height, width in _shapes(math.prod(size), self.scale, self.ratio):
            if height < size[0] and width < size[1]:
                img = img if self.inplace else img.clone()
                F.crop(img, *_placed(size, height, width))[...] = (
                    randn(img.shape[-3], height, width, device=img.device)
                    if isinstance(self.value, str)
                    else per_channel("RandomErasing", "value", self.value, img)
                )
                break
        return img


class RandomChoice(Transform):
    """Apply one of the transforms, chosen with the weights `p`."""

    transforms: Sequence[TransformFunction]
    p: Sequence[float] | None = None

    def __post_init__(self) -> None:
        if self.p is not None and len(self.p) != len(self.transforms):
            raise ArgumentError(
                f"RandomChoice: {len(self.transforms)} transforms need as many p, not {self.p}."
            )

    def forward(self, img: Any) -> Any:
        p = [1] * len(self.transforms) if self.p is None else self.p
        weights = tensor(p, dtype=dtypes.float64)
        return self.transforms[int(multinomial(weights, 1))](img)


class RandomCrop(Transform):
    size: Sizes
    padding: Sizes | None = None
    pad_if_needed: bool = False
    fill: Fill = 0
    padding_mode: str = "constant"

    @staticmethod
    def get_params(img: Picture, output_size: Sequence[int]) -> Box:
        size = size_of("RandomCrop", img)
        _check_room(size, output_size)
        return _placed(size, *output_size)

    def _padded(self, img: Picture) -> Picture:
        if self.padding is not None:
            img = F.pad(img, self.padding, self.fill, self.padding_mode)
        size, wanted = size_of("RandomCrop", img), pair("RandomCrop", self.size)
        lacking = [max(want - have, 0) for have, want in zip(size, wanted)]
        if self.pad_if_needed and any(lacking):
            return F.pad(img, lacking[::-1], self.fill, self.padding_mode)
        _check_room(size, wanted)
        return img

    def forward(self, img: Picture) -> Picture:
        img = self._padded(img)
        return F.crop(img, *self.get_params(img, pair("RandomCrop", self.size)))


def _check_room(size: Sequence[int], wanted: Sequence[int]) -> None:
    if size[0] < wanted[0] or size[1] < wanted[1]:
        raise ShapeError(
            f"RandomCrop: a crop of {tuple(wanted)} does not fit an image of {size}. "
            "Resize it first, or pass pad_if_needed=True."
        )


class RandomResizedCrop(Transform):
    size: Sizes
    scale: Sequence[float] = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)
    interpolation: InterpolationMode | int = InterpolationMode.BILINEAR
    antialias: bool | None = True

    @staticmethod
    def get_params(img: Picture, scale: Sequence[float], ratio: Sequence[float]) -> Box:
        """Draw a crop box. If none fits, return the largest central one with an allowed ratio."""
        rows, columns = size = size_of("RandomResizedCrop", img)
        for height, width in _shapes(rows * columns, scale, ratio):
            if 0 < height <= rows and 0 < width <= columns:
                return _placed(size, height, width)
        height = min(rows, round(columns / min(ratio)))
        width = min(columns, round(rows * max(ratio)))
        return (rows - height) // 2, (columns - width) // 2, height, width

    def forward(self, img: Picture) -> Picture:
        box = self.get_params(img, self.scale, self.ratio)
        size = pair("RandomResizedCrop", self.size)
        return F.resized_crop(img, *box, size, self.interpolation, self.antialias)


class RandomRotation(Transform):
    degrees: Range
    interpolation: InterpolationMode | int = InterpolationMode.NEAREST
    expand: bool = False
    center: Sequence[float] | None = None
    fill: Fill = 0

    def __post_init__(self) -> None:
        self.degrees = _bounds("RandomRotation", "degrees", self.degrees, 0, -math.inf, math.inf)

    def forward(self, img: Picture) -> Picture:
        angle = _uniform(*self.degrees)  # type: ignore[misc]
        return F.rotate(img, angle, self.interpolation, self.expand, self.center, self.fill)


class ColorJitter(Transform):
    """Change brightness, contrast, saturation and hue by random amounts, in a random order."""

    brightness: Range = 0
    contrast: Range = 0
    saturation: Range = 0
    hue: Range = 0

    def __post_init__(self) -> None:
        self._changes()

    def _changes(self) -> list[tuple[Any, list[float]]]:
        limits = dict.fromkeys(["brightness", "contrast", "saturation"], (1, 0.0, math.inf))
        return [
            (getattr(F, f"adjust_{name}"), _bounds("ColorJitter", name, value, *limit))
            for name, limit in (limits | {"hue": (0, -0.5, 0.5)}).items()
            if (value := getattr(self, name))
        ]

    def forward(self, img: Picture) -> Picture:
        changes = self._changes()
        for adjust, bounds in (changes[i] for i in randperm(len(changes)).tolist()):
            img = adjust(img, _uniform(*bounds))
        return img
