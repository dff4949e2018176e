"""Losses that compare an input with a target of its own shape, element by element."""

from __future__ import annotations

from nnframe.core.device import CPU
from nnframe.core.dispatch import apply, not_a_tensor
from nnframe.core.mode import mode
from nnframe.core.op import Op
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.nn.functional.activations import stable_logsigmoid
from nnframe.ops.binary import sub
from nnframe.ops.checks import same_dtype
from nnframe.ops.elementwise import result_spec
from nnframe.ops.pointwise import pointwise
from nnframe.recorder.recorded import Recorded


def reduction_of(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """PyTorch's two older flags take precedence where either is given."""
    if size_average is not None or reduce is not None:
        return "none" if reduce is False else "sum" if size_average is False else "mean"
    if reduction not in ("none", "mean", "sum"):
        raise ArgumentError(f'reduction must be "none", "mean" or "sum", not {reduction!r}.')
    return reduction


def reduced(losses: Tensor, reduction: str, weight: Tensor | None = None) -> Tensor:
    if weight is not None:
        losses = losses * weight.to(losses.dtype).expand(losses.shape)
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


def _check(op: str, input: Tensor, target: Tensor) -> None:
    if not isinstance(input, Tensor) or not isinstance(target, Tensor):
        raise not_a_tensor(op, input, target)
    same_dtype(op, input=input._spec)
    if input.shape != target.shape:
        raise ShapeError(
            f"{op}: the input is {tuple(input.shape)} but the target is {tuple(target.shape)}, and "
            "broadcasting them would compare the wrong pairs. Use squeeze, unsqueeze or view_as."
        )


def _regression(losses: Tensor, reduction: str, weight: Tensor | None) -> Tensor:
    if weight is not None and reduction == "mean":
        return reduced(losses, "sum", weight) / weight.expand(losses.shape).sum()
    return reduced(losses, reduction, weight)


def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    _check("mse_loss", input, target)
    return _regression(
        (input - target).square(), reduction_of(size_average, reduce, reduction), weight
    )


def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    _check("l1_loss", input, target)
    return _regression(
        (input - target).abs(), reduction_of(size_average, reduce, reduction), weight
    )


def _logs(p: Tensor) -> tuple[Tensor, Tensor]:
    """log p and log (1 - p), cut off so that a certain mistake has a finite loss."""
    return p.log().clamp(min=-100), (-p).log1p().clamp(min=-100)


@Recorded
def _binary_entropy(attrs: None, p: Tensor, target: Tensor) -> Tensor:
    yes, no = _logs(p)
    return (target - 1) * no - target * yes


BINARY_ENTROPY = Op(
    "binary_cross_entropy",
    lambda attrs, p, target: result_spec("binary_cross_entropy", (p, target), p.dtype),
    forward=_binary_entropy,
    operands="p target -> out",
    gradients=(
        lambda g, p, target: g * (p - target) / (p * (1 - p)).to(p.dtype.compute).clamp(min=1e-12),
        lambda g, p: -g * sub(*_logs(p)),
    ),
)


def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """An input outside [0, 1] raises on the CPU. On a GPU, which would stall, it gives NaN."""
    _check("binary_cross_entropy", input, target)
    if input.device is CPU and mode.recorder is None and ((input < 0) | (input > 1)).any():
        raise ArgumentError(
            f"binary_cross_entropy: the input must hold probabilities, but runs from "
            f"{input.min():.4g} to {input.max():.4g}. "
            "For logits, use binary_cross_entropy_with_logits."
        )
    losses = apply(BINARY_ENTROPY, (input, target.to(input.dtype)))
    return reduced(losses, reduction_of(size_average, reduce, reduction), weight)


@pointwise
def _binary_entropy_of_logits(x: Tensor, target: Tensor, positive: Tensor | float) -> Tensor:
    return (target - 1) * stable_logsigmoid(-x) - target * positive * stable_logsigmoid(x)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    _check("binary_cross_entropy_with_logits", input, target)
    positive = 1 if pos_weight is None else pos_weight.to(input).expand(input.shape)
    losses = _binary_entropy_of_logits(input, target, positive)
    return reduced(losses, reduction_of(size_average, reduce, reduction), weight)
