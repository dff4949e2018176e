"""Schedules that multiply the rate by a factor which depends on the step."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from nnframe.optim.lr_scheduler.scheduler import LRScheduler
from nnframe.optim.optimizer import Optimizer

Factor = Callable[[int], float]


def half_cosine(progress: float) -> float:
    """Return a cosine that falls from 1 at the start to 0 at the end."""
    return (1 + math.cos(math.pi * progress)) / 2


def _progress(epoch: int, total: float) -> float:
    """Return the share of `total` that is done. As in PyTorch, only whole steps are taken."""
    return (epoch if epoch <= total else math.floor(total)) / (total or 1)


class _Curve(LRScheduler, ABC):
    """A step scales the current rate by the change in `_factor`, so that schedules can stack."""

    eta_min = 0.0  # only the part of the rate above it is scaled

    @abstractmethod
    def _factor(self, epoch: int) -> float: ...

    def get_lr(self) -> list[float]:
        now = self._factor(self.last_epoch)
        before = self._factor(self.last_epoch - 1) if self.last_epoch else 1
        if self._is_initial and self.last_epoch > 0:
            last, due = (self._scaled(self.base_lrs, factor) for factor in (before, now))
            return self._caught_up(self._rates(), last, due)
        if now == before:
            return self._rates()
        if before == 0:
            pairs = zip(self._rates(), self.base_lrs)
            return [rate + (base - self.eta_min) * now for rate, base in pairs]
        return self._scaled(self._rates(), now / before)

    def _get_closed_form_lr(self) -> list[float]:
        return self._scaled(self.base_lrs, self._factor(self.last_epoch))

    def _scaled(self, rates: list[float], factor: float) -> list[float]:
        return [self.eta_min + (rate - self.eta_min) * factor for rate in rates]


class _Geometric(_Curve):
    """The factor is a power of `gamma`. Steps go by its exponent, as the power may underflow."""

    gamma: float

    @abstractmethod
    def _exponent(self, epoch: int) -> int: ...

    def _factor(self, epoch: int) -> float:
        return math.pow(self.gamma, self._exponent(epoch))

    def get_lr(self) -> list[float]:
        if self._is_initial or not self.last_epoch:
            return super().get_lr()
        times = self._exponent(self.last_epoch) - self._exponent(self.last_epoch - 1)
        return self._scaled(self._rates(), self.gamma**times)


class StepLR(_Geometric):
    """Multiplies the rate by `gamma` every `step_size` steps."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        is_whole = step_size > 0 and step_size % 1 == 0
        self._expect(is_whole, "step_size", step_size, "positive and whole")
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _exponent(self, epoch: int) -> int:
        return epoch // self.step_size


class MultiStepLR(_Geometric):
    """Multiplies the rate by `gamma` at each of the milestones."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        for at in self.milestones:  # PyTorch passes over any other without a word
            self._expect(at >= 0 and at % 1 == 0, "a milestone", at, "whole and 0 or more")
        super().__init__(optimizer, last_epoch)

    def _exponent(self, epoch: int) -> int:
        return sum(times for at, times in self.milestones.items() if at <= epoch)


class ExponentialLR(_Geometric):
    """Multiplies the rate by `gamma` at each step."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _exponent(self, epoch: int) -> int:
        return epoch


class ConstantLR(_Curve):
    """Holds the rate at `factor` times its value for the first `total_iters` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        factor: float = 1 / 3,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._expect(0 <= factor <= 1, "factor", factor, "in [0, 1]")
        is_whole = total_iters >= 0 and (total_iters % 1 == 0 or total_iters == math.inf)
        self._expect(is_whole, "total_iters", total_iters, "whole and 0 or more")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.factor if epoch < self.total_iters else 1


class LinearLR(_Curve):
    """A straight line from one factor to another over `total_iters` steps; the usual warm-up."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._expect(0 < start_factor <= 1, "start_factor", start_factor, "in (0, 1]")
        self._expect(0 <= end_factor <= 1, "end_factor", end_factor, "in [0, 1]")
        self._expect(total_iters >= 0, "total_iters", total_iters, "0 or more")
        self.start_factor, self.end_factor = start_factor, end_factor
        self.total_iters = total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        progress = _progress(epoch, self.total_iters)
        return self.start_factor + (self.end_factor - self.start_factor) * progress


class PolynomialLR(_Curve):
    """Falls to 0 over `total_iters` steps, as a power of the share that is left."""

    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self._expect(total_iters >= 0, "total_iters", total_iters, "0 or more")
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return math.pow(1 - _progress(epoch, self.total_iters), self.power)


class CosineAnnealingLR(_Curve):
    """Falls to `eta_min` along a cosine in `T_max` steps, and rises again after them."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        self._expect(self.T_max > 0 or not epoch, "T_max", self.T_max, "positive")
        return half_cosine(epoch and epoch / self.T_max)


class _FromFunctions(LRScheduler):
    def __init__(
        self, optimizer: Optimizer, lr_lambda: Factor | Sequence[Factor], last_epoch: int = -1
    ) -> None:
        self._attach(optimizer)
        self.lr_lambdas = self._for_each_group("lr_lambda", lr_lambda)
        self._expect(all(map(callable, self.lr_lambdas)), "lr_lambda", lr_lambda, "a function")
        super().__init__(optimizer, last_epoch)

    def _times(self, rates: list[float], epoch: int) -> list[float]:
        return [rate * factor(epoch) for rate, factor in zip(rates, self.lr_lambdas)]


class LambdaLR(_FromFunctions):
    """The first rate times `lr_lambda(step)`."""

    def get_lr(self) -> list[float]:
        return self._times(self.base_lrs, self.last_epoch)


class MultiplicativeLR(_FromFunctions):
    """The current rate times `lr_lambda(step)`."""

    def get_lr(self) -> list[float]:
        if not self._is_initial:
            return self._times(self._rates(), self.last_epoch)
        if not self.last_epoch:
            return self._rates()
        last = due = self.base_lrs
        for epoch in range(1, self.last_epoch + 1):
            last, due = due, self._times(due, epoch)
        return self._caught_up(self._rates(), last, due)
