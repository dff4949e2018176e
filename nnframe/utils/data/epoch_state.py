"""A loader's position in an epoch, which is what its `state_dict` stores."""

from __future__ import annotations

import copy
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from nnframe.errors import ArgumentError
from nnframe.utils.data.rng_state import DrawLog, Snapshot

FORMAT = 2


@dataclass
class EpochState:
    """The seeds and counters from which the rest of an epoch can be repeated exactly."""

    seed: int | None = None  # of the epoch's order; None before the first epoch
    batches: int = 0  # handed out so far
    length: int | None = None  # of the epoch in batches, once it is known
    streams: int = 0  # the number of workers, if the order depends on it

    worker_seed: int = 0
    worker_age: int = 0  # the epochs that persistent workers have served before this one
    worker_states: list[Snapshot] = field(default_factory=list)  # an empty one: as it starts
    draws: DrawLog = field(default_factory=DrawLog)
    is_sharded: bool = False
    uses_globals: bool = False  # the epoch can draw from this process's global generators
    seeds_each_batch: bool = False  # as the epoch in a state of format 1 has to go on

    def as_state(self) -> dict[str, Any]:
        return copy.deepcopy({"format": FORMAT, **vars(self), "draws": vars(self.draws)})


_PLACE = [x.name for x in fields(EpochState)]
_KEYS = {
    1: {"format", "generator", *_PLACE[:4]},
    2: {"format", "generators", "states", "rank", *_PLACE},
}


def upgraded(state: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of a loader's state in the current format."""
    version = state.get("format") if isinstance(state, Mapping) else None
    if version not in (1, 2) or state.keys() != _KEYS[version]:
        raise ArgumentError(
            f"DataLoader: expected what state_dict gives, in a format up to {FORMAT}, but got the "
            f"format {version} in {reprlib.repr(state)}."
        )
    if version == FORMAT:
        return copy.deepcopy(dict(state))
    position = EpochState(**{name: state[name] for name in _PLACE[:4]}, seeds_each_batch=True)
    position.worker_seed, position.worker_states = position.seed or 0, [{}] * position.streams
    generators = [state["generator"]] if state["generator"] else []
    return position.as_state() | {"generators": generators, "states": {}, "rank": 0}


def epoch_state_in(state: Mapping[str, Any]) -> EpochState:
    position = EpochState(**{name: state[name] for name in _PLACE})
    position.draws = DrawLog(**state["draws"])
    return position
