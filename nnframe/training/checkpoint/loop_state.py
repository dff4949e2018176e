"""The training loop's counters, and the fast-forwarding of a loader to them."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from nnframe.training.checkpoint.rng_state import RngState
from nnframe.utils.data import DataLoader


class LoopState:
    """The epochs, updates and batches that are done, and the loaders' states."""

    def __init__(self) -> None:
        self.epoch = self.step = 0  # epochs and updates that are done
        self.batch = 0  # batches of this epoch that are done
        self.stopped_for: int | None = None  # the `epochs` of the fit that was stopped early
        self._loader: Any = None
        self._saved: Any = None  # the loader's state, if it was loaded and is still to be applied
        self._began: Any = None  # the random state as the epoch began, for a loader without state
        self._validated: Any = None  # the validation loader's state after its last pass
        self._validation_resumes = False

    def batches(self, loader: Iterable[Any]) -> Iterator[Any]:
        """Return an iterator over the rest of this epoch."""
        saved, self._saved, self._loader = self._saved, None, loader
        if hasattr(sampler := getattr(loader, "sampler", None), "set_epoch"):
            sampler.set_epoch(self.epoch)  # type: ignore[union-attr]
        if hasattr(loader, "load_state_dict") and (saved is not None or not self.batch):
            if saved is not None:
                now = RngState().state_dict()
                loader.load_state_dict(saved)
                if not self.batch:
                    deque(loader, maxlen=0)  # the end of the last epoch
                    RngState().load_state_dict(now)
            return iter(loader)
        now = RngState().state_dict()
        if not self.batch:
            self._began = now
            return iter(loader)
        RngState().load_state_dict(self._began or now)
        rest = iter(loader)
        next(islice(rest, self.batch, self.batch), None)
        RngState().load_state_dict(now)
        return rest

    @contextmanager
    def validating(self, loader: Any) -> Iterator[None]:
        """Go on from the validation loader's last pass, and leave training's random state alone."""
        now, has_state = RngState().state_dict(), isinstance(loader, DataLoader)
        resumes, self._validation_resumes = self._validation_resumes, False
        if has_state and resumes and self._validated and self._validated["seed"] is not None:
            loader.load_state_dict(self._validated)
            deque(loader, maxlen=0)
            RngState().load_state_dict(now)
        yield
        self._validated = loader.state_dict() if has_state else None
        RngState().load_state_dict(now)

    def leave_loader(self) -> None:
        """Forget the position in the loader and any early stop, as other data is taking over."""
        self.batch, self._loader, self._saved, self.stopped_for = 0, None, None, None
        self._validated = None

    def state_dict(self) -> dict[str, Any]:
        has_state = self._saved is None and hasattr(self._loader, "state_dict")
        return {
            **{key: getattr(self, key) for key in _COUNTS},
            "loader": self._loader.state_dict() if has_state else self._saved,
            "began": self._began if self.batch else None,
            "validation": self._validated,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update({key: state[key] for key in _COUNTS})
        self._saved, self._began = state["loader"], state["began"]
        self._validated, self._validation_resumes = state.get("validation"), True


_COUNTS = ("epoch", "step", "batch", "stopped_for")
