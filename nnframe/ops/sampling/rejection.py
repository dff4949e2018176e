"""Rejection samplers for the gamma, Poisson, binomial and von Mises distributions.

They work in float64, in rounds: each makes one proposal for every element. The number of rounds is
fixed, so a sampler reads no value under `nf.compile`. Eager mode works only on the elements
that are still open, with the same results and the same state of the generator.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from nnframe.core.dispatch import apply
from nnframe.core.modes import are_reads_costly
from nnframe.core.op import Op
from nnframe.core.runtime.backend import backend_of
from nnframe.core.tensor import Tensor
from nnframe.ops.assertion import assert_all
from nnframe.ops.elementwise.binary import where
from nnframe.ops.fused import Fused
from nnframe.ops.io.interop import from_numpy, host_values
from nnframe.ops.pointwise import pointwise
from nnframe.ops.random import Generator, draw, draw_open, skip_draws
from nnframe.ops.registry import export
from nnframe.ops.sampling.factories import check_floating
from nnframe.ops.shape.rearrange import broadcast_tensors

FAILURE = 1e-10  # the chance that no round accepts an element, which then gets a typical value
SMALL_MEAN = 10  # counts with a smaller mean are drawn by inversion
MAX_SMALL_COUNT = 45  # which they pass with a chance below 1e-15
USUAL_COUNT = 12  # eager mode counts further only where it has to
MIN_CHOSEN = 1024  # elements; to choose fewer saves no time


def _is_needed(mask: Tensor) -> bool:
    return are_reads_costly() or bool(mask.any())


def _where(
    mask: Tensor, function: Callable[..., Tensor], other: Tensor, *operands: Tensor
) -> Tensor:
    """Return `where(mask, function(*operands), other)`, perhaps by writing to `other`.

    A large tensor on the CPU has only the chosen elements computed. Their number is rounded up to
    a power of two, as each new shape costs a trace.
    """
    size = mask.numel()
    if size >= 4 * MIN_CHOSEN and not (
        are_reads_costly() or backend_of(mask.device).is_asynchronous
    ):
        chosen = np.flatnonzero(host_values("a sampler", mask))
        count = max(MIN_CHOSEN, 1 << len(chosen).bit_length())
        if len(chosen) and count <= size // 2:
            places = from_numpy(np.resize(chosen, count))
            values = function(*(x.reshape(size)[places] for x in operands))
            return other.reshape(size).index_copy_(0, places, values).view(mask.shape)
    return where(mask, function(*operands), other)


@Fused
def _proposed(propose: Callable[..., Tensor], *operands: Tensor) -> Tensor:
    u, v, w = (x.double() for x in operands[:3])
    return propose(u, v, w + 2.0**-25, *operands[3:])


def _first_accepted(
    propose: Callable[..., Tensor],
    rejection_rate: float,
    typical: Tensor,
    *params: Tensor,
    settled: Tensor | None = None,
    generator: Generator | None = None,
) -> Tensor:
    """Repeat `propose(u, v, w, *params)`, which maps three uniforms to a sample or to NaN.

    `settled` has the elements that need no proposal, and NaN for the others.
    """
    found = typical.new_full(typical.shape, math.nan) if settled is None else settled
    model, rounds = typical.expand(3, *typical.shape), math.log(FAILURE, rejection_rate)
    for remaining in range(math.ceil(rounds), 0, -1):
        if not _is_needed(is_open := found.isnan()):
            skip_draws(remaining, found.device, generator)
            return found
        noise = draw(model, generator).unbind()
        found = _where(is_open, partial(_proposed, propose), found, *noise, *params)
    return where(found.isnan(), typical, found)


def _quick_log(x: Tensor) -> Tensor:
    """Take a logarithm in float32, which has vector code, where only 24 random bits went in."""
    return x.float().log().double()


def _propose_gamma(u: Tensor, v: Tensor, w: Tensor, d: Tensor) -> Tensor:
    """Propose log(x / d) for the shape d + 1/3, after Marsaglia and Tsang (2000)."""
    normal = (-2 * _quick_log(1 - u)).sqrt() * (2 * math.pi * v).float().cos()
    t = normal / (9 * d).sqrt()
    log_cube = 3 * t.log1p()
    is_accepted = _quick_log(w) < normal * normal / 2 + d * (log_cube - t * (3 + t * (3 + t)))
    return where(is_accepted, log_cube, math.nan)


def _slope_by_series(a: Tensor, log_x: Tensor) -> Tensor:
    """Differentiate the power series of the incomplete gamma function, for x up to 2."""
    x, term, gap = log_x.exp(), 1 / a, (a + 1).digamma() - log_x
    total = term * gap
    for n in range(1, 18):
        step = 1 / (a + n)
        term, gap = term * x * step, gap + step
        total = total + term * gap
    return total


def _slope_by_quadrature(a: Tensor, log_x: Tensor) -> Tensor:
    """Integrate the score over the tail on which it has one sign, by Gauss-Legendre in log x."""
    x, score = log_x.exp(), log_x - a.digamma()
    depth, gap = 22, (x - a).abs()  # the tail ends where the density has fallen by exp(-depth)
    end = where(score > 0, 2, -2) * depth / (gap + (gap * gap + 2 * depth * x).sqrt())
    for _ in range(3):  # Newton's method
        growth = x * end.expm1()
        end = end - (growth - a * end - depth) / (growth + x - a)
    total = 0 * x
    for node, weight in zip(*np.polynomial.legendre.leggauss(18)):
        t = end * float((node + 1) / 2)
        total = total + float(weight / 2) * (score + t) * (a * t - x * t.expm1()).exp()
    return total * end


@pointwise
def _gamma_slope(a: Tensor, log_x: Tensor) -> Tensor:
    """Return d log(x) / da at a fixed value of the gamma distribution's CDF."""
    is_small = log_x < math.log(2)
    by_series = _slope_by_series(a, where(is_small, log_x, 0))
    return where(is_small, by_series, _slope_by_quadrature(a, where(is_small, 1, log_x)))


# Gives the logarithm of a sample its implicit reparameterisation gradient (Figurnov et al., 2018).
IMPLICIT_GAMMA = Op(
    "implicit_gamma",
    lambda attrs, a, log_x: log_x.like(log_x.dtype),
    forward=lambda attrs, a, log_x: log_x.clone(),
    operands="a log_x -> out",
    gradients=(lambda g, a, out: g * _gamma_slope(a, out), None),
)


def log_standard_gamma(concentration: Tensor) -> Tensor:
    """Draw the logarithms of gamma variates of rate 1, as float64, with their gradient.

    The variates themselves underflow where the concentration is small.
    """
    attached = concentration.double()
    a = attached.detach()
    is_small = a < 1
    d = (a + is_small) - 1 / 3
    log_x = d.log() + _first_accepted(_propose_gamma, 0.05, d.new_zeros(()).expand(d.shape), d)
    if _is_needed(is_small):  # from the shape a + 1 down to a
        log_x = log_x + where(is_small, draw_open(a).log() / a, 0)
    else:
        skip_draws(2, a.device)
    result: Tensor = apply(IMPLICIT_GAMMA, (attached, log_x))
    return result


def stirling_error(x: Tensor) -> Tensor:
    """Return lgamma(x) minus Stirling's formula, to 1e-4 at x = 1 and to 1e-12 from x = 10."""
    return 1 / (12 * x + (2 / 5) / (x + (53 / 210) / (x + (195 / 371) / x)))


def _log_poisson(k: Tensor, rate: Tensor) -> Tensor:
    """Return the log-probability of the count k to about 1e-5, which is enough to accept it by.

    No large terms cancel, as near the mean the deviance is the series of an inverse tanh.
    """
    n = k + 1
    gap, ratio = rate - n, (rate / n).float()
    v, log_ratio = (gap / (rate + n)).float(), ratio.log()
    gap, n, square = gap.float(), n.float(), v * v
    near = v * (gap - 2 * n * square * (1 / 3 + square * (1 / 5 + square * (1 / 7))))
    deviance = where(square < 0.01, near, gap - n * log_ratio)
    return (-(2 * math.pi * n).log() / 2 - log_ratio - deviance - stirling_error(n)).double()


@Fused
def _count_up_to(most: int, u: Tensor, chance: Tensor, a: Tensor, b: Tensor) -> Tensor:
    count = 0 * u
    for k in range(1, most + 1):
        u = u - chance
        count, chance = count + (u > 0), chance * (a + b * (1 / k)).relu()
    return count


def _count_by_inversion(
    is_small: Tensor, log_chance: Tensor, a: Tensor, b: Tensor, generator: Generator | None
) -> Tensor:
    """Invert the CDF of a count with this log p(0), and with p(k) / p(k - 1) = a + b / k.

    The elements that are not small get NaN.
    """
    if not _is_needed(is_small):
        skip_draws(2, b.device, generator)
        return b.new_full(b.shape, math.nan)
    operands = draw_open(b, generator), log_chance.exp(), a, b
    if are_reads_costly():
        return where(is_small, _count_up_to(MAX_SMALL_COUNT, *operands), math.nan)
    count = where(is_small, _count_up_to(USUAL_COUNT, *operands), math.nan)
    if (is_cut := count == USUAL_COUNT).any():
        return _where(is_cut, partial(_count_up_to, MAX_SMALL_COUNT), count, *operands)
    return count


def _transformed(u: Tensor, v: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Return the offset that Hörmann's transformed rejection (1993) proposes, and its slope."""
    centred = u + v * 2.0**-24 - 0.5
    margin = 0.5 - centred.abs()
    return (2 * a / margin + b) * centred, a / (margin * margin) + b


def _propose_poisson(u: Tensor, v: Tensor, w: Tensor, rate: Tensor) -> Tensor:
    """Propose by the algorithm PTRS, whose constants these are."""
    b = 0.931 + 2.53 * rate.sqrt()
    offset, slope = _transformed(u, v, 0.02483 * b - 0.059, b)
    k, hat = (rate + offset + 0.43).floor(), (1.1239 + 1.1328 / (b - 3.4)) / slope
    return where((k >= 0) & (_quick_log(w * hat) <= _log_poisson(k, rate)), k, math.nan)


@export(cached=False)
def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Draw a count for each rate."""
    check_floating("poisson", input)
    rate = input.detach().double()
    assert_all(rate >= 0, "poisson: the rates must not be negative or NaN.")
    zeros = rate.new_zeros(()).expand(rate.shape)
    few = _count_by_inversion(rate < SMALL_MEAN, -rate, zeros, rate, generator)
    found = _first_accepted(
        _propose_poisson, 0.26, rate.floor(), rate, settled=few, generator=generator
    )
    return found.to(input.dtype)


@Fused
def _log_binomial(k: Tensor, n: Tensor, p: Tensor) -> Tensor:
    """Return the log-probability of k successes, plus a term that depends on n alone."""
    return _log_poisson(k, n * p) + _log_poisson(n - k, n * (1 - p))


def _propose_binomial(
    u: Tensor, v: Tensor, w: Tensor, n: Tensor, p: Tensor, peak: Tensor
) -> Tensor:
    """Propose by the algorithm BTRS, whose constants these are."""
    stddev = (n * p * (1 - p)).sqrt()
    b = 1.15 + 2.53 * stddev
    offset, slope = _transformed(u, v, 0.0248 * b + 0.01 * p - 0.0873, b)
    k, hat = (n * p + offset + 0.5).floor(), (2.83 + 5.1 / b) * stddev / slope
    is_accepted = (k >= 0) & (k <= n) & (_quick_log(w * hat) <= _log_binomial(k, n, p) - peak)
    return where(is_accepted, k, math.nan)


@export(cached=False)
def binomial(count: Tensor, prob: Tensor, generator: Generator | None = None) -> Tensor:
    """Draw the number of successes in `count` trials."""
    check_floating("binomial", count)
    n, chance = broadcast_tensors(count.detach().double(), prob.detach().double())
    assert_all(
        (n >= 0) & (n - n.floor() == 0) & (chance >= 0) & (chance <= 1),
        "binomial: the counts must be whole and not negative, and the probabilities from 0 to 1.",
    )
    p = chance.minimum(1 - chance)  # count the rarer outcome
    odds, is_small = p / (1 - p), n * p < SMALL_MEAN
    log_none = n * (-p).log1p() if _is_needed(is_small) else n
    few = _count_by_inversion(is_small, log_none, -odds, (n + 1) * odds, generator)
    mode = ((n + 1) * p).floor()
    peak = _log_binomial(mode, n, p) if _is_needed(~is_small) else mode
    rarer = _first_accepted(
        _propose_binomial, 0.3, mode, n, p, peak, settled=few.minimum(n), generator=generator
    )
    return where(chance > 0.5, n - rarer, rarer).to(count.dtype)


def _propose_angle(u: Tensor, v: Tensor, w: Tensor, kappa: Tensor) -> Tensor:
    """Propose from a wrapped Cauchy distribution, after Best and Fisher (1979).

    Half angles keep the digits that cosines near 1 would lose at a large concentration.
    """
    least = (1 + 1 / ((1 + 4 * kappa * kappa).sqrt() + 2 * kappa)) / 2
    tangent = (least / (least + 2 * kappa)).sqrt() * (math.pi * (u + v * 2.0**-24 - 0.5)).tan()
    c = least + 2 * kappa * tangent.square() / (1 + tangent.square())
    return where(w <= c * (1 - c).exp(), 2 * tangent.atan(), math.nan)


def von_mises(concentration: Tensor) -> Tensor:
    """Draw float64 angles around 0."""
    kappa = concentration.detach().double()
    return _first_accepted(_propose_angle, 0.35, 0 * kappa, kappa)
