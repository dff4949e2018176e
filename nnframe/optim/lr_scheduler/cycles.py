"""Schedules that rise and fall."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any

from nnframe.errors import ArgumentError
from nnframe.optim.lr_scheduler.factors import half_cosine
from nnframe.optim.lr_scheduler.scheduler import LRScheduler
from nnframe.optim.optimizer import Optimizer

PerGroup = float | Sequence[float]


def between(start: float, end: float, share: float) -> float:
    return start * (1 - share) + end * share


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and int(value) > 0


class CosineAnnealingWarmRestarts(LRScheduler):
    """Cosine falls to `eta_min`: one of `T_0` steps, and each further one `T_mult` times as long.

    `step(epoch)` takes fractions, such as `epoch + batch / batches`.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        for name, value in (("T_0", T_0), ("T_mult", T_mult)):
            self._expect(_is_count(value), name, value, "a positive integer")
        self._expect(isinstance(eta_min, Real), "eta_min", eta_min, "a number")
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        self.T_i = T_0  # the length of the current fall
        self.T_cur: float = last_epoch  # the place in it
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        height = half_cosine(self.T_cur / self.T_i)
        return [between(self.eta_min, base, height) for base in self.base_lrs]

    def step(self, epoch: Any = None) -> None:
        if epoch is None:
            self._settle(self.T_cur + 1, self.T_i)
        super().step(epoch)

    def _rewind(self) -> None:
        super()._rewind()
        self.T_cur -= 1

    def _reset(self) -> None:
        super()._reset()
        self.T_cur, self.T_i = -1, self.T_0

    def _jump(self, epoch: Any) -> None:
        self._expect(0 <= epoch < math.inf, "epoch", epoch, "0 or more")
        self._settle(epoch, self.T_0)
        super()._jump(math.floor(epoch))

    def _settle(self, place: float, length: int) -> None:
        """Find the fall that holds a place, counted from the start of one of this length."""
        while self.T_mult > 1 and place >= length:
            place, length = place - length, length * self.T_mult
        self.T_cur, self.T_i = place % length, length


class _WithMomentum(LRScheduler):
    """The momentum, or Adam's first beta, is low while the rate is high."""

    def _cycle_momentum(self, wanted: bool, base: PerGroup, top: PerGroup, fresh: bool) -> None:
        self.cycle_momentum = wanted
        if not wanted:
            return
        if not self.optimizer.defaults.keys() & {"momentum", "betas"}:
            raise ArgumentError(
                f"{type(self).__name__}: {type(self.optimizer).__name__} has no momentum to "
                "cycle. Pass cycle_momentum=False."
            )
        bases = self._for_each_group("base_momentum", base)
        tops = self._for_each_group("max_momentum", top)
        for group, low, high in zip(self.optimizer.param_groups, bases, tops):
            if fresh or "max_momentum" not in group:
                group.update(base_momentum=float(low), max_momentum=float(high))

    def _resume(self, saved: list[dict[str, Any]]) -> None:
        if self.last_epoch >= 0:
            self.get_lr()  # sets the momentum, which a state of PyTorch's lacks
        super()._resume(saved)

    def _set_momentum(self, height: float) -> None:
        for group in self.optimizer.param_groups if self.cycle_momentum else ():
            momentum = between(group["max_momentum"], group["base_momentum"], height)
            if "betas" in group:
                group["betas"] = (momentum, *group["betas"][1:])
            else:
                group["momentum"] = momentum


class CyclicLR(_WithMomentum):
    """Triangles between `base_lr` and `max_lr`, which `mode` or `scale_fn` may shrink."""

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: PerGroup,
        max_lr: PerGroup,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.8,
        max_momentum: PerGroup = 0.9,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        modes = ("triangular", "triangular2", "exp_range")
        self._expect(mode in modes or scale_fn is not None, "mode", mode, f"one of {modes}")
        self._expect(step_size_up > 0, "step_size_up", step_size_up, "positive")
        self.total_size = step_size_up + (
            step_size_up if step_size_down is None else step_size_down
        )
        self.step_ratio = step_size_up / self.total_size
        self.mode, self.gamma = mode, gamma
        self._scale_fn_custom, self.scale_mode = scale_fn, scale_mode
        self.max_lrs = [float(x) for x in self._for_each_group("max_lr", max_lr)]
        bases = [float(x) for x in self._for_each_group("base_lr", base_lr)]
        self._cycle_momentum(cycle_momentum, base_momentum, max_momentum, last_epoch == -1)
        for group, base in zip(optimizer.param_groups, bases):
            group.setdefault("initial_lr", base)  # a warm-up before it keeps its own
        super().__init__(optimizer, last_epoch)
        self.base_lrs = bases

    def _amplitude(self, cycle: int) -> float:
        if self._scale_fn_custom is not None:
            return self._scale_fn_custom(cycle if self.scale_mode == "cycle" else self.last_epoch)
        if self.mode == "exp_range":
            return self._exp_range_scale_fn(self.gamma, self.last_epoch)
        halves = self.mode == "triangular2"
        return (self._triangular2_scale_fn if halves else self._triangular_scale_fn)(cycle)

    # PyTorch's pickles name these three.

    @staticmethod
    def _triangular_scale_fn(cycle: int) -> float:
        return 1

    @staticmethod
    def _triangular2_scale_fn(cycle: int) -> float:
        return 0.5 ** (cycle - 1)

    @staticmethod
    def _exp_range_scale_fn(gamma: float, step: int) -> float:
        return gamma**step

    def get_lr(self) -> list[float]:
        done, place = divmod(self.last_epoch, self.total_size)
        share, peak = place / self.total_size, self.step_ratio
        height = share / peak if share <= peak else (1 - share) / (1 - peak)
        height *= self._amplitude(int(done) + 1)
        self._set_momentum(height)
        return [between(*ends, height) for ends in zip(self.base_lrs, self.max_lrs)]


class OneCycleLR(_WithMomentum):
    """One rise to `max_lr` and a fall far below the start (Smith and Topin, 2017).

    Step it after each batch.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: PerGroup,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.85,
        max_momentum: PerGroup = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        counts = (epochs, steps_per_epoch) if total_steps is None else (total_steps,)
        name = "total_steps, or else epochs and steps_per_epoch,"
        self._expect(all(map(_is_count, counts)), name, counts, "positive integers")
        total = math.prod(int(count or 0) for count in counts)
        is_share = not isinstance(pct_start, Integral) and 0 <= pct_start <= 1
        self._expect(is_share, "pct_start", pct_start, "a float in [0, 1]")
        known = anneal_strategy in ("cos", "linear")
        self._expect(known, "anneal_strategy", anneal_strategy, '"cos" or "linear"')
        self.total_steps, self._anneal_func_type = total, anneal_strategy
        peak = pct_start * total - 1
        self._corners = [  # the step, the rate there, and how far the momentum has fallen
            (0.0, "initial_lr", 0),
            (peak, "max_lr", 1),
            *[(2 * peak, "initial_lr", 0)] * bool(three_phase),
            (total - 1, "min_lr", 0),
        ]
        tops = [float(x) for x in self._for_each_group("max_lr", max_lr)]
        self._cycle_momentum(cycle_momentum, base_momentum, max_momentum, last_epoch == -1)
        for group, top in zip(optimizer.param_groups, tops if last_epoch == -1 else ()):
            first = top / div_factor
            group.update(initial_lr=first, max_lr=top, min_lr=first / final_div_factor)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if (step := self.last_epoch) > self.total_steps:
            raise ArgumentError(
                f"OneCycleLR: this is step {step} of a cycle of {self.total_steps}. "
                "Pass the number of batches in the whole run as total_steps."
            )
        phase = next((i for i, x in enumerate(self._corners[1:-1]) if step <= x[0]), -2)
        (start, source, low), (end, target, high) = self._corners[phase], self._corners[phase + 1]
        share = (step - start) / (end - start) if end != start else 1
        if self._anneal_func_type == "cos":
            share = 1 - half_cosine(share)
        self._set_momentum(between(low, high, share))
        return [between(g[source], g[target], share) for g in self.optimizer.param_groups]
