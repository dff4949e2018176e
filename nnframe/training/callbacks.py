"""Code that runs between the steps of `fit`."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nnframe.core.files import PathLike
from nnframe.core.tensor import Tensor
from nnframe.distributed import rank
from nnframe.errors import ArgumentError, DTypeError
from nnframe.ops.checks import check_counts
from nnframe.serialization import save
from nnframe.training.batches import takes
from nnframe.training.history import History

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
    if isinstance(value, type) or not takes(value, 2):
        raise DTypeError(
            "Trainer: a callback is an instance of training.Callback, or a function of "
            f"(trainer, logs), not {value!r}."
        )
    callback = Callback()
    vars(callback)["on_epoch_end"] = value
    return callback


def monitored(measures: Collection[str], name: str | None) -> str:
    name = name or ("val_loss" if "val_loss" in measures else "loss")
    if name not in measures:
        raise ArgumentError(
            f"Trainer: {name!r} is monitored, but an epoch measures {list(measures)}. "
            "Choose one of those, or pass fit a validation loader or the Trainer a metric."
        )
    return name


class _Monitor(Callback):
    def __init__(self, monitor: str | None, mode: str | None, min_delta: float = 0) -> None:
        if not isinstance(monitor, str | None):
            raise DTypeError(
                f'{type(self).__name__}: monitor names a measure, such as "val_loss", and is not '
                f"{monitor!r}. Pass the other arguments by name."
            )
        if mode is None and (monitor is None or monitor.endswith(("loss", "accuracy"))):
            mode = "max" if str(monitor).endswith("accuracy") else "min"
        if mode not in ("min", "max"):
            raise ArgumentError(
                f'{type(self).__name__}: say which {monitor or "loss"} is best, with mode="min" '
                'or mode="max".'
            )
        self.monitor, self.min_delta, self._sign = monitor, min_delta, 1 if mode == "min" else -1

    def _best_epoch(self, history: History) -> int:
        """It is read off the history, so a resumed run may monitor something else."""
        best, best_epoch = math.inf, 0
        for epoch, value in enumerate(history[monitored(history, self.monitor)], 1):
            if self._sign * value < best - self.min_delta:
                best, best_epoch = self._sign * value, epoch
        return best_epoch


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
        check_counts("EarlyStopping", least=0, patience=patience)
        self.patience = patience

    def on_epoch_end(self, trainer: Trainer, logs: Logs) -> None:
        if trainer.epoch - self._best_epoch(trainer.history) >= max(self.patience, 1):
            trainer.stop()


class BestWeights(_Monitor):
    """End `fit` with the weights of the best epoch. With `path`, keep them in that file too.

    A further `fit` goes on from the last epoch's weights, as a resumed run would.
    """

    def __init__(
        self, monitor: str | None = None, *, path: PathLike | None = None, mode: str | None = None
    ) -> None:
        super().__init__(monitor, mode)
        self.path, self.epoch = path, 0
        self.weights: dict[str, Tensor] = {}
        self._last: dict[str, Tensor] = {}

    def on_fit_start(self, trainer: Trainer) -> None:
        if self.path is not None:
            Path(self.path).parent.mkdir(parents=True, exist_ok=True)
        last, self._last, now = self._last, {}, trainer.model.state_dict()
        if last and all(key in now and x.equal(now[key].cpu()) for key, x in self.weights.items()):
            trainer.model.load_state_dict(last)

    def on_epoch_end(self, trainer: Trainer, logs: Logs) -> None:
        if self._best_epoch(trainer.history) == trainer.epoch:
            self.weights, self.epoch = _snapshot(trainer), trainer.epoch
            if self.path is not None and not rank():
                save(self.weights, self.path)

    def on_fit_end(self, trainer: Trainer) -> None:
        if not trainer.epoch or (best := self._best_epoch(trainer.history)) == trainer.epoch:
            return
        if best and best == self.epoch:
            self._last = _snapshot(trainer)
            trainer.model.load_state_dict(self.weights)
        else:
            message = f"BestWeights: those of epoch {best} were not kept. The model has its last."
            warnings.warn(message, stacklevel=3)

    def state_dict(self) -> dict[str, Any]:
        return {"epoch": self.epoch, "weights": self.weights}


def _snapshot(trainer: Trainer) -> dict[str, Tensor]:
    return {key: x.to("cpu", copy=True) for key, x in trainer.model.state_dict().items()}
