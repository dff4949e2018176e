"""How far a run has come, and how a loader gets back there."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from nnframe.training.randomness import Randomness


class Place:
    def __init__(self) -> None:
        self.epoch = self.step = 0  # epochs and updates that are done
        self.batch = 0  # batches of this epoch that are done
        self.stopped_for: int | None = None  # the `epochs` of the fit that was stopped early
        self._loader: Any = None
        self._saved: Any = None  # the loader's state, if it was loaded and is still to be applied
        self._began: Any = None  # the random state as the epoch began, for a loader without state

    def batches(self, loader: Iterable[Any]) -> Iterator[Any]:
        """The rest of this epoch."""
        saved, self._saved, self._loader = self._saved, None, loader
        if hasattr(sampler := getattr(loader, "sampler", None), "set_epoch"):
            sampler.set_epoch(self.epoch)  # type: ignore[union-attr]
        if hasattr(loader, "load_state_dict") and (saved is not None or not self.batch):
            if saved is not None:
                now = Randomness().state_dict()
                loader.load_state_dict(saved)
                if not self.batch:
                    deque(loader, maxlen=0)  # the end of the last epoch
                    Randomness().load_state_dict(now)
            return iter(loader)
        now = Randomness().state_dict()
        if not self.batch:
            self._began = now
            return iter(loader)
        Randomness().load_state_dict(self._began or now)
        rest = iter(loader)
        next(islice(rest, self.batch, self.batch), None)
        Randomness().load_state_dict(now)
        return rest

    def leave_loader(self) -> None:
        """Forget the place in the loader and any early stop, as other data is taking over."""
        self.batch, self._loader, self._saved, self.stopped_for = 0, None, None, None

    def state_dict(self) -> dict[str, Any]:
        has_state = self._saved is None and hasattr(self._loader, "state_dict")
        return {
            **{key: getattr(self, key) for key in _COUNTS},
            "loader": self._loader.state_dict() if has_state else self._saved,
            "began": self._began if self.batch else None,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update({key: state[key] for key in _COUNTS})
        self._saved, self._began = state["loader"], state["began"]


_COUNTS = ("epoch", "step", "batch", "stopped_for")
