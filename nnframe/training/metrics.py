"""Measures of a batch, and their means over many."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from nnframe.core import dtypes
from nnframe.core.device import Device
from nnframe.core.mode import using
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.ops.copy import assign
from nnframe.ops.creation import full

Metric = Callable[[Any, Any], Any]  # (output, target) -> the mean over the batch
Metrics = Mapping[str, Metric] | Iterable[Metric | str] | Metric | str


def accuracy(output: Tensor, target: Tensor) -> Tensor:
    """The share of right answers, from logits: for classes along dim 1, or one for yes or no."""
    if output.numel() == target.numel() and (output.ndim == 1 or output.shape[1] == 1):
        return ((output.flatten() > 0) == (target.flatten() > 0.5)).float().mean()
    labels = target.argmax(1) if target.shape == output.shape else target
    if (answers := output.argmax(1)).shape != labels.shape:
        raise ShapeError(
            f"accuracy: the output {tuple(output.shape)} needs its classes along dim 1, and a "
            f"target of shape {tuple(answers.shape)}, not {tuple(target.shape)}."
        )
    return (answers == labels).float().mean()


def by_name(metrics: Metrics) -> dict[str, Metric]:
    if isinstance(metrics, Mapping):
        named = dict(metrics)
    else:
        listed = [metrics] if isinstance(metrics, str) or callable(metrics) else list(metrics)
        functions = [accuracy if x == "accuracy" else x for x in listed]
        named = {getattr(x, "__name__", type(x).__name__): x for x in functions}
        if len(named) < len(listed):
            raise ArgumentError("Trainer: two metrics have one name. Pass them in a dict.")
    for name, metric in named.items():
        if name == "loss" or not callable(metric):
            raise ArgumentError(
                'Trainer: a metric is "accuracy" or a function of (output, target) that is not '
                f'called "loss"; {metric!r} is neither.'
            )
    return named


class Tally:
    """Sums weighted by batch size. They stay on the device, so adding waits for nothing."""

    def __init__(self) -> None:
        self.sums: dict[str, Tensor] = {}  # each has the weighted sum, and the weight

    def _sum(self, name: str, device: Device) -> Tensor:
        if name not in self.sums:
            with using(recorder=None):
                self.sums[name] = full((2,), 0, dtype=dtypes.float64)
        if self.sums[name].device is not device:
            with using(recorder=None):
                self.sums[name] = self.sums[name].to(device)
        return self.sums[name]

    def add(self, values: Mapping[str, Any], size: int, device: Device) -> None:
        for name, value in values.items():
            if isinstance(value, Tensor):
                if value.numel() != 1:
                    raise ShapeError(
                        f"Trainer: {name!r} must be one number, the mean over the batch, "
                        f"but has the shape {tuple(value.shape)}."
                    )
                value = value.detach().reshape(()).double()
            total, weight = self._sum(name, device)
            assign(total, total + value * size)
            assign(weight, weight + size)

    def means(self) -> dict[str, float]:
        return {name: total / weight for name, (total, weight) in self.state_dict().items()}

    def state_dict(self) -> dict[str, list[float]]:
        return {name: pair for name, x in self.sums.items() if (pair := x.tolist())[1]}

    def load_state_dict(self, state: Mapping[str, list[float]]) -> None:
        """It writes in place, as compiled steps hold the tensors."""
        for name in {**self.sums, **state}:
            held = self.sums.setdefault(name, full((2,), 0, dtype=dtypes.float64))
            held[0], held[1] = state.get(name, (0, 0))
