"""What happens to one batch. All of it is tensor code, so it compiles."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from itertools import chain
from typing import Any, NamedTuple

from nnframe._utils.pytree import tree_leaves
from nnframe.amp.casting import autocast
from nnframe.amp.scaler import GradScaler
from nnframe.core.device import CPU, Device
from nnframe.core.dtypes import DType
from nnframe.core.modes import is_tracing, using
from nnframe.core.tensor import Tensor
from nnframe.distributed.buckets import weighted_by
from nnframe.errors import DTypeError
from nnframe.nn.modules.module import Module
from nnframe.nn.utils.clip import clip_grad_norm_
from nnframe.optim.optimizer import Optimizer
from nnframe.training import batches
from nnframe.training.accumulation import Accumulation, NeedsTotals
from nnframe.training.ledger import Divisors, Ledger
from nnframe.training.metrics import (
    CHECKED_BATCHES,
    Metric,
    accuracy,
    accuracy_under,
    check_pools,
    followed,
    measure_of,
)
from nnframe.training.tally import Tally
from nnframe.training.terms import Formula, Measure

Step = Callable[[Module, Any], Any]  # gives the loss, or a dict of it and other measures


class Outcome(NamedTuple):
    loss: Any
    measures: dict[str, Measure]
    items: int


class Turn(NamedTuple):
    """A batch's place in an update that has several, on this rank or on others."""

    is_first: bool
    is_last: bool
    counts: bool  # or else it is borrowed by a rank whose share is empty
    has_totals: bool  # whether all the update's batches have been counted already


def device_of(model: Module) -> Device:
    return next((x.device for x in chain(model.parameters(), model.buffers())), CPU)


def supervised(loss: Metric, metrics: Mapping[str, Metric]) -> Step:
    """Return the usual step: the loss and the metrics of the model's output and the target."""
    checked, divisors = Counter[str](), defaultdict[str, Divisors](dict)

    def step(model: Module, batch: Any) -> Outcome:
        inputs, target = batches.split(batch)
        output = batches.call(model, inputs)
        value, measure, of_loss = followed("loss", loss, output, target, divisors["loss"])
        measures = {"loss": measure}
        with using(grad=False):
            for name, metric in metrics.items():
                if metric is accuracy:
                    measures[name] = accuracy_under(of_loss, measure, output, target)
                    continue
                whole, measures[name], ledger = followed(
                    name, metric, output, target, divisors[name]
                )
                is_fixed = is_tracing() and not isinstance(whole, Tensor)
                if ledger.is_doubtful and not is_fixed and checked[name] < CHECKED_BATCHES:
                    check_pools(name, metric, output, target, float(whole), divisors[name])
                    checked[name] += 1
        return Outcome(value, measures, of_loss.items)

    return step


class Steps:
    """The methods take the user's objects as arguments, so that a trace watches them."""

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
        self.training, self.evaluation, self.accumulation = Tally(), Tally(), Accumulation()

    def _run(
        self, model: Module, step: Step, batch: Any, device: Device, turn: Turn | None = None
    ) -> Outcome:
        with autocast(device.type, self.precision, enabled=self.precision is not None):
            outcome: Outcome = (
                step(model, batch)
                if self.is_supervised
                else self._run_users(model, step, batch, device, turn)
            )
        _check_loss(outcome.loss)
        return outcome if turn is None or turn.counts else outcome._replace(items=0)

    def _run_users(
        self, model: Module, step: Step, batch: Any, device: Device, turn: Turn | None
    ) -> Outcome:
        ledger = Ledger(tree_leaves(batch, Tensor), batches.items(batch), self._divisors)

        def weight() -> Tensor:
            items = ledger.items if turn and turn.counts else 0
            return self.accumulation.rank_weight(ledger.latest, items, device)

        with ledger, weighted_by(weight if turn and self.optimizer is None else None):
            result = step(model, batch)
        values = result if isinstance(result, Mapping) else {"loss": result}
        _check_loss(values.get("loss"))
        measures = {name: measure_of(name, x, ledger) for name, x in values.items()}
        return Outcome(values["loss"], measures, ledger.items)

    def count(self, model: Module, step: Step, batch: Any, device: Device, turn: Turn) -> None:
        """Add a batch to its update's totals, without a backward pass."""
        _, measures, items = self._run(model, step, batch, device, turn)
        self.accumulation.add(measures["loss"], items, device)

    def train(
        self, model: Module, step: Step, batch: Any, device: Device, turn: Turn | None
    ) -> None:
        """Train on one of an update's batches, or without a `turn` on its only one."""
        optimizer = self.optimizer
        if optimizer and (turn is None or turn.is_first):
            optimizer.zero_grad()
        outcome = self._run(model, step, batch, device, turn)
        loss = self._part(outcome, device, turn) if optimizer and turn else outcome.loss
        _add(self.training, outcome, device)
        if optimizer is None:
            return
        self.scaler.scale(loss).backward()
        if turn is None or turn.is_last:
            if self.clip is not None:
                self.scaler.unscale_(optimizer)
                clip_grad_norm_(optimizer._parameters(), self.clip)
            self.scaler.step(optimizer)
            self.scaler.update()

    def _part(self, outcome: Outcome, device: Device, turn: Turn) -> Tensor:
        """Return what gives this batch its part of the update's gradient."""
        assert self.optimizer is not None
        loss, items = outcome.measures["loss"], outcome.items
        if turn.has_totals:
            return self.accumulation.part(loss, items, device)
        if turn.is_first:
            self.accumulation.begin(loss, device)
        if isinstance(loss, Formula):
            if not (turn.is_first and turn.is_last):
                raise NeedsTotals
            self.accumulation.add(loss, items, device)
            return self.accumulation.part(loss, items, device)
        parameters = [] if turn.is_first else self.optimizer._parameters()
        earlier = [p.grad for p in parameters if p.grad is not None]
        return self.accumulation.add_and_rescale(loss, items, device, earlier)

    def evaluate(self, model: Module, step: Step, batch: Any, device: Device) -> None:
        _add(self.evaluation, self._run(model, step, batch, device), device)

    def predict(self, model: Module, inputs: Any, device: Device) -> Any:
        with autocast(device.type, self.precision, enabled=self.precision is not None):
            return batches.call(model, inputs)


def _add(tally: Tally, outcome: Outcome, device: Device) -> None:
    for name, measure in outcome.measures.items():
        tally.add(name, measure, outcome.items, device)


def _check_loss(loss: object) -> None:
    if not isinstance(loss, Tensor):
        raise DTypeError(
            "Trainer: the loss must be a Tensor, which a step returns by itself or in a dict "
            f'under "loss", but it is {loss!r:.60}.'
        )
