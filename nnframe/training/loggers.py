"""Callbacks that report: to the terminal, a CSV file or TensorBoard."""

from __future__ import annotations

import sys
import time
import weakref
from collections.abc import Sized
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from nnframe._utils.atomic_files import PathLike
from nnframe._utils.lazy_import import extra
from nnframe.distributed import rank
from nnframe.training.callbacks import BestWeights, Callback, Logs
from nnframe.utils.data import write_csv

if TYPE_CHECKING:
    from nnframe.training.trainer import Trainer

REFRESH = 1.0  # seconds between two reads of the measures, each of which waits for the device


def _text(logs: Logs) -> str:
    return "  ".join(f"{name} {value:.4g}" for name, value in logs.items())


class Progress(Callback):
    """A bar during each epoch if there is a terminal, and a line after it."""

    def __init__(self, loader: Any, epochs: int) -> None:
        self.epochs, self.bar = epochs, tqdm(disable=True)
        try:
            self.length = len(loader) if isinstance(loader, Sized) else None
        except TypeError:  # its data set has no length
            self.length = None

    def on_epoch_start(self, trainer: Trainer) -> None:
        self.title = f"epoch {trainer.epoch + 1}/{self.epochs}"
        done = trainer._loop.batch
        self.bar = tqdm(desc=self.title, total=self.length, initial=done, leave=False, disable=None)
        self.began = self.refreshed = time.monotonic()

    def on_step_end(self, trainer: Trainer) -> None:
        if not self.bar.disable:
            self.bar.update(trainer._loop.batch - self.bar.n)
            if time.monotonic() > self.refreshed + REFRESH:
                means = trainer._runner.training.means(trainer._trials.revisions)
                self.bar.set_postfix_str(_text(means))
                self.refreshed = time.monotonic()

    def on_epoch_end(self, trainer: Trainer, logs: Logs) -> None:
        self.bar.close()
        seconds = time.monotonic() - self.began
        print(f"{self.title}  {_text(logs)}  ({seconds:.1f} s)", file=sys.stderr)


class CSVLog(Callback):
    """Keep the history in a file, with a row for each epoch."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self._written: tuple[int, list[str]] | None = None  # the rows and columns in the file

    def on_fit_start(self, trainer: Trainer) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)

    def on_epoch_end(self, trainer: Trainer, logs: Logs) -> None:
        if rank():
            return
        history = trainer.history
        if self._written == (history.epochs - 1, list(history)) and self.path.exists():
            row = [history.epochs, *(values[-1] for values in history.values())]
            with self.path.open("ab") as file:
                file.write(f"{','.join(map(str, row))}\n".encode())
        else:
            write_csv(self.path, {"epoch": list(range(1, history.epochs + 1)), **history})
        self._written = history.epochs, list(history)


class TensorBoardLog(Callback):
    """Write each epoch's measures where `tensorboard --logdir folder` shows them."""

    def __init__(self, folder: PathLike) -> None:
        self.folder, self._summary = folder, extra("tensorboard.summary", "tensorboard")
        self._writer: Any = None  # only one, as TensorBoard misorders files from the same second

    def on_epoch_end(self, trainer: Trainer, logs: Logs) -> None:
        if rank():
            return
        if self._writer is None:
            self._writer = self._summary.Writer(str(self.folder))
            weakref.finalize(self, self._writer.close)
        for name, value in logs.items():
            self._writer.add_scalar(name, value, trainer.epoch)
        self._writer.flush()


def paths_written_by(callback: Callback) -> list[Path]:
    if isinstance(callback, TensorBoardLog):
        return [Path(callback.folder)]
    if isinstance(callback, BestWeights | CSVLog) and callback.path is not None:
        return [Path(callback.path)]
    return []
