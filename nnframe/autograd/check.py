"""Gradients checked against finite differences."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnframe.autograd.engine import grad
from nnframe.core import dtypes
from nnframe.core.modes import using
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, AutogradError
from nnframe.ops.complex.views import view_as_real


class GradcheckError(AutogradError):
    """A gradient that differs from its finite difference."""


def _floats(result: Any) -> list[Tensor]:
    values = result if isinstance(result, tuple | list) else [result]
    return [value for value in values if isinstance(value, Tensor) and value.dtype.is_inexact]


def _variables(args: Sequence[Any]) -> dict[int, Tensor]:
    found = {i: x for i, x in enumerate(args) if isinstance(x, Tensor) and x.requires_grad}
    if not found:
        raise ArgumentError(
            "gradcheck: no input has requires_grad=True, so there is nothing to check."
        )
    return found


def _real(x: Tensor) -> Tensor:
    """A complex number counts as its two parts, so its function need not be holomorphic."""
    return view_as_real(x) if x.is_complex() else x


def _values(tensor: Tensor) -> Array:
    return _real(tensor.detach()).double().cpu().numpy().flatten()


def _analytical(output: Tensor, variables: Sequence[Tensor]) -> list[Array]:
    """Return the Jacobian for each variable, shaped (output elements, variable elements)."""
    jacobians = [np.zeros((output.numel(), _real(x).numel())) for x in variables]
    for row in range(output.numel() if output.requires_grad else 0):
        seed = output.new_zeros(output.shape)
        seed.view(-1)[row] = 1
        grads = grad(output, variables, seed, retain_graph=True, allow_unused=True)
        for jacobian, found in zip(jacobians, grads):
            jacobian[row] = 0 if found is None else _values(found)
    return jacobians


def _numerical(run: Callable[[], list[Tensor]], x: Tensor, eps: float) -> list[Array]:
    """Return the same Jacobian for each output, by central differences."""
    data, columns = _real(x.detach()), []
    for element in np.ndindex(*data.shape):
        original, sides = data[element].clone(), []
        try:
            for step in (eps, -eps):
                data[element] = original + step
                sides.append([_values(output) for output in run()])
        finally:
            data[element] = original
        columns.append([(high - low) / (2 * eps) for high, low in zip(*sides)])
    return [np.stack(output, axis=1) for output in zip(*columns)]


def _element(flat: int, tensor: Tensor) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(flat, _real(tensor).shape)))


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    fast_mode: bool = False,
) -> bool:
    """Compare `func`'s gradients with finite differences, for each input that requires grad.

    A failure names the input, the element and both values. The check is always the full one,
    whatever `fast_mode` says.
    """
    args = tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
    variables = _variables(args)
    for i, x in variables.items():
        if x.dtype.to_real() is not dtypes.float64:
            message = f"gradcheck: input {i} is {x.dtype.name}; finite differences need float64."
            warnings.warn(message, stacklevel=2)

    def run() -> list[Tensor]:
        with using(grad=True):
            return [*map(_real, _floats(func(*args)))]

    if not (outputs := run()):
        raise ArgumentError(
            "gradcheck: the function returns no floating-point tensor, so there is nothing to "
            "check. Return one, or several in a tuple."
        )
    analytical = [_analytical(output, list(variables.values())) for output in outputs]
    for column, (i, x) in enumerate(variables.items()):
        for k, expected in enumerate(_numerical(run, x, eps)):
            got = analytical[k][column]
            wrong = ~np.isclose(got, expected, rtol, atol)
            if wrong.any() and raise_exception:
                row, element = np.argwhere(wrong)[0]
                raise GradcheckError(
                    f"the gradient of output {k} at {_element(row, outputs[k])} with respect to "
                    f"input {i} at {_element(element, x)} is {got[row, element]:.6g} by backward, "
                    f"but {expected[row, element]:.6g} by finite differences. "
                    f"{wrong.sum()} of {wrong.size} entries differ."
                )
            if wrong.any():
                return False
    return True


def gradgradcheck(
    func: Callable[..., Any], inputs: Any, grad_outputs: Any = None, **options: Any
) -> bool:
    """Run `gradcheck`, with its options, on the gradient of `func`.

    Inputs are numbered as given, and the outputs' gradients follow them.
    """
    args = tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
    variables = list(_variables(args).values())

    def differentiable() -> list[Tensor]:
        with using(grad=True):
            return [output for output in _floats(func(*args)) if output.requires_grad]

    if grad_outputs is None:
        draw = np.random.default_rng(0).uniform
        grad_outputs = [
            y.new_tensor(draw(-1, 1, y.shape), requires_grad=True) for y in differentiable()
        ]
    seeds = _floats(grad_outputs)

    def gradients(*perturbed_in_place: Any) -> Sequence[Tensor | None]:
        return grad(differentiable(), variables, seeds, create_graph=True, materialize_grads=True)

    return gradcheck(gradients, (*args, *seeds), **options)
