"""Jacobians and Hessians, with one backward pass for each row."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nnframe._utils.lazy_import import explain_missing
from nnframe.autograd.engine import grad
from nnframe.core.dispatch import not_a_tensor
from nnframe.core.modes import using
from nnframe.core.tensor import Tensor
from nnframe.errors import AutogradError, ShapeError, refuse

__all__ = ["hessian", "jacobian"]
__getattr__ = explain_missing(__name__, __all__)


def _tuple(op: str, value: Any) -> tuple[Tensor, ...]:
    values = value if isinstance(value, tuple) else (value,)
    if not all(isinstance(x, Tensor) for x in values):
        raise not_a_tensor(op, *values)
    return values


def _blocks(
    y: Tensor, inputs: tuple[Tensor, ...], create_graph: bool, strict: bool
) -> list[Tensor]:
    blocks, flat = [x.new_zeros(y.numel(), *x.shape) for x in inputs], y.flatten()
    for i in range(y.numel()):
        rows = (
            grad(flat[i], inputs, None, True, create_graph, allow_unused=True)
            if y.requires_grad
            else [None] * len(inputs)
        )
        for place, (block, row) in enumerate(zip(blocks, rows)):
            if row is not None:
                block[i] = row
            elif strict:
                raise AutogradError(
                    f"jacobian: an output does not depend on input {place}, and strict is True."
                )
    return [block.view((*y.shape, *x.shape)) for block, x in zip(blocks, inputs)]


def jacobian(
    func: Callable[..., Any],
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """Return the Jacobian as (*output, *input), in tuples where outputs or inputs are tuples."""
    refuse("jacobian", strategy=strategy != "reverse-mode")
    with using(grad=True):
        own = tuple(
            x.view(x.shape) if create_graph and x.requires_grad else x.detach().requires_grad_()
            for x in _tuple("jacobian", inputs)
        )
        outputs = func(*own)
        rows = [_blocks(y, own, create_graph, strict) for y in _tuple("jacobian", outputs)]
    results = tuple(tuple(row) if isinstance(inputs, tuple) else row[0] for row in rows)
    return results if isinstance(outputs, tuple) else results[0]


def hessian(
    func: Callable[..., Tensor],
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    def scalar(*own: Tensor) -> Tensor:
        if not isinstance(y := func(*own), Tensor) or y.numel() != 1:
            found = tuple(y.shape) if isinstance(y, Tensor) else type(y).__name__
            raise ShapeError(f"hessian: the function must return one number, not {found}.")
        return y.reshape(())

    def gradient(*own: Tensor) -> Any:
        return jacobian(scalar, own if isinstance(inputs, tuple) else own[0], True, strict)

    return jacobian(gradient, inputs, create_graph, strict, strategy=outer_jacobian_strategy)
