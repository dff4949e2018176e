"""Random numbers from Philox, whose state is a tensor: back ends and replays draw alike."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnframe.core import dtypes
from nnframe.core.caching.call_cache import constant
from nnframe.core.device import META, Device, DeviceLike, resolve
from nnframe.core.dispatch import Number, apply
from nnframe.core.dtypes import DType
from nnframe.core.modes import Recorder, using
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import Spec, row_major
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DeviceError, DTypeError, ShapeError
from nnframe.ops.assertion import assert_all
from nnframe.ops.checks import check_fits
from nnframe.ops.complex.views import fresh, view_as_real
from nnframe.ops.creation import empty, empty_like, filled, finish, like
from nnframe.ops.eager import is_unwatched, launches_one_by_one
from nnframe.ops.fused import Fused
from nnframe.ops.indexing.search import searchsorted
from nnframe.ops.reduce.reduction import Ranked
from nnframe.ops.registry import export

# The bits of each significand.
_DIGITS = {dtypes.bfloat16: 8, dtypes.float16: 11, dtypes.float32: 24, dtypes.float64: 53}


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
def _box_muller(u: Tensor, v: Tensor) -> Tensor:
    return (-2 * (1 - u).log()).sqrt() * (2 * math.pi * v).cos()


def _next_normal(spec: Spec, state: Tensor) -> Tensor:
    result: Tensor = _box_muller(_next(NEXT_UNIFORM, spec, state), _next(NEXT_UNIFORM, spec, state))
    return result


# Their kernels advance the state, which is an input, so they are never traced.
NEXT_UNIFORM = Op("next_uniform", UNIFORM.shapes, definition=_draw_and_advance)
NEXT_NORMAL = Op("next_normal", UNIFORM.shapes, definition=_next_normal)


def _next(op: Op, spec: Spec, state: Tensor) -> Tensor:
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
def _state_of(generator: Generator | None, device: Device) -> Tensor:
    generator = generator or default_generator(device)
    if generator.device is not device:
        raise DeviceError(
            f"the generator is on {generator.device} but the tensor is on {device}. "
            f'Use Generator("{device}").'
        )
    return generator._state


@Fused
def _joined(high: Tensor, low: Tensor) -> Tensor:
    return high.double() + low.double() * 2.0**-24


def draw(model: Tensor, generator: Generator | None = None, precise: bool = False) -> Tensor:
    """Draw uniforms in [0, 1), laid out like `model`: 24 bits as float32, or 48 as float64."""
    spec = model._spec.like(dtypes.float32)
    result = _next(NEXT_UNIFORM, spec, _state_of(generator, spec.device))
    return _joined(result, draw(model, generator)) if precise else result


@Fused
def _centred(high: Tensor, low: Tensor) -> Tensor:
    result: Tensor = _joined(high, low) + 2.0**-49
    return result


def draw_open(model: Tensor, generator: Generator | None = None) -> Tensor:
    """Draw float64 uniforms that are never 0 or 1, so that every quantile function is finite."""
    result: Tensor = _centred(draw(model, generator), draw(model, generator))
    return result


def skip_draws(count: int, device: Device, generator: Generator | None = None) -> None:
    """Advance a generator as `count` calls of `draw` would."""
    _state_of(generator, device)[1].add_(count)


def check_floating(op: str, x: Tensor) -> None:
    if not x.is_floating_point():
        raise DTypeError(
            f"{op}: expected a floating-point tensor, not {x.dtype.name}. See randint."
        )


def _draw_for(op: str, x: Tensor, generator: Generator | None) -> Tensor:
    check_floating(op, x)
    return draw(x, generator, precise=x.dtype is dtypes.float64)


def _unit_uniform(model: Tensor, generator: Generator | None) -> Tensor:
    if model.is_complex():
        return fresh(_unit_uniform(view_as_real(model), generator))
    unit = _draw_for("uniform_", model, generator)
    if model.dtype.itemsize > 2:
        return unit
    steps = 2.0 ** _DIGITS[model.dtype]  # rounding to nearest could reach 1
    return (unit * steps).floor() / steps


@export(only="Tensor")
def uniform_(
    self: Tensor,
    a: float = 0,
    b: float = 1,
    *,
    to: float | None = None,
    generator: Generator | None = None,
) -> Tensor:
    """Draw from `a` up to `b`, for which `to` is PyTorch's name."""
    b = b if to is None else to
    if a > b:
        raise ArgumentError(f"uniform_: the lower bound {a} is above the upper bound {b}.")
    if not math.isfinite(b - a):
        raise ArgumentError(f"uniform_: the bounds must be finite, but are {a} and {b}.")
    if self.is_complex():  # both parts have these bounds
        uniform_(view_as_real(self), a, b, generator=generator)
        return self
    check_fits("uniform_", self.dtype, a, b)
    unit = _unit_uniform(self, generator)
    return self.copy_(unit if (a, b) == (0, 1) else unit * (b - a) + a)


def _unit_normal(model: Tensor, generator: Generator | None) -> Tensor:
    if model.is_complex():  # each part has half of the variance
        return fresh(_unit_normal(view_as_real(model), generator) * math.sqrt(0.5))
    if model.dtype.compute is dtypes.float32:
        state = _state_of(generator, model._spec.device)
        return _next(NEXT_NORMAL, model._spec.like(dtypes.float32), state)
    unit: Tensor = _box_muller(*(_draw_for("normal_", model, generator) for _ in range(2)))
    return unit


@export(only="Tensor")
def normal_(
    self: Tensor, mean: float = 0, std: float = 1, *, generator: Generator | None = None
) -> Tensor:
    if not std >= 0:
        raise ArgumentError(f"normal_: std must not be negative, but is {std}.")
    unit = _unit_normal(self, generator)
    return self.copy_(unit if (mean, std) == (0, 1) else unit * std + mean)


@Fused
def _is_chance(p: Tensor) -> Tensor:
    return (p >= 0) & (p <= 1)


def _check_chances(op: str, p: Tensor) -> None:
    assert_all(_is_chance(p), f"{op}: the probabilities must lie between 0 and 1.")


@export(only="Tensor")
def bernoulli_(
    self: Tensor, p: float | Tensor = 0.5, *, generator: Generator | None = None
) -> Tensor:
    if isinstance(p, Tensor):
        _check_chances("bernoulli_", p)
    elif not 0 <= p <= 1:
        raise ArgumentError(f"bernoulli_: p must be between 0 and 1, but is {p}.")
    return self.copy_(draw(self, generator) < p)


def _whole_numbers(dtype: DType) -> int:
    if dtype.is_floating_point:
        return (1 << _DIGITS[dtype]) + 1
    return 2 if dtype is dtypes.bool_ else min(int(np.iinfo(dtype.numpy).max) + 1, (1 << 63) - 1)


@export(only="Tensor")
def random_(
    self: Tensor, *bounds: int | None, generator: Generator | None = None, **named: int | None
) -> Tensor:
    """Draw integers, called as `random_()`, `random_(to)` or `random_(from, to)`.

    Without `to`, or with None, they end where the dtype stops holding each one.
    """
    given = [*bounds, *(named.pop(name) for name in ("from", "to") if name in named)]
    if named or len(given) > 2:
        raise DTypeError("random_: expected the bounds (to) or (from, to), and no other.")
    start, end = [None, None, *given][-2:]
    low, high = start or 0, _whole_numbers(self.dtype) if end is None else end
    return self.copy_(_integers(self, low, high, generator))


@Fused
def _as_48_bits(high: Tensor, low: Tensor) -> Tensor:
    return (high * 2.0**24).long() * (1 << 24) + (low * 2.0**24).long()


def _integers(model: Tensor, low: int, high: int, generator: Generator | None) -> Tensor:
    if low >= high or low % 1 or high % 1:
        raise ArgumentError(
            f"randint: low must be less than high, and both whole, but they are {low} and {high}."
        )
    check_fits("randint", model.dtype, low, high - 1)
    bits: Tensor = _as_48_bits(draw(model, generator), draw(model, generator))
    if high - low > 1 << 32:  # 48 bits would favour some values
        bits = bits * (1 << 15) + (draw(model, generator) * 2.0**15).long()
    return bits % (high - low) + low if low else bits % high


def _drawn(sample: Callable[[Tensor], Tensor], *sizes: Any, **options: Any) -> Tensor:
    """Make a tensor of what `sample` draws for an empty one, without a copy if that can be."""

    def fill(model: Tensor) -> Tensor:
        values = sample(model)
        can_stand_in = values._spec is model._spec and not model.is_pinned()
        return values if can_stand_in else model.copy_(values)

    return filled(fill, *sizes, **options)


@export
def rand(*sizes: Any, generator: Generator | None = None, **options: Any) -> Tensor:
    return _drawn(lambda x: _unit_uniform(x, generator), *sizes, **options)


@export
def randn(*sizes: Any, generator: Generator | None = None, **options: Any) -> Tensor:
    return _drawn(lambda x: _unit_normal(x, generator), *sizes, **options)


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
    low, high, shape = [low, *values][-3:]
    options["dtype"] = dtype or dtypes.int64
    return _drawn(lambda x: _integers(x, low, high, generator), shape, **options)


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
    mean: Tensor | Number, std: Tensor | Number = 1, size: Sequence[int] = (), **options: Any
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


@Fused
def _is_below(uniform: Tensor, p: Tensor) -> Tensor:
    return (uniform < p).to(p.dtype)


@export(method=True)
def bernoulli(
    input: Tensor, p: float | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Draw 0 or 1 with the probabilities in `input`, or else all with the probability `p`."""
    if p is not None:
        return bernoulli_(empty_like(input), p, generator=generator)
    _check_chances("bernoulli", input)
    result: Tensor = _is_below(draw(input, generator), input)
    return result


@export
def randperm(n: int, *, dtype: DType | None = None, **options: Any) -> Tensor:
    dtype = dtype or dtypes.int64
    check_fits("randperm", dtype, n - 1)
    if n - 1 > 2 ** _DIGITS.get(dtype, 63):
        raise ArgumentError(f"randperm: {dtype.name} cannot hold each integer below {n}.")
    return rand(n, dtype=dtypes.float64, **options).argsort().to(dtype)


@Fused
def _over_exponential(weights: Tensor, high: Tensor, low: Tensor) -> Tensor:
    wide = weights.double()
    ratios: Tensor = wide / (2.0**-60 - (1 - _joined(high, low)).log())
    return ratios.where((wide >= 0) & (wide < math.inf), math.nan)


def _race(attrs: None, weights: Tensor, state: Tensor) -> Tensor:
    spec = weights._spec.like(dtypes.float32)
    high, low = _next(NEXT_UNIFORM, spec, state), _next(NEXT_UNIFORM, spec, state)
    result: Tensor = _over_exponential(weights, high, low)
    return result


def _winner(attrs: None, weights: Tensor, state: Tensor) -> list[Tensor]:
    return [*apply(NEXT_RACE, (weights, state), None).max(-1, True)]


def _winner_specs(attrs: None, weights: Spec, state: Spec) -> tuple[Spec, Spec]:
    shape = (*weights.shape[:-1], 1)
    return weights.new(shape, dtypes.float64), weights.new(shape, dtypes.int64)


# The ratios of dense weights, and each row's largest with its index. Like `NEXT_UNIFORM`, they
# advance the state.
NEXT_RACE = Op("next_race", lambda _, x, state: x.like(dtypes.float64), definition=_race)
NEXT_WINNER = Op("next_winner", _winner_specs, definition=_winner)


def exponential_race(weights: Tensor, count: int, generator: Generator | None = None) -> Ranked:
    """Divide weights by Exp(1) noise, and return the `count` largest ratios in each row.

    Each is the largest in proportion to its weight. One that is negative or not finite gives NaN.
    """
    weights, state = weights.detach(), _state_of(generator, weights.device)
    is_plain = weights.is_floating_point() and weights.numel() and weights._spec.is_dense(row_major)
    if not (is_plain and launches_one_by_one(weights)):
        ratios = _race(None, weights, state)
    elif count == 1:
        return Ranked(*apply(NEXT_WINNER, (weights, state), None))
    else:
        ratios = apply(NEXT_RACE, (weights, state), None)
    winners: Ranked = ratios.topk(count) if count > 1 else ratios.max(-1, True)
    return winners


def choices(weights: Tensor, count: int, generator: Generator | None = None) -> Tensor:
    """Draw `count` indices for each row of weights, with replacement."""
    if count == 1:  # in fewer launches
        return exponential_race(weights, 1, generator).indices
    ends = weights.double().cumsum(-1)
    points = draw(ends.new_empty(*ends.shape[:-1], count), generator, precise=True)
    return searchsorted(ends[..., :-1], points * ends[..., -1:], right=True)


@Fused
def _can_be_drawn(least: Tensor, most: Tensor) -> Tensor:
    return (least >= 0) & (most > 0) & most.isfinite()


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
    rule = (
        f"multinomial: cannot draw {num_samples} from these weights. They must be finite and "
        f"not negative, with at least {needed} above 0 in each row."
    )
    if num_samples < 1 or needed > weights.shape[-1]:
        raise ArgumentError(rule)
    if replacement and num_samples > 1:
        assert_all(_can_be_drawn(weights.amin(-1), weights.amax(-1)), rule)
        return choices(weights, num_samples, generator)
    winners = exponential_race(weights, num_samples, generator)
    assert_all(winners.values > 0, rule)  # NaN ranks first, and 0 wins only if nothing else is left
    return winners.indices
