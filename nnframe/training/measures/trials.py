"""Numerical trials of a loss or a step's measure whose ops leave its formula in doubt.

The step is run on a few items as one batch and as two. The pooled parts must give the value of the
whole, either by the tracked formula or as a plain sum. So must each doubted term of a loss.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from nnframe.core.device import CPU
from nnframe.core.modes import thread, using
from nnframe.errors import ArgumentError
from nnframe.nn.modes import in_mode
from nnframe.nn.modules.module import Module
from nnframe.training import joining
from nnframe.training.bookmark import bookmark
from nnframe.training.checkpoint.file import checksum
from nnframe.training.checkpoint.rng_state import RngState
from nnframe.training.layout import HOW_TO_TELL, Layout
from nnframe.training.measures.running_sums import RunningSums, values_of
from nnframe.training.measures.terms import Tree, loop_name, owner_of
from nnframe.training.ranks import Ranks
from nnframe.training.steps import BatchRunner, Doubted, StepOutput, add_batch, device_of

MAX_TRIALS = 12  # of one measure
MAX_RUNS = 1000  # of the step in one pass, for measures that stay open
DECISIVE = 4  # the trials that one counts for, unless both readings fit it, as they do zeros
READINGS = ("formula", "sum")
LOOP = "loop"  # the reading of a formula that grows with the batch: a mean of the batches' values
# By the number of samples, the standard errors that noise passes once in 10,000 (Student's t).
QUANTILES = {2: 0, 8: 7.9, 32: 4.5}  # two serve only where there is no noise
TRAINS = "a step that updates the weights is only tried if fit has validation data"
FAILS = "it cannot be tried in eval mode on batches that are joined or halved"
UNCLEAR = "in eval mode it is too noisy, or too near 0, for trials to tell"

Sample = tuple[float, float, float]  # a measure on the whole, and on the parts by each reading
Samples = dict[str, list[Sample]]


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
            f"and neither the shapes nor the model tell that. {HOW_TO_TELL} If a list holds them, "
            "use a DataLoader with a batch_size."
        )


def _fitting(samples: list[Sample], tolerance: float) -> set[str]:
    """Return the readings whose values differ from the whole's only by rounding and noise."""
    wholes, *readings = np.array(samples).T
    fitting = set()
    for reading, values in zip(READINGS, readings):
        with np.errstate(all="ignore"):
            gaps = values - wholes
            noise = QUANTILES[len(gaps)] * gaps.std(ddof=1) / math.sqrt(len(gaps))
            if abs(gaps.mean()) < noise or agree(values.mean(), wholes.mean(), tolerance):
                fitting.add(reading)
    return fitting


def _magnified(samples: list[Sample]) -> list[Sample]:
    """Scale up a small measure, such as a learning rate, which could pass for a rounding error."""
    size = min(1, max(abs(x) for sample in samples for x in sample)) or 1
    return [(whole / size, x / size, total / size) for whole, x, total in samples]


def _is_additive(samples: list[Sample], tolerance: float) -> bool:
    """Return whether the formula gives the parts' plain sum, and not only because that is 0."""
    return all(
        agree(x, total, tolerance) and not agree(0, total, tolerance) for _, x, total in samples
    )


class Trials:
    """Finds out which doubted measures are plain sums, and raises for those that fit no reading.

    A loss and its parts need fit none, as they are defined on each batch. A measure that needs a
    trial raises if none settles it.
    """

    trials: Counter[str]
    readings: dict[str, list[str]]  # those that are still possible
    agreed: list[str]  # the revisions that all ranks know of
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
        self.additive: dict[str, list[Tree]] = defaultdict(list)  # formulas that are plain sums
        self.failure: Exception | None = None  # of the step, in the latest trial
        self.begin(Layout(self.model))

    def begin(self, layout: Layout, would_train: bool = False) -> None:
        """Begin a pass. `would_train` says that the step may update the weights in any mode."""
        self.layout, self.would_train = layout, would_train
        self.previous: list[Any] = []
        self.runs = 0
        self.untried: list[str] = []  # the measures that wait for a second batch
        self.needed: dict[str, Doubted] = {}  # those whose formulas cannot stand without a trial

    @property
    def revisions(self) -> set[str]:
        """The measures and terms that this rank has found to be plain sums, and the loops."""
        return {name for name, readings in self.readings.items() if readings in (["sum"], [LOOP])}

    def agree(self) -> list[str]:
        """Return the revisions that any rank has made."""
        self.agreed = sorted(set().union(*self.ranks.gathered(self.revisions, "trials")))
        return self.agreed

    def _is_settled(self, name: str, doubted: Doubted | None) -> bool:
        """Return whether one reading has fallen, or the two are the same for this formula."""
        is_additive = doubted is not None and doubted.formula in self.additive[name]
        return is_additive or len(self.readings.get(name, READINGS)) < len(READINGS)

    def _is_open(self, name: str) -> bool:
        return name in self.needed and not self._is_settled(name, self.needed[name])

    def _needs_trial(self, doubted: Doubted, batch: Any) -> bool:
        if doubted.needs_trial or not doubted.needs_items_first:
            return doubted.needs_trial
        return any(1 in dims for dims in self.layout.of_batches([batch]))

    def add(self, doubted: Mapping[str, Doubted], batch: Any) -> None:
        """Try the step on this batch and an earlier one. A single batch needs no pooling."""
        names = []
        for name, each in doubted.items():
            if self.would_train and self.layout.has_lists and not isinstance(each.formula, str):
                self.readings[loop_name(name)] = [LOOP]  # as no trial can tell
            is_needed = not self._is_settled(name, each) and self._needs_trial(each, batch)
            is_wanted = self.trials[name] < MAX_TRIALS and self.runner.may_repeat
            if (is_needed or is_wanted) and 0 < abs(float(each.value)) < math.inf:
                names.append(name)
                self.needed |= {name: each} if is_needed else {}
        if not names:
            return
        self.untried += [name for name in names if name not in self.untried]
        if self.previous or self.ranks.world > 1:
            self._settle([*self.previous, batch])
        self.previous = [batch]

    def finish(self, batches: int) -> None:
        """End a pass of so many batches, and raise for a measure that is still open."""
        if batches > 1 and self.untried:
            self._settle(self.previous)
        if batches > 1 or self.ranks.world > 1:
            for name in filter(self._is_open, self.needed):
                raise self._refusal(name, UNCLEAR)
        self.previous = []

    def _refusal(self, name: str, cause: str) -> ArgumentError:
        return ArgumentError(
            f"Trainer: the ops do not tell how {name!r} adds up over the batches, and {cause}. "
            "Return a tensor that is one .mean() or .sum() over the items; or make the number a "
            "tensor, and add .mean() for its mean over the batches or .sum() for their total."
            + ("" if self.needed[name].needs_trial else f" {HOW_TO_TELL}")
        )

    def _settle(self, batches: list[Any]) -> None:
        """Try the waiting measures. Batches that cannot be joined may still be doubled."""
        names, self.untried = self.untried, []
        shown = set() if self.would_train else self._try(names, batches)
        if (rest := [*filter(self._is_open, names)]) and not self.would_train:
            shown |= self._try(rest, [batches[-1]] * 2)
        for name in filter(self._is_open, names):
            if name not in shown:
                raise self._refusal(name, TRAINS if self.would_train else FAILS) from self.failure
            if self.runs > MAX_RUNS:
                raise self._refusal(name, UNCLEAR)

    def try_loss(self, batches: Sequence[Any]) -> None:
        """Try the loss before an update that weights several batches' gradients by it.

        A loss that is 0 shows nothing, and is tried again before the next update.
        """
        if not self.has_tried_loss:
            is_done = any(
                "loss" not in self._try(["loss"], [batch, batch])
                or self._is_settled("loss", None)
                or self.additive["loss"]
                for batch in batches
            )
            self.has_tried_loss = any(self.ranks.gathered(is_done, "trial of the loss"))
            self.agree()

    def check_weights(self) -> None:
        """Raise if the latest update has weighted the gradients of a sum as those of a mean."""
        news = self.revisions.difference(self.agreed, [loop_name("loss")])
        if "loss" in map(owner_of, news) and "loss" not in self.agreed:
            raise ArgumentError(
                "Trainer: the loss or one of its terms has turned out to be a sum over the items, "
                "but the last update has averaged its gradients. Add .sum() to it, which declares "
                "it a total."
            )

    def _try(self, names: list[str], batches: list[Any]) -> set[str]:
        """Narrow down the measures' readings, and return those of which the trial has told."""
        undo, outcome = bookmark(self.modules.values(), self.criterion), None
        layouts: list[dict[str, set[str]]] = []  # what each one that the step takes has shown
        taped = using(grad=thread.grad and self.runner.may_repeat)  # or else as in validation
        self.failure = None
        try:
            with in_mode(self.model, training=False), taped:
                for regroup in self._regroupings(batches):
                    try:
                        if pair := regroup():
                            outcome, found = self._compare(names, batches[-1], *pair)
                            layouts.append(found)
                    except Exception as error:  # the step may need its batches as they come
                        self.failure = error
        finally:
            undo()
        for name in dict.fromkeys(chain(names, *layouts)):
            is_part = outcome is not None and name in outcome.per_batch
            is_loss = is_part or name != owner_of(name)
            shown = [found.get(name) for found in layouts]
            _check_alike(owner_of(name), shown, is_loss)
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
        return {name for found in layouts for name in found}

    def _regroupings(self, batches: list[Any]) -> Iterator[Callable[[], Any]]:
        """For each possible layout, yield what makes a batch and the smaller ones that it has."""
        if lists := self.layout.lists(batches[0]):
            parts = [batches[0], batches[-1]]
            yield lambda: (lists.joined(parts), parts)
        if self.failure or not self.layout.has_lists:
            for dims in self.layout.of_batches(batches):
                yield partial(joining.for_a_step, batches, dims)

    def _run(self, *batches: Any) -> tuple[StepOutput, RunningSums]:
        device, running = device_of(self.model), RunningSums()
        self.runs += len(batches)
        for batch in batches:
            outcome = self.runner.run(self.model, self.step, batch, device)
            add_batch(running, outcome, device)
        return outcome, running

    def _samples(self, whole: Any, parts: Sequence[Any]) -> Iterator[Samples]:
        """Yield all samples so far, at each count of `QUANTILES`.

        The whole and the parts take turns to go first, as a step may have a state that drifts.
        """
        samples: Samples = defaultdict(list)
        for count in range(2, max(QUANTILES) + 1, 2):
            before = self._run(whole)[1]
            pooled = [self._run(*parts)[1] for _ in range(2)]
            for running, in_parts in zip((before, self._run(whole)[1]), pooled):
                values, state = values_of(running.state_dict()), in_parts.state_dict()
                kept = {name for name, _ in running.formulas() & in_parts.formulas()}
                changed = (name for name in values.keys() - kept if name == owner_of(name))
                self.readings |= {loop_name(name): [LOOP] for name in changed}
                loops = self.revisions.intersection(map(loop_name, values))
                by_formula, sums = values_of(state, loops), values_of(state, values)
                for name in values.keys() & sums.keys():
                    samples[name].append((values[name], by_formula[name], sums[name]))
            if count in QUANTILES:
                yield samples

    def _compare(
        self, names: list[str], batch: Any, whole: Any, parts: Sequence[Any]
    ) -> tuple[StepOutput, dict[str, set[str]]]:
        """Return the readings by which the parts give the whole, for each of the measures.

        A noisy one is sampled until a reading falls, if it needs a trial or is far off its formula.
        The `batch` runs first, as a divisor could equal the whole's size by chance.
        """
        randomness, is_cpu = checksum(RngState().state_dict()), device_of(self.model) is CPU
        tolerance = 3e-2 if self.runner.precision else 1e-4 if is_cpu else 3e-3
        outcome = self._run(batch)[0]
        found: dict[str, set[str]] = {}
        if not outcome.doubted and not any(map(self._is_open, names)):
            return outcome, found
        names = [*dict.fromkeys(names + [x for x in outcome.doubted if owner_of(x) in names])]
        for samples in self._samples(whole, parts):
            is_random, noisy = randomness != checksum(RngState().state_dict()), []
            for name in (name for name in names if len(samples[name]) in QUANTILES):
                own, doubted = samples[name], self.needed.get(name) or outcome.doubted.get(name)
                is_needed = name in self.needed or bool(doubted and doubted.needs_trial)
                is_noisy = is_random or not all(map(agree, own[0], own[1], [tolerance] * 3))
                if len(own) > 2 or not is_noisy:
                    strictly = _fitting(_magnified(own), tolerance) if is_needed else None
                    found[name] = strictly or _fitting(own, tolerance)
                    if doubted and found[name] and _is_additive(_magnified(own), tolerance):
                        self.additive[name].append(doubted.formula)
                    is_wanted = len(found[name]) == len(READINGS)
                else:
                    is_wanted = is_needed or not all(agree(x, total, 0.3) for total, x, _ in own)
                if is_noisy and is_wanted and not self._is_settled(name, doubted):
                    noisy.append(name)
            if not (names := noisy):
                break
        return outcome, found

    def state_dict(self) -> dict[str, Any]:
        state = {"trials": dict(self.trials), "readings": dict(self.readings)}
        return state | {"agreed": self.agreed, "has_tried_loss": self.has_tried_loss}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.trials, self.readings = Counter(state["trials"]), dict(state["readings"])
        self.agreed, self.has_tried_loss = list(state["agreed"]), state["has_tried_loss"]
