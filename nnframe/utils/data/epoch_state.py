"""A loader's place in an epoch, which is what its state stores."""

from __future__ import annotations

import copy
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from nnframe.errors import ArgumentError
from nnframe.utils.data.streams import DrawLog, Snapshot

FORMAT = 2


@dataclass
class Place:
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


_PLACE = [x.name for x in fields(Place)]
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
    place = Place(**{name: state[name] for name in _PLACE[:4]}, seeds_each_batch=True)
    place.worker_seed, place.worker_states = place.seed or 0, [{}] * place.streams
    generators = [state["generator"]] if state["generator"] else []
    return place.as_state() | {"generators": generators, "states": {}, "rank": 0}


def place_in(state: Mapping[str, Any]) -> Place:
    place = Place(**{name: state[name] for name in _PLACE})
    place.draws = DrawLog(**state["draws"])
    return place
