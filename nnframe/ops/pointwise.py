"""Elementwise functions built from others, which still take one pass forward and one backward."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from nnframe.autograd.engine import differentiate
from nnframe.compiler.recorded import Recorded
from nnframe.core.dispatch import apply, not_a_tensor
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import Spec
from nnframe.core.tensor import Tensor
from nnframe.ops.elementwise.define import floating, result_spec
from nnframe.ops.fused import Fused


def pointwise(formula: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Make an op of a formula whose arguments are tensors, and then constants.

    The formula runs in float32 at least. Only its inputs are saved: the gradient is derived from
    the formula, and recomputes it in the same pass.
    """
    name = formula.__name__.lstrip("_")

    def shapes(constants: tuple[Any, ...], *specs: Spec) -> Spec:
        return result_spec(name, specs, floating(name, specs))

    def definition(constants: tuple[Any, ...], *inputs: Tensor) -> Tensor:
        dtype = floating(name, [x._spec for x in inputs])
        return formula(*(x.to(dtype.compute) for x in inputs), *constants).to(dtype)

    @Recorded
    def gradients(
        constants: tuple[Any, ...], needs: tuple[bool, ...], g: Tensor, *inputs: Tensor
    ) -> Any:
        leaves = [x.detach() for x in inputs]
        return differentiate(definition, constants, leaves, [g], needs, create_graph=False)

    def backward(
        call: Call, needs: tuple[bool, ...], grads: Sequence[Tensor], *inputs: Tensor
    ) -> Any:
        return gradients(call.attrs, needs, *grads, *inputs)

    op = Op(name, shapes, forward=Fused(definition), definition=definition, backward=backward)

    @functools.wraps(formula)
    def function(*args: Any, **kwargs: Any) -> Tensor:
        args = inspect.signature(formula).bind(*args, **kwargs).args if kwargs else args
        tensors = [x for x in args if isinstance(x, Tensor)]
        if not all(isinstance(x, Tensor) for x in args[: max(len(tensors), 1)]):
            raise not_a_tensor(name, *args)
        result: Tensor = apply(op, tensors, args[len(tensors) :])
        return result

    return function
