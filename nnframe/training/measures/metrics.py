"""Accuracy, the names of metrics, and the calls that give a loss or a metric its measure."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from numbers import Integral, Real
from typing import Any

from nnframe._utils.pytree import tree_leaves
from nnframe.compiler.recorded import Recorded
from nnframe.core.device import CPU
from nnframe.core.modes import are_reads_costly
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DTypeError, ShapeError
from nnframe.ops.elementwise.binary import where
from nnframe.training import batches
from nnframe.training.measures.divisors import Divisors
from nnframe.training.measures.reductions import ReductionTracker
from nnframe.training.measures.terms import Measure, Term

Metric = Callable[[Any, Any], Any]  # (output, target) -> one number
Metrics = Mapping[str, Metric] | Iterable[Metric | str] | Metric | str

IGNORED = -100  # the label that the losses leave out by default
NO_CLASSES = (
    "accuracy: the targets are not classes that fit the output, or all are ignored. They must be "
    "labels, rows that add up to 1, or 0 and 1 for yes or no. Pass a metric of your own."
)
_ON_LOGITS = ("sigmoid", "logit", "softplus", "soft_margin")  # parts of ops' names
_ON_PROBABILITIES = {"binary_cross_entropy", "log", "sub", "huber"}


def _count_right(is_right: Tensor, counted: Tensor, is_valid: Tensor | None = None) -> list[Tensor]:
    """Count right and all answers. Bad targets raise if no sync is needed, or give NaN."""
    right = is_right & counted
    if is_valid is not None:
        is_valid = is_valid | ~counted
        if right.device is CPU and not are_reads_costly() and not is_valid.all():
            raise ArgumentError(NO_CLASSES)
        right = where(is_valid, right.float(), math.nan)
    return [right.sum(), counted.sum()]


def _counted(labels: Tensor, ignored: Iterable[int]) -> Tensor:
    labels = labels if labels.element_size() > 1 else labels.long()  # which can hold -100
    return reduce(Tensor.logical_and, [labels != label for label in ignored])


@Recorded
def _of_labels(scores: Tensor, labels: Tensor, ignored: frozenset[int]) -> list[Tensor]:
    return _count_right(scores.argmax(1) == labels, _counted(labels, ignored))


def _accuracy(
    output: Tensor, target: Tensor, threshold: float | None, ignored: set[int]
) -> list[Tensor]:
    """With a threshold, each element of an output in the target's shape is a yes or no."""
    if not isinstance(output, Tensor) or not isinstance(target, Tensor):
        raise DTypeError("accuracy: the output and the target must be tensors. Pass your own.")
    if threshold is not None and output.squeeze().shape == target.squeeze().shape:
        output, target = output.flatten(), target.flatten().float()
        is_valid = (target >= 0) & (target <= 1) | (target == -1) & (threshold == 0)
        return _count_right(
            (output > threshold) == (target > 0.5), _counted(target, ignored), is_valid
        )
    if target.shape == output.shape and output.ndim == 2:
        total = target.float().sum(1)
        is_valid = ((total - 1).abs() < 0.01) & (target >= 0).all(1)
        return _count_right(output.argmax(1) == target.argmax(1), total == total, is_valid)
    sizes = tuple(output.shape)
    dims = {d for d in (1, len(sizes) - 1) if sizes[:d] + sizes[d + 1 :] == target.shape}
    if len(dims) != 1 or sizes[min(dims) :][:1] <= (1,):
        raise ShapeError(
            f"accuracy: the output {sizes} and the target {tuple(target.shape)} do not tell which "
            "dim has the classes. Pass a metric of your own."
        )
    is_valid = (target >= 0) & (target.float() < sizes[dim := dims.pop()])
    return _count_right(output.argmax(dim) == target, _counted(target, ignored), is_valid)


def _is_single(output: Any, target: Any) -> bool:
    return (
        isinstance(output, Tensor)
        and isinstance(target, Tensor)
        and output.numel() == target.numel()
        and (output.ndim < 2 or 1 in (output.shape[1], output.shape[-1]))
    )


def accuracy(
    output: Tensor, target: Tensor, threshold: float | None = None, ignore_index: int = IGNORED
) -> Tensor:
    """The share of right answers. The classes lie along dim 1 or the last, whichever fits.

    With `threshold`, each output means yes above it: 0 for a logit, 0.5 for a probability. A single
    output is a logit by default.
    """
    if threshold is None and _is_single(output, target):
        threshold = 0
    right, count = _accuracy(output, target, threshold, {ignore_index})
    return right.div(count)


def accuracy_under(loss: ReductionTracker, measure: Measure, output: Any, target: Any) -> Term:
    """Return the accuracy of the output, read as the loss has read it."""
    is_masked = isinstance(measure, Term) and measure.kind == "mean"
    is_masked &= isinstance(n := measure.terms[0].count, Tensor) or n != loss.items
    targets = {x._storage for x in tree_leaves(target, Tensor)}
    ignored = {label for x, label in loss.exclusions if is_masked and x._storage in targets}
    ignored |= {x.ignore_index for x in loss.classifications} or {IGNORED}
    if len(loss.classifications) == 1:
        scores, labels, _ = loss.classifications[0]
        right, count = _of_labels(scores, labels, frozenset(ignored))
        return Term("mean", None, count, right)
    threshold: float | None = None
    if any(part in name for name in loss.ops for part in _ON_LOGITS):
        threshold = 0
    elif "binary_cross_entropy" in loss.ops:
        threshold = 0.5
    elif _is_single(output, target):
        if not loss.ops & _ON_PROBABILITIES or loss.ops & {"relu", "clamp_min", "maximum"}:
            raise ArgumentError(
                "accuracy: the loss does not tell whether the output is a logit or a probability. "
                "Pass metrics={'accuracy': functools.partial(accuracy, threshold=0)}, or 0.5."
            )
        threshold = 0.5
    right, count = _accuracy(output, target, threshold, ignored)
    return Term("mean", None, count, right)


def _name(function: object) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def by_name(metrics: Metrics) -> dict[str, Metric]:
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
        if metric == "accuracy":
            named[name] = accuracy
        elif not callable(metric):
            raise ArgumentError(
                'Trainer: a metric is "accuracy" or a function of (output, target); '
                f"{metric!r} is neither."
            )
    return named


def measure_of(name: str, value: Any, tracker: ReductionTracker) -> Measure:
    if isinstance(value, Tensor) and value.numel() == 1:
        return tracker.measure(value)
    if isinstance(value, Real) or getattr(value, "shape", None) == ():
        return tracker.measure(int(value) if isinstance(value, Integral) else float(value))
    rule = f"Trainer: {name!r} must be one number, such as the mean over the batch"
    if hasattr(value, "shape"):
        raise ShapeError(f"{rule}, but has the shape {tuple(value.shape)}.")
    raise DTypeError(f"{rule}, but is {value!r:.60}.")


def call_tracked(
    name: str, metric: Metric, output: Any, target: Any, divisors: Divisors, listed: int = 0
) -> tuple[Any, Measure, ReductionTracker]:
    """Call a loss or a metric, and return its value, that value's measure, and the tracker.

    `listed` is the number of items, where the batch holds them in lists.
    """
    items = batches.items((output, target)) if isinstance(target, Tensor) or not listed else listed
    with ReductionTracker(tree_leaves((output, target), Tensor), items, divisors) as tracker:
        value = metric(output, target)
    return value, measure_of(name, value, tracker), tracker
