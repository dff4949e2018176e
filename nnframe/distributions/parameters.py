"""The parameters that several families share: location and scale, probs or logits, temperature."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Self

from nnframe.core.dtypes import DType
from nnframe.core.spec import Size
from nnframe.core.tensor import Tensor
from nnframe.distributions import constraints
from nnframe.distributions.distribution import Distribution, as_floats
from nnframe.distributions.precision import widened
from nnframe.distributions.special import finite_log, log_sigmoid, weighted
from nnframe.distributions.utils import lazy_property, logits_to_probs, probs_to_logits
from nnframe.errors import ArgumentError, ShapeError
from nnframe.ops.elementwise.binary import where
from nnframe.ops.elementwise.define import broadcast_shape
from nnframe.ops.registry import RealOperand
from nnframe.ops.sampling.categorical import choices


class LocationScale(Distribution):
    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    has_rsample = True
    loc: Tensor
    scale: Tensor

    def __init__(
        self, loc: RealOperand, scale: RealOperand, validate_args: bool | None = None
    ) -> None:
        self._store_scalars(validate_args, loc=loc, scale=scale)

    def _standardized(self, value: Tensor) -> Tensor:
        return (value - self.loc) / self.scale


class _ProbsOrLogits(Distribution):
    def _given(self, probs: RealOperand | None, logits: RealOperand | None) -> tuple[str, Any]:
        if (probs is None) == (logits is None):
            raise ArgumentError(f"{type(self).__name__}: pass either probs or logits.")
        return ("logits", logits) if probs is None else ("probs", probs)

    @property
    def _is_logits(self) -> bool:
        return "logits" in self._stored

    @property
    def param_shape(self) -> Size:
        return self._first.shape


class Chance(_ProbsOrLogits):
    """The chance of a success, given as a probability or as its log-odds."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}

    def __init__(
        self,
        probs: RealOperand | None = None,
        logits: RealOperand | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._store_chance(probs, logits, validate_args)

    def _store_chance(
        self,
        probs: RealOperand | None,
        logits: RealOperand | None,
        validate_args: bool | None,
        **others: RealOperand,
    ) -> None:
        name, given = self._given(probs, logits)
        self._store_scalars(validate_args, **{name: given}, **others)

    @lazy_property
    def probs(self) -> Tensor:
        return logits_to_probs(self.logits, is_binary=True)

    @lazy_property
    @widened
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs, is_binary=True)

    @property
    def _complement(self) -> Tensor:
        """The chance of a failure, which logits give without cancellation."""
        return (-self.logits).sigmoid() if self._is_logits else 1 - self.probs

    def _log_chances(self) -> tuple[Tensor, Tensor]:
        """Return the log-probabilities of a failure and a success, however unlikely either is."""
        if self._is_logits:
            return log_sigmoid(-self.logits), log_sigmoid(self.logits)
        p = self.probs
        failure = where(p < 0.5, (-p.clamp(max=0.5)).log1p(), finite_log(1 - p))
        return failure, finite_log(p)


class Choice(_ProbsOrLogits):
    """Categories lie along the last dim of `probs` or `logits`, which need not be normalised."""

    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}
    _is_vector = True  # whether an event has a number for each category, or is an index
    _unrounded: Tensor  # in half precision, the normalised parameter as float32

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        name, given = self._given(probs, logits)
        if not isinstance(given, Tensor) or not given.ndim or not given.shape[-1]:
            raise ArgumentError(
                f"{type(self).__name__}: {name} must be a tensor with categories in its last dim."
            )
        (given,) = as_floats(given)
        x = given.to(given.dtype.compute)
        x = x.log_softmax(-1) if probs is None else x / x.sum(-1, True)
        stored = {name: x} if x.dtype is given.dtype else {name: x.to(given.dtype), "_unrounded": x}
        self._store(x.shape[:-1], x.shape[-1:] if self._is_vector else (), validate_args, **stored)
        if probs is not None:
            self._require_in(constraints.nonnegative, name, given)

    @lazy_property
    @widened
    def probs(self) -> Tensor:
        return self.logits.exp()

    @lazy_property
    @widened
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs)

    def _in(self, dtype: DType) -> Self:
        new = super()._in(dtype)
        if new is not self and "_unrounded" in self._stored:
            setattr(new, self._stored[0], new._unrounded)
        return new

    def _draw_indices(self, sample_shape: Sequence[int]) -> Tensor:
        shape = self._extended_shape(sample_shape)[: len(sample_shape) + len(self.batch_shape)]
        probs = self._in(self._first.dtype.compute).probs.detach()
        return choices(probs, math.prod(sample_shape)).movedim(-1, 0).contiguous().view(shape)

    def _log_prob_at(self, index: Tensor) -> Tensor:
        shape = broadcast_shape(f"{type(self).__name__}.log_prob", index.shape, self.batch_shape)
        return self.logits.expand(*shape, -1).gather(-1, index.expand(shape)[..., None]).squeeze(-1)

    @widened
    def _entropy_of_a_draw(self) -> Tensor:
        return -weighted(self.probs, self.logits).sum(-1)


class Tempered(Distribution):
    """A relaxation of a discrete family, which it approaches as the temperature falls to 0."""

    has_rsample, _unexpanded = True, ("temperature",)
    temperature: Tensor

    def _store_temperature(self, temperature: RealOperand) -> None:
        op, like = type(self).__name__, self._first
        if not isinstance(temperature, Tensor):
            temperature = like.new_full((), temperature, dtype=like.dtype.compute)
        shape = (*self.batch_shape, *[1] * len(self.event_shape))
        if broadcast_shape(op, temperature.shape, shape) != shape:
            raise ShapeError(f"{op}: the temperature {tuple(temperature.shape)} exceeds {shape}.")
        self.temperature = temperature.to(like.dtype.compute)
        self._stored += ("temperature",)
        self._require_in(constraints.positive, "temperature", temperature)
