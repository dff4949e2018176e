"""`kl_divergence`, which finds the rule for a pair of families, and `register_kl`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

from nnframe.core.dtypes import DType, float64
from nnframe.core.tensor import Tensor
from nnframe.distributions.distribution import Distribution
from nnframe.distributions.precision import widened
from nnframe.errors import DTypeError, ShapeError, warn
from nnframe.ops.elementwise.define import broadcast_shape

Rule = Callable[[Any, Any], Tensor]
R = TypeVar("R", bound=Rule)

_KL_REGISTRY: dict[tuple[type, type], Rule] = {}
_chosen: dict[tuple[type, type], Rule | None] = {}


def register_kl(type_p: type[Distribution], type_q: type[Distribution]) -> Callable[[R], R]:
    """Decorate the function `rule(p, q)` for two families and their subclasses."""
    for kind in type_p, type_q:
        if not (isinstance(kind, type) and issubclass(kind, Distribution)):
            raise DTypeError(f"register_kl: expected subclasses of Distribution, not {kind!r}.")

    def register(rule: R) -> R:
        _KL_REGISTRY[type_p, type_q] = rule
        _chosen.clear()
        return rule

    return register


def closed_form(
    type_p: type[Distribution], type_q: type[Distribution], least: DType = float64
) -> Callable[[R], R]:
    """Register a formula of two families' parameters, which runs in the dtype `least` or wider."""

    def register(formula: R) -> R:
        register_kl(type_p, type_q)(widened(formula, least))
        return formula

    return register


def infinite(p: Distribution, q: Distribution) -> Tensor:
    """Return the divergence where p can give values that q cannot."""
    shape = broadcast_shape("kl_divergence", p.batch_shape, q.batch_shape)
    return p._first.new_full(shape, math.inf)


def _choose(p: type, q: type) -> Rule | None:
    """Return the rule for the nearest base classes. Where two compete, p's decides."""
    pairs = [(a, b) for a in p.__mro__ for b in q.__mro__ if (a, b) in _KL_REGISTRY]
    if not pairs:
        return None
    nearest, rival = pairs[0], min(pairs, key=lambda pair: q.__mro__.index(pair[1]))
    if _KL_REGISTRY[rival] is not _KL_REGISTRY[nearest]:
        warn(
            f"kl_divergence: two rules fit {p.__name__} and {q.__name__}. Settle it with "
            f"register_kl({nearest[0].__name__}, {rival[1].__name__}).",
            RuntimeWarning,
        )
    return _KL_REGISTRY[nearest]


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """Return KL(p ‖ q) for each member of the batch, or raise if no closed form is registered."""
    if (kinds := (type(p), type(q))) not in _chosen:
        _chosen[kinds] = _choose(*kinds)
    if (rule := _chosen[kinds]) is None:
        raise NotImplementedError(
            f"kl_divergence: nnframe has none from {type(p).__name__} to {type(q).__name__}. "
            "Add one with register_kl, or average log_prob over samples."
        )
    if p.event_shape != q.event_shape:
        raise ShapeError(
            f"kl_divergence: the event shapes {tuple(p.event_shape)} and {tuple(q.event_shape)} "
            "differ."
        )
    return rule(p, q)
