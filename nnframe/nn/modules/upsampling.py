"""Layers that resize images, or trade their pixels for channels."""

from __future__ import annotations

from functools import partial

from nnframe.nn import functional as F
from nnframe.nn.functional.resampling import Factors
from nnframe.nn.modules.activation import Stateless
from nnframe.ops.checks import Sizes


class Upsample(Stateless, function=F.interpolate):
    size: Sizes | None = None
    scale_factor: Factors | None = None
    mode: str = "nearest"
    align_corners: bool | None = None
    recompute_scale_factor: bool | None = None


class UpsamplingNearest2d(Stateless, function=F.interpolate):
    size: Sizes | None = None
    scale_factor: Factors | None = None


class UpsamplingBilinear2d(
    Stateless, function=partial(F.interpolate, mode="bilinear", align_corners=True)
):
    size: Sizes | None = None
    scale_factor: Factors | None = None


class PixelShuffle(Stateless, function=F.pixel_shuffle):
    upscale_factor: int


class PixelUnshuffle(Stateless, function=F.pixel_unshuffle):
    downscale_factor: int


class Unfold(Stateless, function=F.unfold):
    kernel_size: Sizes
    dilation: Sizes = 1
    padding: Sizes = 0
    stride: Sizes = 1


class Fold(Stateless, function=F.fold):
    output_size: Sizes
    kernel_size: Sizes
    dilation: Sizes = 1
    padding: Sizes = 0
    stride: Sizes = 1
