"""Activations. Most are one formula, from which `pointwise` makes both passes."""

from __future__ import annotations

import math
from collections.abc import Callable

from nnframe.core.autocast import lowers, widens_on_gpu
from nnframe.core.caching.call_cache import cached
from nnframe.core.dtypes import DType
from nnframe.core.modes import thread
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.ops.checks import check_fits, same_dtype
from nnframe.ops.creation import zeros_like
from nnframe.ops.elementwise import unary
from nnframe.ops.elementwise.binary import where
from nnframe.ops.pointwise import pointwise
from nnframe.ops.random import draw

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _run(
    function: Callable[..., Tensor], inplace: bool, input: Tensor, *constants: object
) -> Tensor:
    if not inplace:
        return function(input, *constants)
    may_be_saved = thread.grad and input.requires_grad
    return input.copy_(function(input.clone() if may_be_saved else input, *constants))


def stable_logsigmoid(x: Tensor) -> Tensor:
    """Each side of 0 has its own form, so that neither it nor a derivative overflows."""
    negative = x < 0
    return where(negative, x, 0) - where(negative, x, -x).exp().log1p()


def _between(x: Tensor, low: float, high: float) -> Tensor:
    """Clamp `x`, with a gradient of 0 at the bounds themselves."""
    return where(x <= low, low, where(x >= high, high, x))


@pointwise
def _leaky_relu(x: Tensor, slope: float) -> Tensor:
    return where(x > 0, x, x * slope)


@pointwise
def _prelu(x: Tensor, slope: Tensor) -> Tensor:
    return where(x > 0, x, x * slope)


@pointwise
def _elu(x: Tensor, alpha: float, scale: float, width: float) -> Tensor:
    return scale * where(x > 0, x, alpha * (where(x > 0, 0, x) / width).expm1())


@pointwise
def _gelu(x: Tensor, approximate: str) -> Tensor:
    if approximate == "tanh":
        return 0.5 * x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh())
    return 0.5 * x * (1 + (x * math.sqrt(0.5)).erf())


@pointwise
def _silu(x: Tensor) -> Tensor:
    return x * x.sigmoid()


@pointwise
def _mish(x: Tensor) -> Tensor:
    return x * (-stable_logsigmoid(-x)).tanh()


@pointwise
def _softplus(x: Tensor, beta: float, threshold: float) -> Tensor:
    return where(x * beta > threshold, x, stable_logsigmoid(x * -beta) / -beta)


@pointwise
def _logsigmoid(x: Tensor) -> Tensor:
    return stable_logsigmoid(x)


@pointwise
def _hardtanh(x: Tensor, low: float, high: float) -> Tensor:
    return _between(x, low, high)


@pointwise
def _hardsigmoid(x: Tensor) -> Tensor:
    return (_between(x, -3, 3) + 3) / 6


@pointwise
def _hardswish(x: Tensor) -> Tensor:
    return x * (_between(x, -3, 3) + 3) / 6


@pointwise
def _threshold(x: Tensor, threshold: float, value: float) -> Tensor:
    return where(x <= threshold, value, x)


@pointwise
def _shrink(x: Tensor, width: float, shift: float) -> Tensor:
    return where(x.abs() <= width, 0, where(x > 0, x - shift, x + shift))


@pointwise
def _tanhshrink(x: Tensor) -> Tensor:
    return x - x.tanh()


@cached
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    return input.relu_() if inplace else unary.relu(input)


@cached
def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    return _run(_leaky_relu, inplace, input, negative_slope)


@cached
def relu_(input: Tensor) -> Tensor:
    return relu(input, inplace=True)


@cached
def leaky_relu_(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    return leaky_relu(input, negative_slope, inplace=True)


@cached
@lowers
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    if weight.numel() == 1:
        return _prelu(input, weight.view([1] * input.ndim))
    if weight.shape != input.shape[1:2]:
        raise ShapeError(
            f"prelu: expected 1 slope, or one for each channel of {tuple(input.shape)}, "
            f"but got {tuple(weight.shape)}."
        )
    return _prelu(input, weight.view(-1, *[1] * (input.ndim - 2)))


@cached
def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return _run(_elu, inplace, input, alpha, 1, 1)


@cached
def elu_(input: Tensor, alpha: float = 1.0) -> Tensor:
    return elu(input, alpha, inplace=True)


@cached
def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    if alpha == 0:
        raise ArgumentError("celu: alpha must not be 0, as the input is divided by it.")
    return _run(_elu, inplace, input, alpha, 1, alpha)


@cached
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    return _run(_elu, inplace, input, SELU_ALPHA, SELU_SCALE, 1)


@cached
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    if approximate not in ("none", "tanh"):
        raise ArgumentError(f'gelu: approximate must be "none" or "tanh", not {approximate!r}.')
    return _gelu(input, approximate)


@cached
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    return _run(_silu, inplace, input)


@cached
def mish(input: Tensor, inplace: bool = False) -> Tensor:
    return _run(_mish, inplace, input)


@cached
@widens_on_gpu
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    return _softplus(input, beta, threshold)


@cached
def logsigmoid(input: Tensor) -> Tensor:
    return _logsigmoid(input)


@cached
def softsign(input: Tensor) -> Tensor:
    return input / (1 + input.abs())


@cached
def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    if min_val > max_val:
        raise ArgumentError(f"hardtanh: min_val {min_val} is above max_val {max_val}.")
    if isinstance(input, Tensor) and not input.is_floating_point():
        if int(min_val) < 0 and not input.dtype.is_signed:
            raise ArgumentError(f"hardtanh: {input.dtype.name} has no {min_val}. Pass min_val=0.")
        return _run(Tensor.clamp, inplace, input, int(min_val), int(max_val))
    return _run(_hardtanh, inplace, input, min_val, max_val)


@cached
def hardtanh_(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    return hardtanh(input, min_val, max_val, inplace=True)


@cached
def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    return hardtanh(input, 0, 6, inplace)


@cached
def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    return _run(_hardsigmoid, inplace, input)


@cached
def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    return _run(_hardswish, inplace, input)


@cached
def glu(input: Tensor, dim: int = -1) -> Tensor:
    if input.size(dim) % 2:
        raise ShapeError(f"glu: dim {dim} of {tuple(input.shape)} must have an even size.")
    values, gates = input.chunk(2, dim)
    return values * gates.sigmoid()


@cached
def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    if isinstance(input, Tensor):
        check_fits("threshold", input.dtype, value)
        if not input.is_floating_point():
            check_fits("threshold", input.dtype, threshold)
            return _run(Tensor.masked_fill, inplace, input, input <= threshold, value)
    return _run(_threshold, inplace, input, threshold, value)


@cached
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    return _shrink(input, lambd, 0)


@cached
def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    if lambd < 0:
        raise ArgumentError(f"softshrink: lambd must be at least 0, not {lambd}.")
    return _shrink(input, lambd, lambd)


@cached
def tanhshrink(input: Tensor) -> Tensor:
    return _tanhshrink(input)


@cached
def softmin(input: Tensor, dim: int | None = None, dtype: DType | None = None) -> Tensor:
    return (-input).softmax(dim, dtype)


@cached
def gumbel_softmax(
    logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    """Draw a relaxed sample. A `hard` one is one-hot, with a straight-through gradient."""
    same_dtype("gumbel_softmax", logits=logits._spec)
    uniform = draw(logits).clamp(min=2**-25)  # half a step, as 0 has no logarithm
    soft = ((logits.to(logits.dtype.compute) - (-uniform.log()).log()) / tau).softmax(dim)
    if hard:
        soft = zeros_like(soft).scatter(dim, soft.argmax(dim, True), 1) + (soft - soft.detach())
    return soft.to(logits.dtype)


@cached
def rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
) -> Tensor:
    """Apply a leaky ReLU whose slopes are uniform draws in training, and otherwise their mean."""
    if lower > upper:
        raise ArgumentError(f"rrelu: lower {lower} is above upper {upper}.")
    if not training:
        return leaky_relu(input, (lower + upper) / 2, inplace)
    same_dtype("rrelu", input=input._spec)
    return _run(_prelu, inplace, input, (lower + (upper - lower) * draw(input)).to(input.dtype))
