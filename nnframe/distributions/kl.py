"""The Kullback-Leibler divergence."""

from __future__ import annotations

import math

from nnframe.core.tensor import Tensor
from nnframe.distributions.categorical import Categorical
from nnframe.distributions.normal import Normal
from nnframe.ops.binary import where


def kl_divergence(p: Normal | Categorical, q: Normal | Categorical) -> Tensor:
    if isinstance(p, Normal) and isinstance(q, Normal):
        ratio = (p.scale / q.scale).square()
        return (ratio + ((p.loc - q.loc) / q.scale).square() - 1 - ratio.log()) / 2
    if isinstance(p, Categorical) and isinstance(q, Categorical):
        terms = p.probs * where((p.probs == 0) | (q.probs == 0), 0, p.logits - q.logits)
        return where((q.probs == 0) & (p.probs > 0), math.inf, terms).sum(-1)
    raise NotImplementedError(
        f"kl_divergence: nnframe has none from {type(p).__name__} to {type(q).__name__}."
    )
