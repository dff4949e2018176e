"""Which data a run has trained on, and from which epoch."""

from __future__ import annotations

from typing import Any, TypedDict

from nnframe.training.checkpoint.fingerprint import Fingerprint, same_data


class Stage(TypedDict):
    training: Fingerprint
    validation: Fingerprint
    epoch: int  # how many were done before it
    epochs: int  # the most that a `fit` has asked for


class Stages:
    """A stage is a series of `fit` calls on the same data, such as pretraining or fine-tuning."""

    def __init__(self) -> None:
        self.all: list[Stage] = []

    def knows(self, training: Fingerprint) -> bool:
        """Return whether the run has trained on this data, or has no stage yet."""
        return not self.all or any(same_data(x["training"], training) for x in reversed(self.all))

    def continues(self, training: Fingerprint) -> bool:
        return not self.all or same_data(self.all[-1]["training"], training)

    def covers(self, training: Fingerprint, epochs: int) -> bool:
        """Return whether the run has been through a `fit` on this data for so many epochs."""
        return any(x["epochs"] >= epochs and same_data(x["training"], training) for x in self.all)

    def has_validated(self, training: Fingerprint, validation: Fingerprint) -> bool:
        """Return whether the history has this data's validation, or has no stage yet."""
        return not self.all or any(
            same_data(x["training"], training) and same_data(x["validation"], validation)
            for x in self.all
        )

    def adopt(self, training: Fingerprint, validation: Fingerprint) -> None:
        """Take these for the data of the latest stage, and of the others on the same data."""
        if self.all:
            last = self.all[-1].copy()
            for stage in (x for x in self.all if same_data(x["training"], last["training"])):
                stage["training"] = training
                if same_data(stage["validation"], last["validation"]):
                    stage["validation"] = validation

    def enter(
        self, training: Fingerprint, validation: Fingerprint, epoch: int, epochs: int
    ) -> None:
        last = self.all[-1] if self.all and self.continues(training) else None
        if last and same_data(last["validation"], validation):
            last["epochs"] = max(last["epochs"], epochs)
            last["training"], last["validation"] = training, validation  # format 2 knew less
        else:
            epoch = epoch if self.all else 0
            self.all.append(
                Stage(training=training, validation=validation, epoch=epoch, epochs=epochs)
            )

    @property
    def first_epoch(self) -> int:
        """The number of epochs that were done before the current stage."""
        return self.all[-1]["epoch"] if self.all else 0

    def state_dict(self) -> dict[str, Any]:
        return {"stages": list(self.all)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.all = list(state["stages"])
