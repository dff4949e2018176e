"""The fused op under layer and RMS normalisation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from nnframe.core.dispatch import apply
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import Spec
from nnframe.core.tensor import Tensor


class LayerNormOptions(NamedTuple):
    """The inputs are x, then perhaps a weight, and after a weight perhaps a bias."""

    dims: int  # how many of the last ones
    eps: float
    centers: bool


def affine(y: Tensor, weight: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


def _definition(how: LayerNormOptions, x: Tensor, *parameters: Tensor) -> Tensor:
    dims = tuple(range(-how.dims, 0))
    if how.centers:
        x = x - x.mean(dims, True)
    return affine(x * (x.square().mean(dims, True) + how.eps).rsqrt(), *parameters)


def _backward(
    call: Call, needs: tuple[bool, ...], grads: Sequence[Tensor], *saved: Tensor
) -> Sequence[Tensor]:
    results: list[Tensor] = apply(LAYER_NORM_GRAD, (grads[0], *saved[:2]), call.attrs)
    return results[: len(saved)]


def _gradient_shapes(how: LayerNormOptions, g: Spec, x: Spec, *weight: Spec) -> tuple[Spec, ...]:
    row = x.new(x.shape[-how.dims :])
    return x.new(x.shape), row, row


LAYER_NORM = Op(
    "layer_norm", lambda how, x, *_: x.new(x.shape), definition=_definition, backward=_backward
)
LAYER_NORM_GRAD = Op("layer_norm_grad", _gradient_shapes)
