"""Where a `fit` takes up a run: after the checkpoint, after an earlier `fit`, or not at all."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from nnframe.errors import ArgumentError
from nnframe.training.checkpoint.file import Checkpoint
from nnframe.training.checkpoint.fingerprint import Fingerprint, fingerprint
from nnframe.training.checkpoint.loop_state import LoopState
from nnframe.training.checkpoint.rng_state import RngState
from nnframe.training.checkpoint.stages import Stages
from nnframe.training.ranks import Ranks


class Resumer:
    """Loads the checkpoint when it may be ahead of this process, and checks it against the data.

    `logs` are the files and folders that the run writes besides, which may lie among its data.
    """

    def __init__(
        self,
        checkpoint: Checkpoint | None,
        loop: LoopState,
        stages: Stages,
        ranks: Ranks,
        logs: Sequence[Path],
        reports: bool,
    ) -> None:
        self._checkpoint, self._loop, self._stages, self._ranks = checkpoint, loop, stages, ranks
        self._outputs = [checkpoint.path, checkpoint.path.parent, *logs] if checkpoint else []
        self._reports = reports
        self.is_current = False  # whether the folder has nothing newer
        self._resumed_rng: dict[str, Any] | None = None  # as `resume` left it, until the next `fit`
        self._is_same_data = False  # what `resume` was told about the next `fit`
        self._has_fitted = self._has_trained = False  # in this process
        self._source: object = None  # the data set of the latest training

    def resume(self, same_data: bool) -> bool:
        if found := self._load(None):
            self.is_current, self._resumed_rng = True, RngState().state_dict()
            self._is_same_data = same_data
        return found

    def _load(self, data: Fingerprint | None) -> bool:
        def belongs(state: Any) -> bool:
            (stages := Stages()).load_state_dict(state)
            return data is None or self._has_fitted or stages.knows(data)

        if self._checkpoint is None or not self._checkpoint.resume(belongs):
            return False
        if self._reports:
            done = f"{self._loop.epoch} epochs and {self._loop.step} updates"
            print(f"resumed {self._checkpoint.path} after {done}", file=sys.stderr)
        return True

    def begin_fit(self, loader: Any, epochs: int, validation: Any) -> bool:
        """Resume any run on this data. Return whether `fit` has more to do than to return."""
        self._ranks.check_same(data := fingerprint(loader, *self._outputs), "training")
        self._ranks.check_same(held_out := fingerprint(validation, *self._outputs), "validation")
        self._catch_up(data, held_out, is_iterator=isinstance(loader, Iterator))
        self._has_fitted = True
        goes_on = self._enter_stage(loader, epochs, data, held_out, validation is not None)
        # A restarted script repeats its edits between fits, which the checkpoint has already.
        # Loading it again in the next `fit` keeps them from counting twice.
        self.is_current = not goes_on and self._has_trained and not self._loop.batch
        return goes_on

    def _catch_up(self, data: Fingerprint, held_out: Fingerprint, is_iterator: bool) -> None:
        """Load the checkpoint, unless this process is at that state or has been told to go on."""
        rng, self._resumed_rng = self._resumed_rng, None
        if is_vouched := rng is not None and self._is_same_data:
            self._stages.adopt(data, held_out)
        if is_iterator and self._checkpoint and not (is_vouched or self._has_fitted):
            self._checkpoint.refuse_if_started(
                "an iterator does not show whether it gives the run's data. If it does, call "
                "trainer.resume(same_data=True) before fit."
            )
        if not self.is_current or not (self._has_fitted or self._stages.knows(data)):
            self._loop.batch = 0
            self._load(data)
        elif rng is not None:
            RngState().load_state_dict(rng)

    def _enter_stage(
        self, loader: Any, epochs: int, data: Fingerprint, held_out: Fingerprint, validates: bool
    ) -> bool:
        """Raise for a `fit` on new data that would train nothing. Skip one that the run is past."""
        loop, stages = self._loop, self._stages
        source = getattr(loader, "dataset", loader)
        is_sampled = bool(data["items"]) and not self._checkpoint
        may_differ = isinstance(loader, Iterator) or (is_sampled and source is not self._source)
        is_new = not stages.continues(data) or (self._has_trained and may_differ)
        is_repeat = is_new and not self._has_trained and stages.covers(data, epochs)
        is_done = is_repeat or (not is_new and (loop.epoch >= epochs or loop.stopped_for == epochs))
        if is_done and validates and not stages.has_validated(data, held_out):
            raise ArgumentError(
                f"fit: epochs={epochs} would train nothing, and the history has not been measured "
                "on this validation data. Call trainer.evaluate for the weights as they are, pass "
                "trainer.epoch + n for n more, or choose another checkpoint folder."
            )
        if is_repeat:
            return False  # a restarted script has come to a stage that the run has left
        if is_new and loop.epoch >= epochs:
            raise ArgumentError(
                f"fit: epochs={epochs} would train nothing on this data. It is the total of all "
                f"calls, and {loop.epoch} are done. Pass trainer.epoch + n for n more, or make "
                "a new Trainer."
            )
        if (loop.epoch, loop.batch) > (epochs, 0):
            return False
        if not stages.continues(data):
            loop.leave_loader()
        if loop.epoch < epochs and loop.stopped_for != epochs:
            stages.enter(data, held_out, loop.epoch, epochs)
            self._has_trained, self._source = True, source
        return True
