"""Seeds: one is drawn for each epoch, and all else in the epoch follows from it."""

from __future__ import annotations

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from nnframe.core.device import CPU
from nnframe.ops.random import Generator, default_generator, randint


def draw_seed(generator: Generator | None) -> int:
    return int(randint(1 << 48, (), generator=generator, device=generator and generator.device))


def seed_all(*key: object) -> None:
    """Seed nnframe's CPU generator, NumPy's and Python's, each differently, from plain values."""
    digest = hashlib.blake2b(repr(key).encode(), digest_size=24).digest()
    default_generator(CPU).manual_seed(int.from_bytes(digest[:8], "little"))
    np.random.seed(np.frombuffer(digest[8:16], "<u4"))
    random.seed(int.from_bytes(digest[16:], "little"))


@contextmanager
def seeded(*key: object) -> Iterator[None]:
    """`seed_all` for one block. The program's own streams go on afterwards where they were."""
    generator = default_generator(CPU)
    ours, numpys, pythons = generator.get_state(), np.random.get_state(False), random.getstate()
    try:
        seed_all(*key)
        yield
    finally:
        generator.set_state(ours)
        np.random.set_state(numpys)
        random.setstate(pythons)
