"""Measures of a batch, and their means over many."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

from nnframe.core import dtypes
from nnframe.core.device import Device
from nnframe.core.mode import using
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DTypeError, ShapeError
from nnframe.ops.copy import assign
from nnframe.ops.creation import full

Metric = Callable[[Any, Any], Any]  # (output, target) -> the mean over the batch
Metrics = Mapping[str, Metric] | Iterable[Metric | str] | Metric | str

IGNORED = -100  # the label that the losses leave out by default
# One output for yes or no is a probability under these losses, and otherwise a logit.
_ON_PROBABILITIES = "BCELoss binary_cross_entropy MSELoss mse_loss L1Loss l1_loss".split()


class Ratio(NamedTuple):
    """A mean whose weight is not the batch's size."""

    total: Tensor
    weight: Tensor | int


def _right_answers(output: Tensor, target: Tensor, threshold: float, ignore_index: int) -> Ratio:
    if output.numel() == target.numel() and (output.ndim == 1 or output.shape[1] == 1):
        is_right = (output.flatten() > threshold) == (target.flatten() > 0.5)
        return Ratio(is_right.sum(), len(is_right))
    labels = target.argmax(1) if target.shape == output.shape else target
    sizes = tuple(output.shape)
    dims = {d for d in (1, len(sizes) - 1) if sizes[:d] + sizes[d + 1 :] == labels.shape}
    if len(dims) != 1:
        raise ShapeError(
            f"accuracy: the output {sizes} and the target {tuple(target.shape)} do not tell which "
            "dim has the classes. Pass a metric of your own."
        )
    counted = labels != ignore_index
    return Ratio(((output.argmax(dims.pop()) == labels) & counted).sum(), counted.sum())


def accuracy(
    output: Tensor, target: Tensor, threshold: float = 0, ignore_index: int = IGNORED
) -> Tensor:
    """The share of right answers. The classes lie along dim 1 or the last, whichever fits.

    A single output means yes above `threshold`: 0 for a logit, 0.5 for a probability.
    """
    right, count = _right_answers(output, target, threshold, ignore_index)
    return right / count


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
    if taken := named.keys() & {"loss", "lr"}:
        raise ArgumentError(f"Trainer: a metric cannot be called {min(taken)!r}, as that is taken.")
    for name, metric in named.items():
        if metric in ("accuracy", accuracy):
            threshold = 0.5 if _name(loss) in _ON_PROBABILITIES else 0
            ignored = getattr(loss, "ignore_index", IGNORED)
            named[name] = partial(_right_answers, threshold=threshold, ignore_index=ignored)
        elif not callable(metric):
            raise ArgumentError(
                'Trainer: a metric is "accuracy" or a function of (output, target); '
                f"{metric!r} is neither."
            )
    return named


def _number(name: str, value: Any) -> Any:
    if isinstance(value, Tensor) and value.numel() == 1:
        return value.detach().reshape(()).double()
    if isinstance(value, Real) or getattr(value, "shape", None) == ():
        return value
    rule = f"Trainer: {name!r} must be one number, the mean over the batch"
    if hasattr(value, "shape"):
        raise ShapeError(f"{rule}, but has the shape {tuple(value.shape)}.")
    raise DTypeError(f"{rule}, but is {value!r:.60}.")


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
        """A size of 0 adds nothing."""
        for name, value in values.items():
            if isinstance(value, Ratio):
                amount, count = (x * min(size, 1) for x in value)
            else:
                amount, count = _number(name, value) * size, size
            total, weight = self._sum(name, device)
            assign(total, total + amount)
            assign(weight, weight + count)

    def means(self) -> dict[str, float]:
        return {name: total / weight for name, (total, weight) in self.state_dict().items()}

    def state_dict(self) -> dict[str, list[float]]:
        return {name: pair for name, x in self.sums.items() if (pair := x.tolist())[1]}

    def load_state_dict(self, state: Mapping[str, list[float]]) -> None:
        """It writes in place, as compiled steps hold the tensors."""
        for name in {**self.sums, **state}:
            held = self.sums.setdefault(name, full((2,), 0, dtype=dtypes.float64))
            held[0], held[1] = state.get(name, (0, 0))
