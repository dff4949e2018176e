"""Layers that compare two batches of vectors."""

from __future__ import annotations

from typing import Any

from nnframe.core.tensor import Tensor
from nnframe.nn.modules.module import Module
from nnframe.nn.modules.signature import F
from nnframe.nn.modules.utils import option


class CosineSimilarity(Module):
    def __init__(self, dim: int = 1, eps: float = 1e-8) -> None:
        super().__init__()
        self.dim = option(self, dim)
        self.eps = eps

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return F.cosine_similarity(x1, x2, self.dim, self.eps)


class PairwiseDistance(Module):
    def __init__(self, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> None:
        super().__init__()
        self.norm = option(self, p)
        self.eps, self.keepdim = eps, keepdim

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return F.pairwise_distance(x1, x2, self.norm, self.eps, self.keepdim)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Read version 1 of the pickle too, which holds the norm's degree as `p`."""
        super().__setstate__(state if "norm" in state else {**state, "norm": state["p"]})
