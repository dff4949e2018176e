"""Generators, and their uniform and normal draws, on which `sampling/` builds.

The state of Philox is a tensor, so back ends and replays draw alike.
"""

from __future__ import annotations

import math
import os

import numpy as np

from nnframe.core import dtypes
from nnframe.core.caching.call_cache import constant
from nnframe.core.device import META, Device, DeviceLike, resolve
from nnframe.core.dispatch import apply
from nnframe.core.modes import Recorder, using
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import Spec
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DeviceError
from nnframe.ops.creation import empty
from nnframe.ops.eager import is_unwatched
from nnframe.ops.fused import Fused
from nnframe.ops.registry import export


def philox(position: Array, seed: int | Array, draw: int | Array) -> Array:
    """Run Philox4x32-10 (Salmon et al., 2011), keyed by the seed, on (block, draw) counters.

    The result has the uniform numbers of the four positions in each position's block.
    """
    low, block = 0xFFFFFFFF, position.astype(np.uint64) >> 2
    a, b, c, d = block & low, block >> 32, block * 0 + (draw & low), block * 0 + (draw >> 32 & low)
    key0, key1 = seed & low, seed >> 32 & low
    for _ in range(10):
        p, q = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = (q >> 32) ^ b ^ key0, q & low, (p >> 32) ^ d ^ key1, p & low
        key0, key1 = (key0 + 0x9E3779B9) & low, (key1 + 0xBB67AE85) & low
    numbers: Array = (np.stack([a, b, c, d], axis=-1) >> 8) * 2.0**-24
    return numbers


def _uniform(call: Call, state: Array) -> Array:
    (spec,) = call.outputs
    flat = philox(np.arange(0, spec.numel, 4), *state.tolist()).ravel()
    return np.ndarray(spec.shape, flat.dtype, flat, 0, [n * flat.itemsize for n in spec.strides])


# Its attribute is the spec of its dense float32 result, which it fills in the order of memory.
UNIFORM = Op("uniform", lambda spec, state: spec, _uniform)


def _draw_and_advance(spec: Spec, state: Tensor) -> Tensor:
    result: Tensor = apply(UNIFORM, (state,), spec)
    state[1].add_(1)
    return result


@Fused
def box_muller(u: Tensor, v: Tensor) -> Tensor:
    return (-2 * (1 - u).log()).sqrt() * (2 * math.pi * v).cos()


def _next_normal(spec: Spec, state: Tensor) -> Tensor:
    result: Tensor = box_muller(*(next_draw(NEXT_UNIFORM, spec, state) for _ in range(2)))
    return result


# Their kernels advance the state, which is an input, so they are never traced.
NEXT_UNIFORM = Op("next_uniform", UNIFORM.shapes, definition=_draw_and_advance)
NEXT_NORMAL = Op("next_normal", UNIFORM.shapes, definition=_next_normal)


def next_draw(op: Op, spec: Spec, state: Tensor) -> Tensor:
    """Draw and advance the state: in one launch, or by the op's definition where ops are seen."""
    assert op.definition is not None
    result: Tensor = apply(op, (state,), spec) if is_unwatched() else op.definition(spec, state)
    return result


class Generator:
    """A stream of random numbers on one device."""

    def __init__(self, device: DeviceLike = "cpu") -> None:
        self.device = resolve(device)
        with using(without=Recorder):
            self._state = empty(2, dtype=dtypes.int64, device=self.device)  # seed, draws so far
            self.seed()

    def manual_seed(self, seed: int) -> Generator:
        self._seed = int(seed) % (1 << 64)
        self._state.zero_()[0] = self._seed - (self._seed >> 63 << 64)
        return self

    def seed(self) -> int:
        return self.manual_seed(int.from_bytes(os.urandom(8), "little"))._seed

    def initial_seed(self) -> int:
        return self._seed

    def get_state(self) -> Tensor:
        return self._state.to("cpu", copy=True)

    def set_state(self, new_state: Tensor) -> Generator:
        if new_state.shape != (2,) or new_state.dtype is not dtypes.int64:
            raise ArgumentError(f"set_state: expected what get_state gave, not {new_state._spec}.")
        self._seed = int(new_state[0]) % (1 << 64)
        self._state.copy_(new_state)
        return self


_defaults: dict[Device, Generator] = {}
_seeds: dict[str, int] = {}  # by type of device, for generators that do not exist yet


def default_generator(device: Device) -> Generator:
    if device is META:  # it draws nothing, so it has no state to keep or to save
        return Generator(device)
    if device not in _defaults:
        _defaults[device] = Generator(device)
        if device.type in _seeds:
            with using(without=Recorder):
                _defaults[device].manual_seed(_seeds[device.type])
    return _defaults[device]


def seed_devices(type: str, seed: int) -> None:
    """Seed the default generators of all CPUs or GPUs, without waking any."""
    _seeds[type] = int(seed)
    for device, generator in _defaults.items():
        if device.type == type:
            generator.manual_seed(seed)


@export
def manual_seed(seed: int) -> Generator:
    """Seed the default generator of every device."""
    for type in ("cpu", "cuda"):
        seed_devices(type, seed)
    return default_generator(resolve("cpu"))


@constant
def state_of(generator: Generator | None, device: Device) -> Tensor:
    generator = generator or default_generator(device)
    if generator.device is not device:
        raise DeviceError(
            f"the generator is on {generator.device} but the tensor is on {device}. "
            f'Use Generator("{device}").'
        )
    return generator._state


@Fused
def finer_uniform(high: Tensor, low: Tensor) -> Tensor:
    """Join two uniforms of 24 bits into one of 48."""
    return high.double() + low.double() * 2.0**-24


def draw(model: Tensor, generator: Generator | None = None, precise: bool = False) -> Tensor:
    """Draw uniforms in [0, 1), laid out like `model`: 24 bits as float32, or 48 as float64."""
    spec = model._spec.like(dtypes.float32)
    result = next_draw(NEXT_UNIFORM, spec, state_of(generator, spec.device))
    return finer_uniform(result, draw(model, generator)) if precise else result


@Fused
def _centred(high: Tensor, low: Tensor) -> Tensor:
    result: Tensor = finer_uniform(high, low) + 2.0**-49
    return result


def draw_open(model: Tensor, generator: Generator | None = None) -> Tensor:
    """Draw float64 uniforms that are never 0 or 1, so that every quantile function is finite."""
    result: Tensor = _centred(draw(model, generator), draw(model, generator))
    return result


def skip_draws(count: int, device: Device, generator: Generator | None = None) -> None:
    """Advance a generator as `count` calls of `draw` would."""
    state_of(generator, device)[1].add_(count)


@export
def get_rng_state() -> Tensor:
    """Return the state of the CPU's default generator."""
    return default_generator(resolve("cpu")).get_state()


@export
def set_rng_state(new_state: Tensor) -> None:
    default_generator(resolve("cpu")).set_state(new_state)


@export
def initial_seed() -> int:
    return default_generator(resolve("cpu")).initial_seed()
