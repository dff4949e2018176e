"""Code that runs between the steps of `fit`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from nnframe.core.files import PathLike
from nnframe.distributed import rank
from nnframe.errors import ArgumentError, DTypeError
from nnframe.serialization import save

if TYPE_CHECKING:
    from nnframe.training.trainer import Trainer

Logs = dict[str, float]


class Callback:
    """Subclass it and define what you need. With `state_dict`, checkpoints hold its state."""

    def on_fit_start(self, trainer: Trainer) -> None:
        """The checkpoint has been loaded, if there is one."""

    def on_epoch_start(self, trainer: Trainer) -> None:
        """It is also called when a run resumes in the middle of an epoch."""

    def on_step_end(self, trainer: Trainer) -> None:
        """The weights have been updated."""

    def on_epoch_end(self, trainer: Trainer, logs: Logs) -> None:
        """Validation is done, and `logs` is the history's newest row."""

    def on_fit_end(self, trainer: Trainer) -> None:
        """The last checkpoint has been written."""

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


def as_callback(value: Callback | Callable[[Trainer, Logs], object]) -> Callback:
    if isinstance(value, Callback):
        return value
    if isinstance(value, type) or not callable(value):
        raise DTypeError(
            "Trainer: a callback is an instance of training.Callback, or a function of "
            f"(trainer, logs), not {value!r}."
        )
    callback = Callback()
    vars(callback)["on_epoch_end"] = value
    return callback


def monitored(logs: Logs, name: str | None) -> float:
    name = name or ("val_loss" if "val_loss" in logs else "loss")
    if name not in logs:
        raise ArgumentError(
            f"Trainer: {name!r} is monitored, but an epoch measures {list(logs)}. "
            "Choose one of those, or pass fit a validation loader or the Trainer a metric."
        )
    return logs[name]


class _Monitor(Callback):
    def __init__(self, monitor: str | None, mode: str | None, min_delta: float = 0) -> None:
        if mode is None and (monitor is None or monitor.endswith(("loss", "accuracy"))):
            mode = "max" if str(monitor).endswith("accuracy") else "min"
        if mode not in ("min", "max"):
            raise ArgumentError(
                f'{type(self).__name__}: say which {monitor or "loss"} is best, with mode="min" '
                'or mode="max".'
            )
        self.monitor, self.min_delta, self._sign = monitor, min_delta, 1 if mode == "min" else -1
        self.best, self.best_epoch = self._sign * math.inf, 0

    def _improves(self, trainer: Trainer, logs: Logs) -> bool:
        value = monitored(logs, self.monitor)
        if is_better := self._sign * (self.best - value) > self.min_delta:
            self.best, self.best_epoch = value, trainer.epoch
        return is_better

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best, "best_epoch": self.best_epoch}


class EarlyStopping(_Monitor):
    """Stop after `patience` epochs in which `monitor` has not improved by more than `min_delta`.

    By default that is the validation loss, or the training loss if there is none.
    """

    def __init__(
        self,
        monitor: str | None = None,
        *,
        patience: int = 3,
        min_delta: float = 0,
        mode: str | None = None,
    ) -> None:
        super().__init__(monitor, mode, min_delta)
        self.patience = patience

    def on_epoch_end(self, trainer: Trainer, logs: Logs) -> None:
        if not self._improves(trainer, logs) and trainer.epoch - self.best_epoch >= self.patience:
            trainer.stop()


class BestWeights(_Monitor):
    """End `fit` with the weights of the best epoch. With `path`, keep them in that file too."""

    def __init__(
        self, monitor: str | None = None, *, path: PathLike | None = None, mode: str | None = None
    ) -> None:
        super().__init__(monitor, mode)
        self.path = path
        self.weights: dict[str, Any] = {}

    def on_epoch_end(self, trainer: Trainer, logs: Logs) -> None:
        if self._improves(trainer, logs):
            self.weights = trainer.model.state_dict(copy=True)
            if self.path is not None and not rank():
                save(self.weights, self.path)

    def on_fit_end(self, trainer: Trainer) -> None:
        if self.weights:
            trainer.model.load_state_dict(self.weights)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"weights": self.weights}
