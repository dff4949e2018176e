"""Schedules made of others."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

from nnframe.errors import ArgumentError
from nnframe.optim.lr_scheduler.plateau import ReduceLROnPlateau
from nnframe.optim.lr_scheduler.scheduler import LRScheduler
from nnframe.optim.optimizer import Optimizer


class _Combined(LRScheduler):
    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None) -> None:
        name, self._schedulers = type(self).__name__, list(schedulers)
        valid = bool(schedulers) and all(isinstance(x, LRScheduler) for x in schedulers)
        self._expect(valid, "schedulers", schedulers, "a list of one or more schedulers")
        self._attach(optimizer or schedulers[0].optimizer)
        for i, scheduler in enumerate(schedulers):
            if isinstance(scheduler, ReduceLROnPlateau):
                raise ArgumentError(f"{name}: ReduceLROnPlateau needs a metric. Step it by itself.")
            if scheduler.optimizer is not self.optimizer:
                raise ArgumentError(f"{name}: scheduler {i} belongs to another optimizer.")
        self.last_epoch = 0

    def _check_state(self, state: dict[str, Any]) -> None:
        super()._check_state(state)
        if len(saved := state.get("_schedulers", ())) != len(self._schedulers):
            raise ArgumentError(
                f"load_state_dict: the saved schedule has {len(saved)} parts, "
                f"but this {type(self).__name__} {len(self._schedulers)}."
            )
        for scheduler, part in zip(self._schedulers, saved):
            scheduler._check_state(part)

    def _rewind(self) -> None:
        for scheduler in self._schedulers:
            scheduler._rewind()

    def _reset(self) -> None:
        self.last_epoch = 0
        for scheduler in self._schedulers:
            scheduler._reset()

    def _jump(self, epoch: Any) -> None:
        """Go back to step 0, as when its turn comes in a SequentialLR. `epoch` is not read."""
        self._reset()
        self._start()

    def _start(self) -> None:
        self._set_rates(group["initial_lr"] for group in self.optimizer.param_groups)
        self._begin()

    def _replay(self, steps: int) -> None:
        """Take every part to where the whole has it after some steps, which no formula gives."""
        with self._building() as found:
            self._jump(0)
            for _ in range(steps):
                before = self._rates()
                self.step()
            self._set_rates(self._caught_up(found, before, self._rates()))


class ChainedScheduler(_Combined):
    """Steps all of its schedulers, so that their factors multiply."""

    def __init__(
        self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None
    ) -> None:
        super().__init__(schedulers, optimizer)
        steps, *others = {scheduler.last_epoch for scheduler in schedulers}
        origin = self.optimizer._rate_origin
        if steps > 0 and not others and origin and origin.is_built:  # with one `last_epoch`
            self._replay(steps)

    def _begin(self) -> None:
        for scheduler in self._schedulers:
            scheduler._begin()
        self._last_lr = self._rates()

    def step(self) -> None:  # type: ignore[override]
        self.last_epoch += 1
        for scheduler in self._schedulers:
            scheduler.step()
        self._last_lr = self._rates()


class SequentialLR(_Combined):
    """Hands over to the next of its schedulers at each milestone, which starts from its step 0."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        super().__init__(schedulers, optimizer)
        count = len(schedulers) - 1
        fits = len(milestones) == count and sorted(milestones) == list(milestones)
        self._expect(fits, "milestones", milestones, f"{count} step(s) in rising order")
        self._milestones = list(milestones)
        if last_epoch >= 0:
            self._replay(last_epoch + 1)
            return
        with self._building():
            self._rewind()  # each scheduler has set its own first rates
            self._start()

    def _begin(self) -> None:
        self._schedulers[bisect_right(self._milestones, 0)]._begin()
        self._last_lr = self._rates()

    def step(self) -> None:  # type: ignore[override]
        self.last_epoch += 1
        scheduler = self._schedulers[bisect_right(self._milestones, self.last_epoch)]
        if self.last_epoch in self._milestones:
            scheduler._jump(0)
        else:
            scheduler.step()
        self._last_lr = self._rates()
