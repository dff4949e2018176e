"""Measures of a batch, and their means over many."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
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


# One output for yes or no is a probability under these losses, and otherwise a logit.
_ON_PROBABILITIES = "BCELoss binary_cross_entropy MSELoss mse_loss L1Loss l1_loss".split()


def accuracy(output: Tensor, target: Tensor, threshold: float = 0) -> Tensor:
    """The share of right answers. The classes lie along dim 1 or the last, whichever fits.

    A single output means yes above `threshold`: 0 for a logit, 0.5 for a probability.
    """
    if output.numel() == target.numel() and (output.ndim == 1 or output.shape[1] == 1):
        return ((output.flatten() > threshold) == (target.flatten() > 0.5)).float().mean()
    labels = target.argmax(1) if target.shape == output.shape else target
    sizes = tuple(output.shape)
    dims = {d for d in (1, len(sizes) - 1) if sizes[:d] + sizes[d + 1 :] == labels.shape}
    if len(dims) != 1:
        raise ShapeError(
            f"accuracy: the output {sizes} and the target {tuple(target.shape)} do not tell which "
            "dim has the classes. Pass a metric of your own."
        )
    return (output.argmax(dims.pop()) == labels).float().mean()


def _name(function: object) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def by_name(metrics: Metrics, loss: Metric) -> dict[str, Metric]:
    if isinstance(metrics, Mapping):
        named: dict[str, Any] = dict(metrics)
    else:
        listed = [metrics] if isinstance(metrics, str) or callable(metrics) else list(metrics)
        named = {x if isinstance(x, str) else _name(x): x for x in listed}
        if len(named) < len(listed):
            raise ArgumentError("Trainer: two metrics have one name. Pass them in a dict.")
    for name, metric in named.items():
        if metric in ("accuracy", accuracy):
            named[name] = partial(accuracy, threshold=0.5 * (_name(loss) in _ON_PROBABILITIES))
        elif name == "loss" or not callable(metric):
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
