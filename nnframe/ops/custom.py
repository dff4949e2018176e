"""Ops that users define outside the package."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from nnframe.core.dispatch import apply, not_a_tensor
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import Spec, broadcasts_to
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, AutogradError, ShapeError
from nnframe.ops.elementwise.define import broadcast_shape, elementwise, floating
from nnframe.ops.registry import export
from nnframe.ops.shape.views import ints


def _kernel(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def run(call: Call, *arrays: Any) -> Any:
        for array in arrays:
            if isinstance(array, np.ndarray):
                array.flags.writeable = False
        result, wanted = function(*arrays), call.outputs[0].shape
        if result is None or np.shape(result) != wanted:
            found = None if result is None else np.shape(result)
            raise ShapeError(
                f"{name}: its shape rule gives {wanted}, but its kernel returned {found}."
            )
        return result

    return run


def _backward(name: str, gradient: Callable[..., Any] | None) -> Callable[..., Any]:
    def backward(call: Call, needs: Any, grads: Sequence[Tensor], *saved: Tensor) -> Any:
        if gradient is None:
            raise AutogradError(
                f"{name} has no gradient. Give custom_op one, or detach its inputs."
            )
        found = gradient(grads[0], *saved)
        found = list(found) if isinstance(found, list | tuple) else [found]
        fits = (
            g is None or (isinstance(g, Tensor) and broadcasts_to(x.shape, g.shape))
            for g, x in zip(found, call.inputs)
        )
        if len(found) != len(call.inputs) or not all(fits):
            shown = [g._spec if isinstance(g, Tensor) else type(g).__name__ for g in found]
            raise AutogradError(
                f"{name}: its gradient must return a tensor or None for each of the inputs "
                f"{list(call.inputs)}, but returned {shown}."
            )
        return found

    return backward


@export
def custom_op(
    name: str,
    numpy: Callable[..., Any],
    *,
    shape: Callable[..., Sequence[int]] | None = None,
    gradient: Callable[..., Any] | None = None,
    expression: str | None = None,
    cuda: Callable[..., Any] | None = None,
) -> Callable[..., Tensor]:
    """Make an op from tensors to one floating-point tensor.

    `numpy(*arrays)` computes it. `shape(*shapes)` gives the result's shape, or raises; without it,
    the op is elementwise and broadcasts. `gradient(g, *inputs, result)` gives each input's gradient
    in Tensor ops. On a GPU, an elementwise op runs as `expression`, which is C in the names of
    `numpy`'s parameters, and any op as `cuda(*cupy_arrays)`. With neither it goes through the host.
    """
    if expression and (shape or cuda):
        raise ArgumentError(
            f"custom_op: {name} has an expression, so it takes no shape and no cuda."
        )

    if gradient:
        wanted = inspect.signature(gradient).parameters.values()
        if len(wanted) < 3 and not any(p.kind is p.VAR_POSITIONAL for p in wanted):
            raise ArgumentError(
                f"custom_op: the gradient of {name} must take (g, *inputs, result)."
            )

    def shapes(attrs: None, *specs: Spec) -> Spec:
        sizes = [spec.shape for spec in specs]
        result = ints(name, (shape(*sizes),)) if shape else broadcast_shape(name, *sizes)
        return specs[0].new(result, floating(name, specs))

    rules: dict[str, Any] = {"backward": _backward(name, gradient), "keeps": (0,), "is_users": True}
    on_gpu = op = Op(name, shapes, _kernel(name, numpy), cupy=cuda and _kernel(name, cuda), **rules)
    if expression:
        names = list(inspect.signature(numpy).parameters)
        parameters = ", ".join(f"auto {each}" for each in names)
        code = f"[]({parameters}) {{ return {expression}; }}"
        scalar = elementwise(name, None, operands=" ".join(names), typing=floating, scalar=code)
        on_gpu = replace(scalar, **rules)

    @cache
    def warn() -> None:
        message = f"{name} has only a NumPy kernel, so GPU tensors go through the host and back."
        warnings.warn(f"{message} Give custom_op an expression or a cuda kernel.", stacklevel=3)

    def function(*inputs: Tensor) -> Tensor:
        if not inputs or not all(isinstance(x, Tensor) for x in inputs):
            raise not_a_tensor(name, *inputs, None)
        if (device := inputs[0].device).type == "cuda" and not (expression or cuda):
            warn()
            return function(*(x.cpu() for x in inputs)).to(device)
        result: Tensor = apply(on_gpu if any(x.is_cuda for x in inputs) else op, inputs)
        return result

    function.__name__ = function.__qualname__ = name
    return function
