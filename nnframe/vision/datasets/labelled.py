"""What all data sets of labelled images share."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from nnframe._utils.atomic_files import PathLike
from nnframe.utils.data.dataset import Dataset
from nnframe.vision.transforms.fixed import TransformFunction


class LabelledImages(Dataset[tuple[Any, Any]]):
    classes: Sequence[str]

    def __init__(
        self,
        root: PathLike,
        transform: TransformFunction | None,
        target_transform: TransformFunction | None,
    ):
        self.root = os.path.expanduser(root)
        self.transform, self.target_transform = transform, target_transform

    def _item(self, image: Any, target: int) -> tuple[Any, Any]:
        return (
            image if self.transform is None else self.transform(image),
            target if self.target_transform is None else self.target_transform(target),
        )

    def __repr__(self) -> str:
        sizes = f"{len(self)} images in {len(self.classes)} classes"  # type: ignore[arg-type]
        return f"{type(self).__name__}({self.root!r}: {sizes}, transform={self.transform})"
