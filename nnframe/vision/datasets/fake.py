"""Random images, for trying a program out without data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnframe.errors import OutOfRangeError
from nnframe.vision.datasets.labelled import LabelledImages
from nnframe.vision.transforms.conversion import to_pil_image
from nnframe.vision.transforms.fixed import TransformFunction


class FakeData(LabelledImages):
    """Each item depends only on its index plus `random_offset`. `image_size` is (C, H, W)."""

    def __init__(
        self,
        size: int = 1000,
        image_size: Sequence[int] = (3, 224, 224),
        num_classes: int = 10,
        transform: TransformFunction | None = None,
        target_transform: TransformFunction | None = None,
        random_offset: int = 0,
    ) -> None:
        super().__init__("", transform, target_transform)
        self.size, self.image_size, self.random_offset = size, image_size, random_offset
        self.num_classes, self.classes = num_classes, [*map(str, range(num_classes))]

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        if not -self.size <= index < self.size:
            raise OutOfRangeError(f"FakeData: index {index} is out of range for size {self.size}.")
        random = np.random.default_rng(int(index) % self.size + self.random_offset)
        pixels = random.integers(
            256, size=(*self.image_size[1:], self.image_size[0]), dtype="uint8"
        )
        return self._item(to_pil_image(pixels), int(random.integers(self.num_classes)))

    def __len__(self) -> int:
        return self.size
