"""The random generators that a data set can draw from: nnframe's on the CPU, NumPy's and Python's.

A snapshot lists their states in that order, and then those of any further generators.
"""

from __future__ import annotations

import hashlib
import json
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnframe.core.device import CPU
from nnframe.ops.interop import tensor
from nnframe.ops.random import Generator, default_generator, randint

State = list[str]  # a Mersenne Twister's 624 words in hex, which seldom change; the rest in JSON
GLOBALS = 3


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


def snapshot(further: Sequence[Generator] = ()) -> list[State]:
    def state(words: Any, rest: Any) -> State:
        return [np.array(words, "<u4").tobytes().hex(), json.dumps(rest, default=np.ndarray.tolist)]

    ours = [state((), x.get_state().tolist()) for x in (default_generator(CPU), *further)]
    numpys: Any = np.random.get_state(False)
    key = numpys["state"].pop("key") if numpys["bit_generator"] == "MT19937" else ()
    version, words, spare = random.getstate()
    return [ours[0], state(key, numpys), state(words[:-1], [version, words[-1], spare]), *ours[1:]]


def restore(states: Sequence[State | None], further: Sequence[Generator] = ()) -> None:
    """Put the generators back as in a snapshot, except those for which it has None."""
    for owner, state in zip((default_generator(CPU), np.random, random, *further), states):
        if state is None:
            continue
        words, rest = np.frombuffer(bytes.fromhex(state[0]), "<u4").tolist(), json.loads(state[1])
        if isinstance(owner, Generator):
            owner.set_state(tensor(rest))
        elif owner is random:
            random.setstate((rest[0], (*words, rest[1]), rest[2]))
        else:
            np.random.set_state(rest | {"state": rest["state"] | ({"key": words} if words else {})})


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

    def __init__(self, log: DrawLog, further: Sequence[Generator], seed: int | None) -> None:
        self.log, self.further, self.is_private = log, further, seed is not None
        self.number, self.jumps = 0, log.jumps[::-1]
        self.left: list[Any] = [None] * (GLOBALS + len(further))  # where it left each generator
        if self.is_private:
            with seeded(seed, "order"):
                self.left[:GLOBALS] = snapshot()

    @contextmanager
    def step(self) -> Iterator[None]:
        number, left, repeats = self.number, self.left, self.number < self.log.steps
        self.number += 1
        self.log.steps = max(self.log.steps, self.number)
        while self.jumps and self.jumps[-1][0] == number:
            _, i, words, rest = self.jumps.pop()
            left[i] = [left[i][0] if words is None else words, rest]
        swapped = len(left) if repeats else GLOBALS * self.is_private
        outside = snapshot(self.further)
        restore(left[:swapped], self.further)
        before = [(i < swapped and left[i]) or state for i, state in enumerate(outside)]
        try:
            yield
        finally:
            for i, (found, after) in enumerate(zip(before, snapshot(self.further))):
                if after == found:
                    continue
                if found != left[i] and not repeats:
                    words = None if left[i] and left[i][0] == found[0] else found[0]
                    self.log.jumps.append([number, i, words, found[1]])
                left[i] = after
            restore(outside[:swapped], self.further)
