"""The binomial distribution."""

from __future__ import annotations

from collections.abc import Sequence

from nnframe.core.dtypes import DType, float64
from nnframe.core.tensor import Tensor
from nnframe.distributions import constraints
from nnframe.distributions.parameters import Chance
from nnframe.distributions.precision import computed_in
from nnframe.distributions.special import log_choose, weighted
from nnframe.distributions.utils import cached_finfo
from nnframe.errors import ArgumentError
from nnframe.ops.assertion import assert_all
from nnframe.ops.creation import arange
from nnframe.ops.registry import RealOperand
from nnframe.ops.sampling.rejection import binomial


def check_countable(op: str, count: RealOperand, dtype: DType) -> None:
    """Refuse a number of trials that half precision cannot count to."""
    if dtype.itemsize == 2:
        limit = int(2 / cached_finfo(dtype).eps)
        rule = f"{op}: {dtype.name} cannot count beyond {limit}. Pass float32 probs or logits."
        if isinstance(count, Tensor):
            assert_all(count <= limit, rule)
        elif count > limit:
            raise ArgumentError(rule)


@computed_in(float64)
class Binomial(Chance):
    arg_constraints = {"total_count": constraints.nonnegative_integer, **Chance.arg_constraints}
    has_enumerate_support = True
    total_count: Tensor

    def __init__(
        self,
        total_count: RealOperand = 1,
        probs: RealOperand | None = None,
        logits: RealOperand | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._store_chance(probs, logits, validate_args, total_count=total_count)
        check_countable("Binomial", total_count, self._first.dtype)

    @constraints.dependent_property(is_discrete=True)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def mode(self) -> Tensor:
        return ((self.total_count + 1) * self.probs).floor().minimum(self.total_count)

    @property
    def variance(self) -> Tensor:
        return self.mean * self._complement

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return binomial(self.total_count.expand(self._extended_shape(sample_shape)), self.probs)

    def _log_mass(self, k: Tensor) -> Tensor:
        n, (failure, success) = self.total_count, self._log_chances()
        return log_choose(n, k) + weighted(k, success) + weighted((n - k).relu(), failure)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_mass(value)

    def _counts(self, expand: bool) -> Tensor:
        n = self.total_count
        return self._enumerated(arange(int(n.max()) + 1, dtype=n.dtype, device=n.device), expand)

    def entropy(self) -> Tensor:
        log_mass = self._log_mass(self._counts(expand=False))
        return -weighted(log_mass.exp(), log_mass).sum(0)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        if self.total_count.min() != self.total_count.max():
            raise self._lacks("enumerate_support where total_count varies")
        return self._counts(expand)
