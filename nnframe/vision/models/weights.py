"""The weights that torchvision publishes, as an enum for each model. `weights.csv` lists them."""

from __future__ import annotations

import csv
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import partial
from importlib.resources import files
from typing import Any

from nnframe import hub
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError
from nnframe.vision.transforms import functional as F
from nnframe.vision.transforms.conversion import Picture
from nnframe.vision.transforms.fixed import Transform

SITE = "https://download.pytorch.org/models/"
_STATISTICS = {"efficientnet_v2_l": {"mean": [0.5] * 3, "std": [0.5] * 3}}  # not ImageNet's


@dataclass(eq=False)
class ImageClassification(Transform):
    """Prepare an image or a batch as the weights' evaluation did: resize, crop and normalise."""

    crop_size: Sequence[int]
    resize_size: Sequence[int]
    interpolation: F.InterpolationMode
    mean: Sequence[float] = (0.485, 0.456, 0.406)
    std: Sequence[float] = (0.229, 0.224, 0.225)
    antialias: bool | None = True

    def forward(self, img: Picture) -> Tensor:
        img = F.resize(img, self.resize_size, self.interpolation, antialias=self.antialias)
        img = F.center_crop(img, self.crop_size)
        x = img if isinstance(img, Tensor) else F.pil_to_tensor(img)
        return F.normalize(F.convert_image_dtype(x), self.mean, self.std)


@dataclass(eq=False)
class Weights:
    url: str
    transforms: Callable[..., ImageClassification]
    meta: dict[str, Any]


class WeightsEnum(Enum):
    @classmethod
    def verify(cls, obj: Any) -> Any:
        """Return the member that `obj` is or names, or None for None."""
        if obj is None or isinstance(obj, cls):
            return obj
        if (
            isinstance(obj, str)
            and (name := obj.removeprefix(f"{cls.__name__}.")) in cls.__members__
        ):
            return cls[name]
        raise ArgumentError(f"{cls.__name__} has {', '.join(cls.__members__)}, but not {obj!r}.")

    def get_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return hub.load_state_dict_from_url(self.url, *args, **kwargs)

    @property
    def url(self) -> str:
        return str(self.value.url)

    @property
    def transforms(self) -> Any:
        return self.value.transforms

    @property
    def meta(self) -> Any:
        return self.value.meta

    def __repr__(self) -> str:
        return str(self)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return getattr, (type(self), self.name)


def _weights(row: dict[str, str], categories: list[str]) -> Weights:
    sizes = [int(row["crop"])], [int(row["resize"])], F.InterpolationMode(row["interpolation"])
    transforms = partial(ImageClassification, *sizes, **_STATISTICS.get(row["model"], {}))  # type: ignore[arg-type]
    metrics = {"ImageNet-1K": {name: float(row[name]) for name in ("acc@1", "acc@5")}}
    meta = {"categories": categories, "num_params": int(row["num_params"]), "_metrics": metrics}
    return Weights(SITE + row["file"], transforms, meta)


def _enums() -> dict[str, type[WeightsEnum]]:
    table, categories = (
        files(__package__).joinpath(name).read_text("utf-8").splitlines()
        for name in ("weights.csv", "imagenet.txt")
    )
    members: dict[tuple[str, str], dict[str, Weights]] = {}
    defaults = {}
    for row in csv.DictReader(table):
        key = row["model"], f"{row['enum']}_Weights"
        members.setdefault(key, {})[row["version"]] = weights = _weights(row, categories)
        if int(row["default"]):
            defaults[key] = {"DEFAULT": weights}
    make: Any = WeightsEnum
    return {
        key[0]: make(key[1], own | defaults[key], module=__package__)
        for key, own in members.items()
    }


BY_MODEL = _enums()
BY_NAME = {enum.__name__: enum for enum in BY_MODEL.values()}


def enum_named(name: str) -> type[WeightsEnum]:
    """This is the `__getattr__` of each family's module, where torchvision has its enums too."""
    if name not in BY_NAME:
        raise AttributeError(f"nnframe.vision.models has no {name!r}.")
    return BY_NAME[name]
