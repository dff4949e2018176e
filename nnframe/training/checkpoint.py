"""A run's whole state in one file, and the signals that ask for it."""

from __future__ import annotations

import copy
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from nnframe.core.files import UNFINISHED, PathLike
from nnframe.errors import ArgumentError, FileError
from nnframe.serialization import load, save

FORMAT = 1
OPTIONAL = "callback "  # these parts may come and go between runs


class Stateful(Protocol):
    def state_dict(self) -> Mapping[str, Any]: ...

    def load_state_dict(self, state: Any, /) -> object: ...


class Checkpoint:
    def __init__(self, folder: PathLike, parts: Mapping[str, Stateful]) -> None:
        self.path, self.parts = Path(folder) / "checkpoint.safetensors", parts
        if self.path.parent.is_file():
            raise ArgumentError(
                f"Trainer: the checkpoint must be a folder, but {folder} is a file."
            )

    def save(self) -> None:
        states = {name: part.state_dict() for name, part in self.parts.items()}
        save({"format": FORMAT, **states}, self.path)

    def resume(self) -> bool:
        """Load the run that the folder holds, if any. After an error all parts are as they were."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        for draft in self.path.parent.glob(f".*{UNFINISHED}"):
            draft.unlink(missing_ok=True)
        if not self.path.exists():
            return False
        states = self._read()
        loaded: list[tuple[Stateful, Any]] = []
        for name in (name for name in self.parts if name in states):
            loaded.append((part := self.parts[name], copy.deepcopy(part.state_dict())))
            try:
                part.load_state_dict(states[name])
            except Exception as error:
                for part, before in reversed(loaded):
                    part.load_state_dict(before)
                cause = f"it lacks {error}." if isinstance(error, KeyError) else error
                raise self._unfit(f"its {name} does not fit: {cause}") from error
        return True

    def _read(self) -> dict[str, Any]:
        states = load(self.path, map_location="cpu")
        if not isinstance(states, dict) or not isinstance(states.get("format"), int):
            raise self._unfit("it was not written by a Trainer.")
        if (version := states.pop("format")) > FORMAT:
            raise self._unfit(f"it is in format {version}. Upgrade nnframe.")
        for name in sorted(states.keys() ^ self.parts.keys()):
            if not name.startswith(OPTIONAL):
                has, lacks = ("it", "this Trainer") if name in states else ("this Trainer", "it")
                raise self._unfit(f"{has} has a {name}, and {lacks} has none.")
        return states

    def _unfit(self, cause: str) -> FileError:
        return FileError(
            f"Trainer: {self.path} cannot be resumed: {cause}\n  Nothing was changed. "
            'For a new run, choose another folder; the weights are nnframe.load(path)["model"].'
        )


@contextmanager
def deferring_signals(wanted: bool) -> Iterator[list[int]]:
    """Ctrl-C and SIGTERM go into a list, and take effect after the block. A second does at once."""
    caught: list[int] = []
    can_catch = wanted and threading.current_thread() is threading.main_thread()
    numbers: list[int] = [signal.SIGINT, signal.SIGTERM] if can_catch else []
    usual = {n: old for n in numbers if (old := signal.getsignal(n)) not in (None, signal.SIG_IGN)}

    def catch(number: int, frame: object) -> None:
        caught.append(number)
        signal.signal(number, usual[number])

    for number in usual:
        signal.signal(number, catch)
    try:
        yield caught
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
    for number in caught:
        signal.raise_signal(number)
