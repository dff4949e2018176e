"""What the special functions share: evaluation in float64, polynomials and piecewise formulas.

A float32 result is then right to its last bits, even where the function is ill-conditioned.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from nnframe.autograd.engine import differentiate
from nnframe.core import dtypes
from nnframe.core.dispatch import apply, not_a_tensor
from nnframe.core.modes import thread
from nnframe.core.op import Op
from nnframe.core.tensor import Tensor
from nnframe.ops.elementwise.binary import where
from nnframe.ops.elementwise.define import floating, result_spec
from nnframe.ops.fused import Fused
from nnframe.ops.pointwise import pointwise

Formula = Callable[..., Tensor]

BERNOULLI = (  # B2, B4, ..., B20
    1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798,
    -174611 / 330,
)  # fmt: skip


def in_double(formula: Formula) -> Formula:
    """Make a `pointwise` op of a formula that is evaluated in float64."""

    @functools.wraps(formula)
    def widened(*args: Any) -> Tensor:
        return formula(*(x.double() if isinstance(x, Tensor) else x for x in args))

    return pointwise(widened)


def with_gradients(*gradients: Formula, operands: str = "x") -> Callable[[Formula], Formula]:
    """Make an op like `in_double`, with VJPs of its own. Its constants are `call.attrs`."""

    def define(formula: Formula) -> Formula:
        name, count = formula.__name__.lstrip("_"), len(gradients)
        op = Op(
            name,
            lambda constants, *specs: result_spec(name, specs, dtypes.float64),
            forward=Fused(lambda constants, *inputs: formula(*inputs, *constants)),
            operands=f"{operands} -> out",
            gradients=gradients,
        )

        def function(*args: Any) -> Tensor:
            if not all(isinstance(x, Tensor) for x in args[:count]):
                raise not_a_tensor(name, *args[:count])
            result: Tensor = apply(op, [x.double() for x in args[:count]], args[count:])
            return result.to(floating(name, [x._spec for x in args[:count]]))

        return function

    return define


def derivative(formula: Formula, x: Tensor, other: Tensor, *constants: Any) -> Tensor:
    """Differentiate an elementwise formula by its first operand, where no closed form is known."""
    x = x.expand(result_spec("derivative", [x._spec, other._spec], x.dtype).shape)
    (slope,) = differentiate(
        lambda _, leaf: formula(leaf, other, *constants),
        None,
        [x if x.requires_grad else x.detach().requires_grad_()],
        [x.new_ones(x.shape)],
        [True],
        create_graph=thread.grad,
    )
    assert isinstance(slope, Tensor)
    return slope


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """Evaluate by Horner's rule. The constant term comes first."""
    result = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        result = result * x + coefficient
    return result


def piecewise(x: Tensor, bound: float, below: Formula, above: Formula) -> Tensor:
    """Choose a formula by the side of the bound.

    Each is given the bound in place of the other's arguments, where its gradient may be NaN.
    """
    is_below = x < bound
    return where(is_below, below(where(is_below, x, bound)), above(where(is_below, bound, x)))
