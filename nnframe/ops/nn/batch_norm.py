"""Batch normalisation."""

from __future__ import annotations

from collections.abc import Sequence

from nnframe.compiler.recorded import Recorded
from nnframe.core.caching.call_cache import cached
from nnframe.core.dispatch import apply, not_a_tensor
from nnframe.core.modes import thread
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call, backend_of
from nnframe.core.spec import Spec, channels_last
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.ops.checks import same_dtype
from nnframe.ops.copy import assign
from nnframe.ops.pointwise import pointwise


def _shapes(eps: float, x: Spec, weight: Spec, *others: Spec) -> tuple[Spec, ...]:
    channels = weight.new(weight.shape)
    return x.new(x.shape, order=channels_last), channels, channels


def by_channel(x: Tensor, *vectors: Tensor) -> list[Tensor]:
    return [vector.view(len(vector), *[1] * (x.ndim - 2)) for vector in vectors]


def _definition(eps: float, x: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, ...]:
    dims, wide = (0, *range(2, x.ndim)), x.to(weight.dtype)
    mean, variance = wide.mean(dims), wide.var(dims, correction=0)
    center, scale, shift = by_channel(x, mean, weight * (variance + eps).rsqrt(), bias)
    return ((wide - center) * scale + shift).to(x.dtype), mean, variance


def _backward(
    call: Call, needs: tuple[bool, ...], grads: Sequence[Tensor], *saved: Tensor
) -> Sequence[Tensor]:
    x, weight, _, mean, variance = saved
    result: list[Tensor] = apply(BATCH_NORM_GRAD, (grads[0], x, weight, mean, variance), call.attrs)
    return result


BATCH_NORM = Op("batch_norm", _shapes, definition=_definition, backward=_backward, keeps=(1, 2))
BATCH_NORM_GRAD = Op("batch_norm_grad", lambda eps, g, *saved: _shapes(eps, *saved))


@pointwise
def _normalize(
    x: Tensor, mean: Tensor, variance: Tensor, weight: Tensor, bias: Tensor, eps: float
) -> Tensor:
    return (x - mean) * (weight * (variance + eps).rsqrt()) + bias


def _evaluate(input: Tensor, eps: float, *vectors: Tensor) -> Tensor:
    return _normalize(input, *by_channel(input, *vectors), eps).to(input.dtype)


@Recorded
def _evaluate_off_tape(input: Tensor, eps: float, *vectors: Tensor) -> Tensor:
    """Normalise in one recorded program. A small GPU input recomputes its scales per element.

    That costs less than a separate launch for them.
    """
    if not backend_of(input.device).has_costly_launches or input.numel() > 1 << 20:
        return _evaluate(input, eps, *vectors)
    spread = [vector.expand_as(input) for vector in by_channel(input, *vectors)]
    return _normalize(input, *spread, eps).to(input.dtype)


@Recorded
def update_running_stats(
    running_mean: Tensor,
    running_var: Tensor,
    mean: Tensor,
    variance: Tensor,
    momentum: float | Tensor,
    count: int | Tensor,
) -> None:
    assign(running_mean, running_mean * (1 - momentum) + mean * momentum)
    assign(running_var, running_var * (1 - momentum) + variance * (momentum * count / (count - 1)))


def check_channels(op: str, input: Tensor, **vectors: Tensor | None) -> None:
    """Check that the input is (N, C, ...), and that each vector has C entries."""
    if not isinstance(input, Tensor):
        raise not_a_tensor(op, input)
    shape, dtype = input._spec.shape, input._spec.dtype
    if len(shape) < 2:
        raise ShapeError(f"{op}: expected an input of shape (N, C, ...), not {tuple(shape)}.")
    for name, vector in vectors.items():
        if vector is None:
            continue
        if vector._spec.shape != shape[1:2]:
            argument = "num_channels" if op == "group_norm" else "num_features"
            raise ShapeError(
                f"{op}: the input {tuple(shape)} has {shape[1]} channels but {name} is "
                f"{tuple(vector.shape)}. Pass {argument}={shape[1]}."
            )
        if vector._spec.dtype is not dtype.compute:
            same_dtype(op, True, input=input._spec, **{name: vector._spec})
    if not dtype.is_floating_point:
        same_dtype(op, input=input._spec)


def check_running(op: str, running_mean: Tensor | None, running_var: Tensor | None) -> None:
    if (running_mean is None) != (running_var is None):
        raise ArgumentError(f"{op}: pass both running_mean and running_var, or neither.")


@cached
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    check_channels(
        "batch_norm",
        input,
        running_mean=running_mean,
        running_var=running_var,
        weight=weight,
        bias=bias,
    )
    check_running("batch_norm", running_mean, running_var)
    if eps < 0 or (training and eps == 0):
        raise ArgumentError(f"batch_norm: eps must be positive, not {eps}.")
    channels, wide = input._spec.shape[1], input.dtype.compute
    if training and input._spec.numel == channels:
        raise ShapeError(
            f"batch_norm: training needs more than 1 value per channel, but the input is "
            f"{tuple(input.shape)}. Use a larger batch, drop a last batch of one, or call "
            "model.eval()."
        )
    weight = input.new_ones(channels, dtype=wide) if weight is None else weight
    bias = input.new_zeros(channels, dtype=wide) if bias is None else bias
    if not input.numel():
        scale, shift = by_channel(input, weight, bias)
        return (input * scale + shift).to(input.dtype)
    if not training:
        if running_mean is None or running_var is None:
            raise ArgumentError(
                "batch_norm: outside training it needs running_mean and running_var."
            )
        evaluate = _evaluate if thread.grad else _evaluate_off_tape
        output: Tensor = evaluate(input, eps, running_mean, running_var, weight, bias)
        return output

    affine = [x if x._spec.dtype is wide else x.to(wide) for x in (weight, bias)]
    result: list[Tensor] = apply(BATCH_NORM, (input, *affine), eps)
    if running_mean is not None and running_var is not None:
        update_running_stats(
            running_mean, running_var, result[1], result[2], momentum, input.numel() // channels
        )
    return result[0]
