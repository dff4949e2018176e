"""The random generators that a data set can draw from, and snapshots of their states.

The global ones are nnframe's on the CPU, NumPy's and Python's. A data set may keep others.
"""

from __future__ import annotations

import hashlib
import inspect
import json
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnframe.core.device import CPU
from nnframe.ops.io.interop import tensor
from nnframe.ops.random import Generator, default_generator
from nnframe.ops.sampling.factories import randint

State = list[str]  # a Mersenne Twister's 624 words in hex, which seldom change; the rest in JSON
Snapshot = dict[str, State]

_KINDS = Generator, np.random.Generator, np.random.RandomState, random.Random
_MAX_DEPTH, _MAX_PARTS = 8, 256  # of the search for generators; a longer or nested list is data


def draw_seed(generator: Generator | None) -> int:
    return int(randint(1 << 48, (), generator=generator, device=generator and generator.device))


def derived_seed(*key: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=6).digest(), "little")


def seed_all(*key: object, salts: Sequence[int] = (0, 0, 0)) -> None:
    """Seed each global generator differently, from plain values and a salt of its own."""
    digest = hashlib.blake2b(repr(key).encode(), digest_size=24).digest()
    ours, numpys, pythons = np.frombuffer(digest, "<u8") ^ np.array(salts, "<u8")
    default_generator(CPU).manual_seed(int(ours))
    np.random.seed([int(numpys) & 0xFFFFFFFF, int(numpys) >> 32])
    random.seed(int(pythons))


@contextmanager
def seeded(*key: object, salts: Sequence[int] = (0, 0, 0)) -> Iterator[None]:
    """Run one block under `seed_all`. The generators go on afterwards where they were."""
    generator = default_generator(CPU)
    ours, numpys, pythons = generator.get_state(), np.random.get_state(False), random.getstate()
    try:
        seed_all(*key, salts=salts)
        yield
    finally:
        generator.set_state(ours)
        np.random.set_state(numpys)
        random.setstate(pythons)


def global_generators() -> dict[str, Any]:
    return {"nnframe": default_generator(CPU), "numpy": np.random, "random": random}


def generators_in(**owners: Any) -> dict[str, Any]:
    """Find the generators that data sets, samplers and their transforms keep, by path."""
    found, seen = {}, {id(default_generator(CPU)), id(np.random.mtrand._rand)}

    def search(path: str, x: Any, depth: int) -> None:
        if id(x) in seen or depth > _MAX_DEPTH or inspect.isclass(x) or inspect.ismodule(x):
            return
        seen.add(id(x))
        parts: Mapping[Any, Any] = {}
        if type(x) in _KINDS and getattr(x, "device", CPU) is CPU:
            found[f"{path}: {type(x).__module__}.{type(x).__name__}"] = x
        elif isinstance(x, list | tuple):
            is_data = len(x) > _MAX_PARTS or any(isinstance(part, list | tuple) for part in x)
            parts = {} if is_data else dict(enumerate(x))
        elif any(hasattr(type(x), name) for name in ("__getitem__", "__iter__", "__call__")):
            parts = vars(x) if type(x).__dictoffset__ else {}
        for name, part in parts.items():
            search(f"{path}.{name}", part, depth + 1)

    for name, owner in owners.items():
        search(name, owner, 0)
    return found


def _state_of(x: Any) -> State:
    if isinstance(x, Generator):
        words, rest = (), x.get_state().tolist()
    elif x is random or isinstance(x, random.Random):
        version, (*words, position), spare = x.getstate()
        rest = [version, position, spare]
    else:
        rest = x.bit_generator.state if isinstance(x, np.random.Generator) else x.get_state(False)
        words = rest["state"].pop("key") if rest["bit_generator"] == "MT19937" else ()
    return [np.array(words, "<u4").tobytes().hex(), json.dumps(rest, default=np.ndarray.tolist)]


def _set_state(x: Any, state: State) -> None:
    words, rest = np.frombuffer(bytes.fromhex(state[0]), "<u4").tolist(), json.loads(state[1])
    if isinstance(x, Generator):
        x.set_state(tensor(rest))
    elif x is random or isinstance(x, random.Random):
        x.setstate((rest[0], (*words, rest[1]), rest[2]))
    else:
        rest["state"] |= {"key": words} if words else {}
        if isinstance(x, np.random.Generator):
            x.bit_generator.state = rest
        else:
            x.set_state(rest)


def snapshot(generators: Mapping[str, Any]) -> Snapshot:
    return {name: _state_of(x) for name, x in generators.items()}


def restore(generators: Mapping[str, Any], states: Snapshot) -> None:
    """Put back those of the generators that the snapshot has."""
    for name in generators.keys() & states.keys():
        _set_state(generators[name], states[name])


@dataclass
class DrawLog:
    """What it takes to repeat an iteration that shares its generators with the training loop.

    A jump is `[step, generator, *state]`: at that step the iteration drew from that generator, and
    did not find it where it had left it. The words are left out if they had not changed.
    """

    steps: int = 0
    jumps: list[list[Any]] = field(default_factory=list)


class Draws:
    """Runs the steps of a user's sampler or stream, which can only be resumed from its start.

    Steps that the log has are repeated with the same random numbers, and leave no trace in the
    generators. Later ones draw as any code does, and are added to the log. With a `seed`, they
    draw from private copies of the global generators, which are alike on all ranks.
    """

    def __init__(self, log: DrawLog, kept: Mapping[str, Any], seed: int | None) -> None:
        self.log, self.generators = log, {**global_generators(), **kept}
        self.number, self.jumps = 0, log.jumps[::-1]
        self.private = {} if seed is None else global_generators()
        self.left: Snapshot = {}  # where the iteration has left each generator
        if self.private:
            with seeded(seed, "order"):
                self.left = snapshot(self.private)

    @contextmanager
    def step(self) -> Iterator[None]:
        number, left, repeats = self.number, self.left, self.number < self.log.steps
        self.number += 1
        self.log.steps = max(self.log.steps, self.number)
        while self.jumps and self.jumps[-1][0] == number:
            _, name, words, rest = self.jumps.pop()
            left[name] = [left[name][0] if words is None else words, rest]
        swapped = self.generators if repeats else self.private
        outside = snapshot(self.generators)
        restore(swapped, left)
        before = outside | {name: left[name] for name in swapped.keys() & left.keys()}
        try:
            yield
        finally:
            for name, after in snapshot(self.generators).items():
                if after == (found := before[name]):
                    continue
                if found != left.get(name) and not repeats:
                    words = None if name in left and left[name][0] == found[0] else found[0]
                    self.log.jumps.append([number, name, words, found[1]])
                left[name] = after
            restore(swapped, outside)
