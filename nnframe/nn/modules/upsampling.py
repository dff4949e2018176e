"""Layers that resize signals, images and volumes."""

from __future__ import annotations

from nnframe.core.tensor import Tensor
from nnframe.nn.functional.upsampling import Factors
from nnframe.nn.modules.module import Module
from nnframe.nn.modules.signature import F
from nnframe.nn.modules.utils import option, settings
from nnframe.ops.checks import Sizes


class Upsample(Module):
    mode = "nearest"
    align_corners: bool | None = None
    recompute_scale_factor: bool | None = None

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: Factors | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__()
        self.size = option(self, size)
        self.scale_factor = float(scale_factor) if isinstance(scale_factor, int) else scale_factor
        self.mode, self.align_corners = mode, align_corners
        self.recompute_scale_factor = recompute_scale_factor

    def forward(self, input: Tensor) -> Tensor:
        options = self.mode, self.align_corners, self.recompute_scale_factor
        return F.interpolate(input, self.size, self.scale_factor, *options)

    def extra_repr(self) -> str:
        return f"{settings(self, size=None, scale_factor=None)}, mode={self.mode!r}"


class UpsamplingNearest2d(Upsample):
    def __init__(self, size: Sizes | None = None, scale_factor: Factors | None = None) -> None:
        super().__init__(size, scale_factor)


class UpsamplingBilinear2d(Upsample):
    mode, align_corners = "bilinear", True

    def __init__(self, size: Sizes | None = None, scale_factor: Factors | None = None) -> None:
        super().__init__(size, scale_factor, "bilinear", align_corners=True)
