"""Random numbers from Philox, whose state is a tensor: back ends and replays draw alike."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnframe.compiler.recorded import Recorded
from nnframe.core import dtypes
from nnframe.core.backend import Call
from nnframe.core.call_cache import cached, opaque
from nnframe.core.device import Device, DeviceLike, resolve
from nnframe.core.dispatch import Number, apply
from nnframe.core.dtypes import DType
from nnframe.core.modes import Recorder, using
from nnframe.core.op import Op
from nnframe.core.spec import Spec, row_major
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor, wrap
from nnframe.errors import ArgumentError, DeviceError, DTypeError, ShapeError
from nnframe.ops.assertion import assert_all
from nnframe.ops.checks import check_fits
from nnframe.ops.creation import empty, filled, finish, like
from nnframe.ops.eager import launches_one_by_one
from nnframe.ops.indexing.search import searchsorted
from nnframe.ops.registry import export

_DIGITS = {dtypes.bfloat16: 8, dtypes.float16: 11, dtypes.float32: 24}  # bits of the significand


def _philox(call: Call, state: Array) -> Array:
    """Run Philox4x32-10 (Salmon et al., 2011), keyed by the seed, on (block, draw) counters."""
    low = 0xFFFFFFFF
    seed, draw = map(int, state.view(np.uint64))
    block = np.arange(-(-call.attrs // 4), dtype=np.uint64)
    a, b, c, d = block & low, block >> 32, block * 0 + (draw & low), block * 0 + (draw >> 32)
    key0, key1 = seed & low, seed >> 32
    for _ in range(10):
        p, q = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = (q >> 32) ^ b ^ key0, q & low, (p >> 32) ^ d ^ key1, p & low
        key0, key1 = (key0 + 0x9E3779B9) & low, (key1 + 0xBB67AE85) & low
    return (np.stack([a, b, c, d], axis=1).ravel()[: call.attrs] >> 8) * 2.0**-24


UNIFORM = Op("uniform", lambda n, state: state.new((n,), dtypes.float32), _philox)


def _draw_and_advance(count: int, state: Tensor) -> Tensor:
    flat: Tensor = apply(UNIFORM, (state,), count)
    state[1].add_(1)
    return flat


# Its kernel writes to its input, so it is never traced.
NEXT_UNIFORM = Op("next_uniform", UNIFORM.shapes, definition=_draw_and_advance)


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


@cached
def _next_block(state: Tensor, count: int) -> Tensor:
    if not launches_one_by_one(state):
        return _draw_and_advance(count, state)
    flat: Tensor = apply(NEXT_UNIFORM, (state,), count)
    return flat


@opaque
def _uniform(spec: Spec, generator: Generator | None) -> Tensor:
    generator = generator or default_generator(spec.device)
    if generator.device is not spec.device:
        raise DeviceError(
            f"the generator is on {generator.device} but the tensor is on {spec.device}. "
            f'Use Generator("{spec.device}").'
        )
    return wrap(_next_block(generator._state, spec.numel)._storage, spec)


def draw(model: Tensor, generator: Generator | None = None, precise: bool = False) -> Tensor:
    """Draw uniforms in [0, 1), laid out like `model`: 24 bits as float32, or 48 as float64."""
    result = _uniform(model._spec.like(dtypes.float32), generator)
    return result.double() + draw(model, generator).double() * 2.0**-24 if precise else result


def _draw_for(op: str, x: Tensor, generator: Generator | None) -> Tensor:
    if not x.is_floating_point():
        raise DTypeError(
            f"{op}: expected a floating-point tensor, not {x.dtype.name}. See randint."
        )
    return draw(x, generator, precise=x.dtype is dtypes.float64)


@export(only="Tensor")
def uniform_(
    self: Tensor, a: float = 0, b: float = 1, *, generator: Generator | None = None
) -> Tensor:
    if a > b:
        raise ArgumentError(f"uniform_: the lower bound {a} is above the upper bound {b}.")
    if not math.isfinite(b - a):
        raise ArgumentError(f"uniform_: the bounds must be finite, but are {a} and {b}.")
    check_fits("uniform_", self.dtype, a, b)
    unit = _draw_for("uniform_", self, generator)
    if self.dtype.itemsize == 2:  # rounding to nearest could reach 1
        steps = 2.0 ** _DIGITS[self.dtype]
        unit = (unit * steps).floor() / steps
    return self.copy_(unit if (a, b) == (0, 1) else unit * (b - a) + a)


@Recorded
def _box_muller(u: Tensor, v: Tensor) -> Tensor:
    return (-2 * (1 - u).log()).sqrt() * (2 * math.pi * v).cos()


@export(only="Tensor")
def normal_(
    self: Tensor, mean: float = 0, std: float = 1, *, generator: Generator | None = None
) -> Tensor:
    if not std >= 0:
        raise ArgumentError(f"normal_: std must not be negative, but is {std}.")
    unit = _box_muller(*(_draw_for("normal_", self, generator) for _ in range(2)))
    return self.copy_(unit if (mean, std) == (0, 1) else unit * std + mean)


def _check_chances(op: str, p: Tensor) -> None:
    assert_all((p >= 0) & (p <= 1), f"{op}: the probabilities must lie between 0 and 1.")


@export(only="Tensor")
def bernoulli_(
    self: Tensor, p: float | Tensor = 0.5, *, generator: Generator | None = None
) -> Tensor:
    if isinstance(p, Tensor):
        _check_chances("bernoulli_", p)
    elif not 0 <= p <= 1:
        raise ArgumentError(f"bernoulli_: p must be between 0 and 1, but is {p}.")
    return self.copy_(draw(self, generator) < p)


@export(only="Tensor")
def random_(
    self: Tensor, low: int, high: int | None = None, *, generator: Generator | None = None
) -> Tensor:
    low, high = (0, low) if high is None else (low, high)
    if low >= high or low % 1 or high % 1:
        raise ArgumentError(
            f"randint: low must be less than high, and both whole, but they are {low} and {high}."
        )
    check_fits("randint", self.dtype, low, high - 1)
    bits = (draw(self, generator, precise=True) * 2.0**48).long()
    if high - low > 1 << 32:  # 48 bits would favour some values
        bits = bits * (1 << 15) + (draw(self, generator) * 2.0**15).long()
    return self.copy_(bits % (high - low) + low)


@export
def rand(*sizes: Any, generator: Generator | None = None, **options: Any) -> Tensor:
    def fill(x: Tensor) -> Tensor:
        if x.dtype is dtypes.float32 and x._spec.is_dense(row_major) and launches_one_by_one(x):
            return draw(x, generator)
        return uniform_(x, generator=generator)

    return filled(fill, *sizes, **options)


@export
def randn(*sizes: Any, generator: Generator | None = None, **options: Any) -> Tensor:
    return filled(lambda x: normal_(x, generator=generator), *sizes, **options)


@export
def randint(
    *args: Any,
    low: int = 0,
    high: int | None = None,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    dtype: DType | None = None,
    **options: Any,
) -> Tensor:
    """Draw integers, called as `randint(high, size)` or `randint(low, high, size)`."""
    values: list[Any] = [*args, *(value for value in (high, size) if value is not None)]
    if len(values) not in (2, 3) or not isinstance(values[-1], Sequence):
        raise ArgumentError(
            "randint: expected (high, size) or (low, high, size), with a tuple size."
        )
    *bounds, shape = [low, *values][-3:]
    options["dtype"] = dtype or dtypes.int64
    return filled(lambda x: random_(x, *bounds, generator=generator), shape, **options)


@export
def rand_like(input: Tensor, **options: Any) -> Tensor:
    return rand(input.shape, **like(input, options))


@export
def randn_like(input: Tensor, **options: Any) -> Tensor:
    return randn(input.shape, **like(input, options))


@export
def randint_like(input: Tensor, *bounds: int, **options: Any) -> Tensor:
    return randint(*bounds, size=input.shape, **like(input, options))


@export(only="Tensor")
def exponential_(self: Tensor, lambd: float = 1, *, generator: Generator | None = None) -> Tensor:
    if not lambd > 0:
        raise ArgumentError(f"exponential_: lambd must be positive, but is {lambd}.")
    return self.copy_((2.0**-60 - (-_draw_for("exponential_", self, generator)).log1p()) / lambd)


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


@export
def normal(
    mean: Tensor | Number, std: Tensor | Number, size: Sequence[int] = (), **options: Any
) -> Tensor:
    if isinstance(std, Tensor):
        assert_all(std >= 0, "normal: std must not be negative or NaN.")
    elif not std >= 0:
        raise ArgumentError(f"normal: std must not be negative, but is {std}.")
    if size and (isinstance(mean, Tensor) or isinstance(std, Tensor)):
        raise ArgumentError("normal: a tensor as mean or std gives the shape, so leave size out.")
    wanted = options.pop("requires_grad", False)
    with using(grad=False):
        model = mean + std
        unit = randn_like(model, **options) if isinstance(model, Tensor) else randn(size, **options)
        return finish(unit * std + mean, wanted)


@export(method=True)
def bernoulli(input: Tensor, *, generator: Generator | None = None) -> Tensor:
    _check_chances("bernoulli", input)
    return (draw(input, generator) < input).to(input.dtype)


@export
def randperm(n: int, *, dtype: DType | None = None, **options: Any) -> Tensor:
    dtype = dtype or dtypes.int64
    check_fits("randperm", dtype, n - 1)
    if n - 1 > 2 ** _DIGITS.get(dtype, 63):
        raise ArgumentError(f"randperm: {dtype.name} cannot hold each integer below {n}.")
    return rand(n, dtype=dtypes.float64, **options).argsort().to(dtype)


def exponential_race(weights: Tensor, generator: Generator | None = None) -> Tensor:
    """Divide weights by Exp(1) noise. Each is its row's largest in proportion to its weight."""
    return weights.double() / (2.0**-60 - (1 - draw(weights, generator, precise=True)).log())


def choices(weights: Tensor, count: int, generator: Generator | None = None) -> Tensor:
    """Draw `count` indices for each row of weights, with replacement."""
    if count == 1:  # in fewer launches
        return exponential_race(weights, generator).argmax(-1, True)
    ends = weights.double().cumsum(-1)
    points = draw(ends.new_empty(*ends.shape[:-1], count), generator, precise=True)
    return searchsorted(ends[..., :-1], points * ends[..., -1:], right=True)


@export(method=True)
def multinomial(
    input: Tensor,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """Draw indices in proportion to the weights along the last axis."""
    if input.ndim not in (1, 2):
        raise ShapeError(f"multinomial: expected 1 or 2 dims of weights, not {tuple(input.shape)}.")
    weights, needed = input.detach(), 1 if replacement else num_samples
    valid = ((weights >= 0) & weights.isfinite()).all() & ((weights > 0).sum(-1) >= needed).all()
    rule = (
        f"multinomial: cannot draw {num_samples} from these weights. They must be finite and "
        f"not negative, with at least {needed} above 0 in each row."
    )
    if num_samples < 1 or needed > weights.shape[-1]:
        raise ArgumentError(rule)
    assert_all(valid, rule)
    if not replacement and num_samples > 1:
        return exponential_race(weights, generator).topk(num_samples).indices
    return choices(weights, num_samples, generator)
