"""The checkpoint file, and the signals that ask for it to be written."""

from __future__ import annotations

import copy
import json
import signal
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from nnframe._utils.atomic_files import UNFINISHED, PathLike
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, FileError
from nnframe.serialization import load, save

FORMAT = 3
OPTIONAL = "callback "  # these parts may come and go between runs
# How the names begin of the parts that format 1 lacks.
ADDED_IN_2 = ("data", "parameters", "criterion", "attributes of ", "trials", "outputs")


class Stateful(Protocol):
    def state_dict(self) -> Mapping[str, Any]: ...

    def load_state_dict(self, state: Any, /) -> object: ...


def checksum(value: Any) -> int:
    """Return a CRC-32 of nested values, which saving and loading them leaves the same."""
    if isinstance(value, Tensor):
        is_sparse = value.is_sparse_csr or value.is_sparse
        value = (value.values() if is_sparse else value).numpy(force=True)
    if isinstance(value, np.ndarray | np.generic) and not isinstance(value, str):
        header = zlib.crc32(f"{value.dtype.name}{value.shape}".encode())
        return zlib.crc32(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data, header)
    if isinstance(value, Mapping):
        value = list(value.items())
    if isinstance(value, list | tuple | set | frozenset):
        codes = [checksum(x) for x in value]
        value = sorted(codes) if isinstance(value, set | frozenset) else codes
    return zlib.crc32(json.dumps(value, default=str).encode())


class Checkpoint:
    """One safetensors file with the state of each named part, and a checksum for each."""

    def __init__(self, folder: PathLike, parts: Mapping[str, Stateful]) -> None:
        self.path, self.parts = Path(folder) / "checkpoint.safetensors", parts
        if self.path.parent.is_file():
            raise ArgumentError(
                f"Trainer: the checkpoint must be a folder, but {folder} is a file."
            )

    def save(self) -> None:
        states = {name: part.state_dict() for name, part in self.parts.items()}
        checksums = {name: checksum(state) for name, state in states.items()}
        save({"format": FORMAT, **states, "checksums": checksums}, self.path)

    def resume(self, belongs: Callable[[Any], bool] = lambda data: True) -> bool:
        """Load the run that the folder holds, if any. After an error all parts are as they were.

        `belongs` says whether a run with this "data" part may be taken over.
        """
        self.path.parent.mkdir(parents=True, exist_ok=True)
        for draft in self.path.parent.glob(f".*{UNFINISHED}"):
            draft.unlink(missing_ok=True)
        if not self.path.exists():
            return False
        states = self._read()
        if "data" in states and not belongs(states["data"]):
            raise self._unfit(
                "it was trained on other data, or on another split. Give each fold a folder of its "
                "own, and seed a random split so that each start makes the same. If the data has "
                "only moved, or is rounded or augmented otherwise, call "
                "trainer.resume(same_data=True) before fit."
            )
        loaded: list[tuple[Stateful, Any]] = []
        for name in (name for name in self.parts if name in states):
            loaded.append((part := self.parts[name], copy.deepcopy(part.state_dict())))
            try:
                part.load_state_dict(states[name])
            except Exception as error:
                for part, before in loaded:
                    part.load_state_dict(before)
                cause = f"it lacks {error}." if isinstance(error, KeyError) else error
                raise self._unfit(f"its {name} does not fit: {cause}") from error
        return True

    def refuse_if_started(self, cause: str) -> None:
        if self.path.exists():
            raise self._unfit(cause)

    def _read(self) -> dict[str, Any]:
        states = load(self.path, map_location="cpu")
        if not isinstance(states, dict) or not isinstance(states.get("format"), int):
            raise self._unfit("it was not written by a Trainer.")
        if (version := states.pop("format")) > FORMAT:
            raise self._unfit(f"it is in format {version}. Upgrade nnframe.")
        if version > 1 or "checksums" in states:
            checksums = states.pop("checksums", {})
            for name in sorted(states.keys() | checksums.keys()):
                if name not in states or checksum(states[name]) != checksums.get(name):
                    raise self._unfit(f"its {name} is damaged, as the checksum shows.")
        else:
            _upgrade(states)
        optional = (OPTIONAL, "attributes of ", *(ADDED_IN_2 if version == 1 else ()))
        for name in sorted(states.keys() ^ self.parts.keys()):
            if not name.startswith(optional):
                has, lacks = ("it", "this Trainer") if name in states else ("this Trainer", "it")
                raise self._unfit(f"{has} has a {name}, and {lacks} has none.")
        return states

    def _unfit(self, cause: str) -> FileError:
        return FileError(
            f"Trainer: {self.path} cannot be resumed: {cause}\n  Nothing was changed. "
            'For a new run, choose another folder; the weights are nnframe.load(path)["model"].'
        )


def _upgrade(states: dict[str, Any]) -> None:
    """Bring format 1 up to date. Its tally has a total and a count under each measure's name."""
    states["tally"] = {
        json.dumps([name, "mean"]): [count, total, count]
        for name, (total, count) in states.get("tally", {}).items()
    }


@contextmanager
def deferring_signals(wanted: bool) -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM in a list until the block ends. A second one acts at once."""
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
