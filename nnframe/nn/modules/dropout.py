"""Dropout layers. The numbered ones drop whole channels."""

from __future__ import annotations

from nnframe.core.tensor import Tensor
from nnframe.nn.functional.dropout import check_probability
from nnframe.nn.modules.module import Module
from nnframe.nn.modules.signature import F
from nnframe.nn.modules.utils import option, settings


class _DropoutNd(Module):
    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        self.p = option(self, p)
        self.inplace = inplace
        check_probability(type(self).__name__, p)

    def extra_repr(self) -> str:
        return settings(self, "p", "inplace")


class Dropout(_DropoutNd):
    def forward(self, input: Tensor) -> Tensor:
        return F.dropout(input, self.p, self.training, self.inplace)


class Dropout1d(_DropoutNd):
    def forward(self, input: Tensor) -> Tensor:
        return F.dropout1d(input, self.p, self.training, self.inplace)


class Dropout2d(_DropoutNd):
    def forward(self, input: Tensor) -> Tensor:
        return F.dropout2d(input, self.p, self.training, self.inplace)


class Dropout3d(_DropoutNd):
    def forward(self, input: Tensor) -> Tensor:
        return F.dropout3d(input, self.p, self.training, self.inplace)


class AlphaDropout(_DropoutNd):
    """The dropout for SELU, which keeps a mean of 0 and a variance of 1."""

    def forward(self, input: Tensor) -> Tensor:
        return F.alpha_dropout(input, self.p, self.training)


class FeatureAlphaDropout(_DropoutNd):
    """`AlphaDropout` of whole channels."""

    def forward(self, input: Tensor) -> Tensor:
        return F.feature_alpha_dropout(input, self.p, self.training)
