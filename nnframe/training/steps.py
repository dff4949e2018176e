"""The training, evaluation and prediction steps. They are all tensor code, so they compile."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from typing import Any, NamedTuple

from nnframe._utils.pytree import tree_leaves, tree_map_only
from nnframe.amp.casting import autocast
from nnframe.amp.scaler import GradScaler
from nnframe.core.device import CPU, Device
from nnframe.core.dtypes import DType
from nnframe.core.modes import thread, using
from nnframe.core.tensor import Tensor
from nnframe.distributed.buckets import weighted_by
from nnframe.errors import DTypeError
from nnframe.nn.modules.module import Module
from nnframe.nn.utils.clip import clip_grad_norm_
from nnframe.optim.optimizer import Optimizer
from nnframe.training import batches
from nnframe.training.accumulation import Accumulation, NeedsTotals
from nnframe.training.measures.divisors import Divisors
from nnframe.training.measures.metrics import (
    Metric,
    accuracy,
    accuracy_under,
    call_tracked,
    measure_of,
)
from nnframe.training.measures.reductions import Doubt, ReductionTracker
from nnframe.training.measures.running_sums import RunningSums
from nnframe.training.measures.terms import Formula, Measure, Term, Tree, revised, term_name

StepFunction = Callable[[Module, Any], Any]  # gives the loss, or a dict of it and other measures


class Doubted(NamedTuple):
    """A value whose measure rests on a guess."""

    value: Any
    formula: Tree
    needs_trial: bool  # or else its formula may stand where no trial can be made
    needs_items_first: bool  # for that, as its divisor may count the steps along dim 0


class StepOutput(NamedTuple):
    """The loss of one batch, its measures by name, and its number of items."""

    loss: Any
    measures: dict[str, Measure]
    items: int
    doubted: dict[str, Doubted]
    per_batch: tuple[str, ...] = ("loss",)  # the loss and its parts, which may couple the items
    outputs: Any = None  # for a user's metrics: the output and the target, and the metrics' values


class Report(NamedTuple):
    """What a step passes on to the checks that run outside the compiled program."""

    doubted: dict[str, Doubted]
    outputs: Any


class MicroBatch(NamedTuple):
    """A batch's role in an update that has several, on this rank or on others."""

    is_first: bool
    is_last: bool
    counts: bool  # or else it is borrowed by a rank whose share is empty
    has_totals: bool  # whether all the update's batches have been counted already
    revisions: tuple[str, ...]  # that trials have made to the formulas


def device_of(model: Module) -> Device:
    return next((x.device for x in chain(model.parameters(), model.buffers())), CPU)


def is_library_loss(loss: object) -> bool:
    """Return whether the tracker knows this loss's formula for certain."""
    return str(getattr(loss, "__module__", None)).startswith("nnframe.")


def may_count_steps(measure: Measure, batch: Any) -> bool:
    """Return whether a mean's divisor could as well count the steps of a sequence as the items."""
    counts = [x.count for x in measure.terms if x.kind == "mean"]
    if not (numbers := [n for n in counts if isinstance(n, int | float) and n > 1]):
        return False
    first = next((x for x in tree_leaves(batch, Tensor) if x.ndim), None)
    cells = first.shape[:2].numel() if first is not None else 0
    return bool(cells) and batches.has_two_leading_dims(batch) and any(n % cells for n in numbers)


def _doubted(
    value: Any, measure: Measure, tracker: ReductionTracker, batch: Any, is_loss: bool
) -> Doubted | None:
    """A loss is defined on each batch, so it may couple the items."""
    doubt, counts_steps = tracker.doubt(value), may_count_steps(measure, batch)
    if not (doubt or counts_steps):
        return None
    return Doubted(
        value.detach() if isinstance(value, Tensor) else value,
        measure.tree,
        doubt >= (Doubt.GUESSED if is_loss else Doubt.COUPLED),
        counts_steps and tracker.has_undivided_sum,
    )


def _with_terms(outcome: StepOutput, tracker: ReductionTracker) -> StepOutput:
    """Add each mean in the loss and its parts that may be a sum, as a measure of its own."""
    for name in filter(outcome.doubted.__contains__, outcome.per_batch):
        measure = outcome.measures[name]
        for i, term in enumerate(measure.terms if isinstance(measure, Formula) else ()):
            if term.kind == "mean" and tracker.doubt(term.value):
                outcome.measures[key := term_name(name, measure.tree, i)] = term
                outcome.doubted[key] = Doubted(term.detached().value, term.tree, False, False)
    return outcome


def supervised(loss: Metric, metrics: Mapping[str, Metric], runner: BatchRunner) -> StepFunction:
    """Return the usual step: the loss and the metrics of the model's output and the target."""
    divisors, is_ours = defaultdict[str, Divisors](dict), is_library_loss(loss)

    def step(model: Module, batch: Any) -> StepOutput:
        inputs, target = batches.split(batch)
        output, listed = batches.call(model, inputs), runner.listed(batch)
        value, measure, of_loss = call_tracked(
            "loss", loss, output, target, divisors["loss"], listed
        )
        measures, values = {"loss": measure}, {}
        with using(grad=False):
            for name, metric in metrics.items():
                if metric is accuracy:
                    measures[name] = accuracy_under(of_loss, measure, output, target)
                else:
                    values[name], measures[name], _ = call_tracked(
                        name, metric, output, target, divisors[name], listed
                    )
            outputs = (
                tree_map_only(Tensor, Tensor.detach, ((output, target), values)) if values else None
            )
        found = None if is_ours else _doubted(value, measure, of_loss, batch, True)
        doubted = {"loss": found} if found else {}
        outcome = StepOutput(value, measures, of_loss.items, doubted, outputs=outputs)
        return _with_terms(outcome, of_loss)

    return step


class BatchRunner:
    """The steps, with their running sums."""

    def __init__(
        self,
        optimizer: Optimizer | None,
        scaler: GradScaler,
        clip: float | None,
        precision: DType | None,
        is_supervised: bool,
    ) -> None:
        self.optimizer, self.scaler, self.clip, self.precision = optimizer, scaler, clip, precision
        self.is_supervised, self._divisors = is_supervised, Divisors()
        self.training, self.evaluation = RunningSums(), RunningSums()
        self.accumulation = Accumulation()
        self.listed: Callable[[Any], int] = lambda batch: 0  # `Layout.listed` of the pass under way

    @property
    def may_repeat(self) -> bool:
        """Whether the step leaves the update to the Trainer, and so can be run again."""
        return self.optimizer is not None or not thread.grad

    def _casting(self, device: Device) -> AbstractContextManager[object]:
        if self.precision is None and thread.autocast is None:
            return nullcontext()
        return autocast(device.type, self.precision, enabled=self.precision is not None)

    def run(
        self,
        model: Module,
        step: StepFunction,
        batch: Any,
        device: Device,
        micro: MicroBatch | None = None,
    ) -> StepOutput:
        with self._casting(device):
            outcome: StepOutput = (
                step(model, batch)
                if self.is_supervised
                else self._run_users(model, step, batch, device, micro)
            )
        _check_loss(outcome.loss)
        return outcome if micro is None or micro.counts else outcome._replace(items=0)

    def _run_users(
        self,
        model: Module,
        step: StepFunction,
        batch: Any,
        device: Device,
        micro: MicroBatch | None,
    ) -> StepOutput:
        size = self.listed(batch) or batches.items(batch)
        tracker = ReductionTracker(tree_leaves(batch, Tensor), size, self._divisors)

        def weight() -> Tensor:
            items = tracker.items if micro and micro.counts else 0
            loss = Term("sum", 0) if micro and "loss" in micro.revisions else tracker.latest
            return self.accumulation.rank_weight(loss, items, device)

        with tracker, weighted_by(weight if micro and self.optimizer is None else None):
            result = step(model, batch)
        values = result if isinstance(result, Mapping) else {"loss": result}
        _check_loss(values.get("loss"))
        measures = {name: measure_of(name, x, tracker) for name, x in values.items()}
        parts = tuple(name for name, x in values.items() if tracker.is_part(x, values["loss"]))
        doubted = {
            name: found
            for name, x in values.items()
            if (found := _doubted(x, measures[name], tracker, batch, name in parts))
        }
        return _with_terms(StepOutput(values["loss"], measures, size, doubted, parts), tracker)

    def count(
        self, model: Module, step: StepFunction, batch: Any, device: Device, micro: MicroBatch
    ) -> None:
        """Add a batch to its update's totals, without a backward pass."""
        outcome = self.run(model, step, batch, device, micro)
        self.accumulation.add(_revised_loss(outcome, micro), outcome.items, device)

    def train(
        self,
        model: Module,
        step: StepFunction,
        batch: Any,
        device: Device,
        micro: MicroBatch | None,
    ) -> Report | None:
        """Train on one of an update's batches, or without a `micro` on its only one."""
        optimizer = self.optimizer
        if optimizer and (micro is None or micro.is_first):
            optimizer.zero_grad()
        outcome = self.run(model, step, batch, device, micro)
        loss = self._part(outcome, device, micro) if optimizer and micro else outcome.loss
        report = add_batch(self.training, outcome, device)
        if optimizer is None:
            return report
        self.scaler.scale(loss).backward()
        if micro is None or micro.is_last:
            if self.clip is not None:
                self.scaler.unscale_(optimizer)
                clip_grad_norm_(optimizer._parameters(), self.clip)
            self.scaler.step(optimizer)
            self.scaler.update()
        return report

    def _part(self, outcome: StepOutput, device: Device, micro: MicroBatch) -> Tensor:
        """Return what gives this batch its part of the update's gradient."""
        assert self.optimizer is not None
        loss, items = _revised_loss(outcome, micro), outcome.items
        if micro.has_totals:
            return self.accumulation.part(loss, items, device)
        if micro.is_first:
            self.accumulation.begin(loss, device)
        if isinstance(loss, Formula) or loss.kind == "max":
            if not (micro.is_first and micro.is_last):
                raise NeedsTotals
            self.accumulation.add(loss, items, device)
            return self.accumulation.part(loss, items, device)
        parameters = [] if micro.is_first else self.optimizer._parameters()
        earlier = [p.grad for p in parameters if p.grad is not None]
        return self.accumulation.add_and_rescale(loss, items, device, earlier)

    def evaluate(
        self, model: Module, step: StepFunction, batch: Any, device: Device
    ) -> Report | None:
        return add_batch(self.evaluation, self.run(model, step, batch, device), device)

    def predict(self, model: Module, inputs: Any, device: Device) -> Any:
        with self._casting(device):
            return batches.call(model, inputs)


def _revised_loss(outcome: StepOutput, micro: MicroBatch) -> Measure:
    return revised("loss", outcome.measures["loss"], outcome.loss, outcome.items, micro.revisions)


def add_batch(running: RunningSums, outcome: StepOutput, device: Device) -> Report | None:
    """Add a batch's measures to the sums, and return a report if there is anything to check."""
    for name, measure in outcome.measures.items():
        doubted = outcome.doubted.get(name)
        running.add(name, measure, outcome.items, device, doubted.value if doubted else None)
    if outcome.items and (outcome.doubted or outcome.outputs):
        return Report(outcome.doubted, outcome.outputs)
    return None


def _check_loss(loss: object) -> None:
    if not isinstance(loss, Tensor):
        raise DTypeError(
            "Trainer: the loss must be a Tensor, which a step returns by itself or in a dict "
            f'under "loss", but it is {loss!r:.60}.'
        )
