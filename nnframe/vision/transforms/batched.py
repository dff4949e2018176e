"""Random transforms of a whole batch on its device, with a draw for each image. They compile."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from nnframe.core.tensor import Tensor
from nnframe.errors import ShapeError
from nnframe.ops.creation import arange
from nnframe.ops.elementwise.binary import where
from nnframe.ops.sampling.factories import rand, randint
from nnframe.vision.transforms import augment, fixed
from nnframe.vision.transforms.conversion import unit_range
from nnframe.vision.transforms.geometry import pair


def _checked(transform: object, batch: Any) -> Tensor:
    if not isinstance(batch, Tensor) or batch.ndim != 4:
        name, found = type(transform).__name__, getattr(batch, "shape", type(batch).__name__)
        raise ShapeError(
            f"{name}: expected a batch (N, C, H, W), not {found}. "
            f"For one image, use {name.removeprefix('Batch')}."
        )
    return batch


class _SomeImages(augment.WithProbability):
    def forward(self, img: Tensor) -> Tensor:
        chosen = rand(len(_checked(self, img)), 1, 1, 1, device=img.device) < self.p
        return where(chosen, self._change(img), img)


class BatchRandomHorizontalFlip(_SomeImages, augment.RandomHorizontalFlip):
    """Mirrors each image with the probability `p`."""


class BatchRandomVerticalFlip(_SomeImages, augment.RandomVerticalFlip):
    """Turns each image upside down with the probability `p`."""


class BatchRandomCrop(augment.RandomCrop):
    def forward(self, batch: Tensor) -> Tensor:
        x = self._padded(_checked(self, batch))
        (count, channels, *room), size = x.shape, pair("BatchRandomCrop", self.size)
        rows, columns = (
            randint(have - want + 1, (count, 1), device=x.device) + arange(want, device=x.device)
            for have, want in zip(room, size)
        )
        places = (rows[:, None, :, None] * room[1] + columns[:, None, None, :]).flatten(2)
        crops: Tensor = x.flatten(2).gather(2, places.expand(-1, channels, -1))
        return crops.view(count, channels, *size)


_FOR_BATCHES: dict[type, Any] = {
    augment.RandomCrop: BatchRandomCrop,
    augment.RandomHorizontalFlip: BatchRandomHorizontalFlip,
    augment.RandomVerticalFlip: BatchRandomVerticalFlip,
}
_CONVERSIONS = fixed.ToTensor, fixed.PILToTensor
_TENSORS_ONLY = fixed.Normalize, fixed.ConvertImageDtype


def _steps(transform: Any) -> Iterator[Any]:
    """Yield the steps in order, and None for one with hooks, which expect single images."""
    if any(getattr(transform, name, None) for name in ("_forward_hooks", "_forward_pre_hooks")):
        yield None
    elif type(transform) is fixed.Compose:
        for part in transform.transforms:
            yield from _steps(part)
    else:
        yield transform


def for_batches(transform: Any) -> fixed.Compose | None:
    """Return the equivalent of a PIL `transform` for a batch of bytes, if one is known."""
    steps: list[fixed.TransformFunction] = []
    converted = False
    for step in _steps(transform):
        kind = type(step)
        if kind in _FOR_BATCHES:
            steps.append(_FOR_BATCHES[kind](*(getattr(step, name) for name in step.__match_args__)))
        elif kind in (fixed.Pad, fixed.CenterCrop) or (converted and kind in _TENSORS_ONLY):
            steps.append(step)
        elif kind in _CONVERSIONS and not converted:
            steps += [unit_range] * (kind is fixed.ToTensor)
            converted = True
        else:
            return None
    return fixed.Compose(steps) if converted else None
