"""The schedule that watches a metric."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, SupportsFloat

from nnframe.optim.lr_scheduler.scheduler import LRScheduler
from nnframe.optim.optimizer import Optimizer


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` after more than `patience` steps without a better metric."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        self._attach(optimizer)
        self._expect(factor < 1, "factor", factor, "below 1")
        self._expect(mode in ("min", "max"), "mode", mode, '"min" or "max"')
        known = threshold_mode in ("rel", "abs")
        self._expect(known, "threshold_mode", threshold_mode, '"rel" or "abs"')
        self.mode, self.threshold, self.threshold_mode = mode, threshold, threshold_mode
        self.factor, self.patience, self.cooldown, self.eps = factor, patience, cooldown, eps
        self.min_lrs = self._for_each_group("min_lr", min_lr)
        self.default_min_lr = None if isinstance(min_lr, Sequence) else min_lr  # for new groups
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0
        with self._building():
            self._first_lrs = self._rates()

    @property
    def in_cooldown(self) -> bool:
        return self.cooldown_counter > 0

    def step(self, metrics: SupportsFloat, epoch: Any = None) -> None:  # type: ignore[override]
        if improved := self._improves(value := float(metrics)):
            self.best = value
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.num_bad_epochs = 0 if improved or self.in_cooldown else self.num_bad_epochs + 1
        self.cooldown_counter -= self.in_cooldown
        if self.num_bad_epochs > self.patience:
            self._set_rates(self._reduced())
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._last_lr = self._rates()

    def _saved_options(self, state: dict[str, Any]) -> list[dict[str, Any]] | None:
        return super()._saved_options(state) if state.get("_first_lrs") == self._first_lrs else None

    def _improves(self, value: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best + margin
        if self.threshold_mode == "rel" and math.isfinite(self.best):
            bar = self.best * (1 + margin if self.best > 0 else 1 - margin)
        return value < bar if self.mode == "min" else value > bar

    def _reduced(self) -> list[float]:
        rates = self._rates()
        if self.default_min_lr is not None:
            self.min_lrs += [self.default_min_lr] * (len(rates) - len(self.min_lrs))
        lower = [max(rate * self.factor, least) for rate, least in zip(rates, self.min_lrs)]
        return [new if old - new > self.eps else old for old, new in zip(rates, lower)]
