"""The layer that interleaves groups of channels, as in ShuffleNet."""

from __future__ import annotations

from nnframe.core.tensor import Tensor
from nnframe.nn.modules.module import Module
from nnframe.nn.modules.signature import F
from nnframe.nn.modules.utils import option, settings


class ChannelShuffle(Module):
    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = option(self, groups)

    def forward(self, input: Tensor) -> Tensor:
        return F.channel_shuffle(input, self.groups)

    def extra_repr(self) -> str:
        return settings(self, "groups")
