"""Numerical trials of a loss or a step's measure whose ops leave its formula in doubt.

The step is run on a few items as one batch and as two. The pooled parts must give the value of the
whole, either by the tracked formula or as a plain sum.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from nnframe.core.device import CPU
from nnframe.errors import ArgumentError
from nnframe.nn.modes import in_mode
from nnframe.nn.modules.module import Module
from nnframe.training import joining
from nnframe.training.bookmark import bookmark
from nnframe.training.checkpoint.file import checksum
from nnframe.training.checkpoint.rng_state import RngState
from nnframe.training.layout import HOW_TO_TELL, Layout
from nnframe.training.measures.running_sums import RunningSums
from nnframe.training.ranks import Ranks
from nnframe.training.steps import BatchRunner, StepOutput, add_batch, device_of

MAX_TRIALS = 12  # of one measure
DECISIVE = 4  # the trials that one counts for, unless both readings fit it, as they do zeros
READINGS = ("formula", "sum")


def agree(value: float, whole: float, tolerance: float) -> bool:
    """Return whether two values differ only by rounding. A whole that is NaN shows nothing."""
    if math.isnan(value) or math.isnan(whole):
        return math.isnan(whole)
    return math.isclose(value, whole, rel_tol=tolerance, abs_tol=tolerance / 100)


def _check_alike(name: str, shown: list[set[str] | None], is_loss: bool) -> None:
    """Raise if no one reading serves all possible layouts. Without a verdict the formula holds."""
    used = [{"formula"} if fits is None or (is_loss and not fits) else fits for fits in shown]
    if any(used) and not set.intersection(*used):
        raise ArgumentError(
            f"Trainer: how {name!r} adds up over the batches depends on which dim has the items, "
            f"and neither the shapes nor the model tell that. {HOW_TO_TELL}"
        )


class Trials:
    """Finds out which doubted measures are plain sums, and raises for those that fit no reading.

    A loss and its parts are never refused, as they are defined on each batch.
    """

    trials: Counter[str]
    readings: dict[str, list[str]]  # those that are still possible
    agreed: list[str]  # the sums that all ranks know of
    has_tried_loss: bool

    def __init__(
        self,
        runner: BatchRunner,
        step: Any,
        criterion: object,
        modules: Mapping[str, Module],
        ranks: Ranks,
    ) -> None:
        self.runner, self.step, self.criterion = runner, step, criterion
        self.model, self.modules, self.ranks = modules["model"], modules, ranks
        self.load_state_dict({"trials": {}, "readings": {}, "agreed": [], "has_tried_loss": False})
        self.begin(Layout(self.model))

    def begin(self, layout: Layout) -> None:
        self.layout = layout
        self.previous: list[Any] = []

    @property
    def summed(self) -> set[str]:
        """The measures that this rank has found to be plain sums."""
        return {name for name, readings in self.readings.items() if readings == ["sum"]}

    def agree(self) -> list[str]:
        """Return the measures that any rank has found to be plain sums."""
        self.agreed = sorted(set().union(*self.ranks.gathered(self.summed, "trials")))
        return self.agreed

    def add(self, doubted: Collection[str], batch: Any) -> None:
        """Try the step on this batch and the one before. A single batch needs no pooling."""
        names = [name for name in doubted if self.trials[name] < MAX_TRIALS]
        if names and (self.previous or self.ranks.world > 1):
            self._try(names, [*self.previous, batch])
        self.previous = [batch] if names else []

    def try_loss(self, batch: Any) -> None:
        """Try the loss before the first update that weights several batches' gradients by it."""
        if not self.has_tried_loss:
            self.has_tried_loss = True
            self._try(["loss"], [batch, batch])
            self.agree()

    def _try(self, names: list[str], batches: list[Any]) -> None:
        undo, outcome = bookmark(self.modules.values(), self.criterion), None
        layouts: list[dict[str, set[str]]] = []  # what each one that the step takes has shown
        try:
            with in_mode(self.model, training=False):
                for dims in self.layout.of_batches(batches):
                    for whole, parts in joining.regroupings(batches, dims)[-1:]:
                        with suppress(Exception):  # the step may need its batches as they come
                            outcome, found = self._compare(whole, parts)
                            layouts.append(found)
        finally:
            undo()
        for name in names:
            is_loss = outcome is not None and name in outcome.per_batch
            shown = [found.get(name) for found in layouts]
            _check_alike(name, shown, is_loss)
            fitting = [fits for fits in shown if fits is not None]
            before = self.readings.get(name, READINGS)
            readings = [x for x in before if all(x in fits for fits in fitting)]
            if not readings and not is_loss:
                raise ArgumentError(
                    f"Trainer: the step's {name!r} on two batches does not follow from its value "
                    "on each, so batches cannot tell its value on all the data. Return a tensor "
                    "made of sums, means and maxima; or add .mean() to a tensor of one number for "
                    "its mean over the batches; or pass it as a metric of the output and target."
                )
            self.readings[name] = readings
            if fitting and len(readings) == len(READINGS):
                self.trials[name] += 1
            else:
                self.trials[name] += MAX_TRIALS if is_loss and "sum" not in readings else DECISIVE

    def _compare(self, whole: Any, parts: Sequence[Any]) -> tuple[StepOutput, dict[str, set[str]]]:
        """Return the readings by which the parts give the whole, for each repeatable measure."""
        device, randomness = device_of(self.model), checksum(RngState().state_dict())

        def run(*batches: Any) -> tuple[StepOutput, RunningSums]:
            running = RunningSums()
            for batch in batches:
                outcome = self.runner.run(self.model, self.step, batch, device)
                add_batch(running, outcome, device)
            return outcome, running

        outcome, running = run(whole)
        if not outcome.doubted:
            return outcome, {}
        values, again, pooled = running.means(), run(whole)[1].means(), run(*parts)[1]
        by_formula, sums = pooled.means(), pooled.means(values)
        # A step that draws random numbers still shows whether its value grows with the batch.
        is_random = randomness != checksum(RngState().state_dict())
        tolerance = 3e-2 if self.runner.precision else 1e-4 if device is CPU else 3e-3
        found: dict[str, set[str]] = {}
        for name, value in values.items():
            noise = abs(value - again[name])
            if is_random or noise > 0:
                is_clear = noise < 0.02 * abs(value) and not agree(by_formula[name], value, 0.3)
                if is_clear and agree(sums[name], value, 0.05):
                    found[name] = {"sum"}
            else:
                pairs = zip(READINGS, (by_formula[name], sums[name]))
                found[name] = {reading for reading, x in pairs if agree(x, value, tolerance)}
        return outcome, found

    def state_dict(self) -> dict[str, Any]:
        state = {"trials": dict(self.trials), "readings": dict(self.readings)}
        return state | {"agreed": self.agreed, "has_tried_loss": self.has_tried_loss}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.trials, self.readings = Counter(state["trials"]), dict(state["readings"])
        self.agreed, self.has_tried_loss = list(state["agreed"]), state["has_tried_loss"]
