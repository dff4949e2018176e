"""Code that runs between the steps of `fit`."""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nnframe._utils.atomic_files import PathLike
from nnframe.core.tensor import Tensor
from nnframe.distributed import rank
from nnframe.errors import ArgumentError, DTypeError
from nnframe.nn.modules.module import Module
from nnframe.ops.checks import check_counts
from nnframe.serialization import save
from nnframe.training.batches import takes
from nnframe.training.checkpoint.file import checksum
from nnframe.training.history import History

if TYPE_CHECKING:
    from nnframe.training.trainer import Trainer

Logs = dict[str, float]
Snapshot = tuple[dict[str, Any], dict[str, Any]]  # the states of the model and the loss


class Callback:
    """Subclass it and define what you need. Checkpoints hold its `state_dict` or its attributes."""

    def on_fit_start(self, trainer: Trainer) -> None:
        """Called at the start of `fit`, after any checkpoint has been loaded."""

    def on_epoch_start(self, trainer: Trainer) -> None:
        """Called before each epoch, and when a run resumes in the middle of one."""

    def on_step_end(self, trainer: Trainer) -> None:
        """Called after each update of the weights."""

    def on_epoch_end(self, trainer: Trainer, logs: Logs) -> None:
        """Called after validation. `logs` is the history's newest row."""

    def on_fit_end(self, trainer: Trainer) -> None:
        """Called at the end of `fit`, after the last checkpoint has been written."""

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
    """The base class of callbacks that look for the best epoch by one measure."""

    _search: tuple[Any, int] = None, 0  # which list is searched, and from where
    _searched, _best, _best_at = 0, math.inf, 0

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

    def _best_epoch(self, history: History, since: int) -> int:
        """Return the best epoch after `since`, or else `since`. It is read off the history, so a
        resumed run may monitor something else."""
        name = self.monitor
        if name is None and math.isnan(history.get("val_loss", [0])[-1]):
            name = "loss" if all(map(math.isnan, history["val_loss"][since : since + 1])) else None
        values = history[monitored(history, name)]
        if self._search[0] is not values or self._search[1] != since:
            self._search = values, since
            self._searched, self._best, self._best_at = since, math.inf, since
        for epoch, value in enumerate(values[self._searched :], self._searched + 1):
            if self._sign * value < self._best - self.min_delta:
                self._best, self._best_at = self._sign * value, epoch
        self._searched = len(values)
        return self._best_at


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
        best = self._best_epoch(trainer.history, trainer._stages.first_epoch)
        if trainer.epoch - best >= max(self.patience, 1):
            trainer.stop()


class BestWeights(_Monitor):
    """End `fit` with the weights of the best epoch. With `path`, keep them in that file too.

    A further `fit` on the same data goes on from the last epoch's weights, as a resumed run would.
    After other data or an edit of the weights, only the later epochs compete.
    """

    since = 0  # the epochs up to this one do not compete
    _left: int | None = None  # the checksum of what the latest `fit` ended with

    def __init__(
        self, monitor: str | None = None, *, path: PathLike | None = None, mode: str | None = None
    ) -> None:
        super().__init__(monitor, mode)
        self.path, self.epoch = path, 0
        self.weights: dict[str, Any] = {}
        self.loss: dict[str, Any] = {}  # the state of a loss that has parameters
        self._last: Snapshot | None = None  # the last epoch's, while the model has the best

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "loss" not in state:  # pickled by the first release
            self.loss, self._last = {}, (state["_last"], {}) if state["_last"] else None

    def on_fit_start(self, trainer: Trainer) -> None:
        if self.path is not None:
            Path(self.path).parent.mkdir(parents=True, exist_ok=True)
        last, left, self._last, self._left = self._last, self._left, None, None
        if left is not None and left != checksum(_snapshot(trainer)):
            self.since = trainer.epoch
        self.since = max(self.since, trainer._stages.first_epoch)
        if last and self.since < trainer.epoch:
            _restore(trainer, last)

    def on_epoch_end(self, trainer: Trainer, logs: Logs) -> None:
        if self._best_epoch(trainer.history, self.since) == trainer.epoch:
            (self.weights, self.loss), self.epoch = _snapshot(trainer), trainer.epoch
            if self.path is not None and not rank():
                save(self.weights, self.path)

    def on_fit_end(self, trainer: Trainer) -> None:
        self._left = checksum(last := _snapshot(trainer))
        if trainer.epoch <= self.since:
            return
        if (best := self._best_epoch(trainer.history, self.since)) == trainer.epoch:
            return
        if best == self.epoch > self.since:
            self._last = last
            _restore(trainer, (self.weights, self.loss))
            self._left = checksum(_snapshot(trainer))
        else:
            message = f"BestWeights: those of epoch {best} were not kept. The model has its last."
            warnings.warn(message, stacklevel=3)

    def state_dict(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("epoch", "since", "weights", "loss")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._last = self._left = None


def _snapshot(trainer: Trainer) -> Snapshot:
    def copied(module: object) -> dict[str, Any]:
        state = module.state_dict() if isinstance(module, Module) else {}
        return {
            key: x.to("cpu", copy=True) if isinstance(x, Tensor) else copy.deepcopy(x)
            for key, x in state.items()
        }

    return copied(trainer.model), copied(trainer.loss)


def _restore(trainer: Trainer, snapshot: Snapshot) -> None:
    trainer.model.load_state_dict(snapshot[0])
    if snapshot[1] and isinstance(trainer.loss, Module):
        trainer.loss.load_state_dict(snapshot[1])
