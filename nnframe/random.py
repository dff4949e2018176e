"""The default generators' states."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from nnframe import cuda
from nnframe._utils.lazy_import import explain_missing
from nnframe.core.device import CPU, DeviceLike
from nnframe.ops import random as generators
from nnframe.ops.random import get_rng_state, initial_seed, manual_seed, set_rng_state

__all__ = [
    "default_generator", "fork_rng", "get_rng_state", "initial_seed", "manual_seed", "seed",
    "set_rng_state",
]  # fmt: skip
__getattr__ = explain_missing(__name__, __all__)

default_generator = generators.default_generator(CPU)


def seed() -> int:
    """Seed every device from the system's entropy, and return the seed."""
    return manual_seed(default_generator.seed()).initial_seed()


@contextmanager
def fork_rng(
    devices: Iterable[DeviceLike] | None = None, enabled: bool = True, *, device_type: str = "cuda"
) -> Iterator[None]:
    """Put back the states of the CPU and of these GPUs, by default all, after a `with` block."""
    if not enabled:
        yield
        return
    gpus = range(cuda.device_count()) if devices is None else devices
    states = {gpu: cuda.get_rng_state(gpu) for gpu in gpus if device_type == "cuda"}
    own = get_rng_state()
    try:
        yield
    finally:
        set_rng_state(own)
        for gpu, state in states.items():
            cuda.set_rng_state(state, gpu)
