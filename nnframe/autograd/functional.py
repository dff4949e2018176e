"""Jacobians and Hessians, row by row or under `vmap`, and their products."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from nnframe._utils.lazy_import import explain_missing
from nnframe.autograd.engine import grad
from nnframe.autograd.products import Seeds, TapedVjp, or_zeros, pull_back
from nnframe.core.dispatch import not_a_tensor
from nnframe.core.modes import using
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, AutogradError, ShapeError

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]
__getattr__ = explain_missing(__name__, __all__)


def _tuple(op: str, value: Any) -> tuple[Tensor, ...]:
    values = value if isinstance(value, tuple) else (value,)
    if not all(isinstance(x, Tensor) for x in values):
        raise not_a_tensor(op, *values)
    return values


def _variables(op: str, inputs: Any, create_graph: bool) -> tuple[Tensor, ...]:
    return tuple(
        x.view(x.shape) if create_graph and x.requires_grad else x.detach().requires_grad_()
        for x in _tuple(op, inputs)
    )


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


def _blocks_at_once(y: Tensor, inputs: tuple[Tensor, ...], create_graph: bool) -> list[Tensor]:
    basis = y.new_ones(y.numel()).diag().view(-1, *y.shape)
    found = grad(
        y, inputs, basis, True, create_graph, is_grads_batched=True, materialize_grads=True
    )
    return [or_zeros(rows, x).reshape((*y.shape, *x.shape)) for rows, x in zip(found, inputs)]


def jacobian(
    func: Callable[..., Any],
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """Return the Jacobian as (*output, *input), in tuples where outputs or inputs are tuples."""
    if strategy not in ("reverse-mode", "forward-mode"):
        raise ArgumentError(f'jacobian: {strategy!r} is not "reverse-mode" or "forward-mode".')
    with using(grad=True):
        own = _variables("jacobian", inputs, create_graph)
        outputs = func(*own)
        rows = [
            _blocks_at_once(y, own, create_graph)
            if vectorize and not strict and y.requires_grad and y.numel()
            else _blocks(y, own, create_graph, strict)
            for y in _tuple("jacobian", outputs)
        ]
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

    return jacobian(gradient, inputs, create_graph, strict, vectorize, outer_jacobian_strategy)


def _seeds(op: str, v: Any, likes: Sequence[Tensor]) -> Sequence[Tensor]:
    if v is None and all(x.numel() == 1 for x in likes):
        return [x.new_ones(x.shape) for x in likes]
    seeds = () if v is None else _tuple(op, v)
    given, wanted = ([tuple(x.shape) for x in tensors] for tensors in (seeds, likes))
    if given != wanted:
        raise ShapeError(f"{op}: v must have the shapes {wanted}, not {given}.")
    return seeds


def _filled(op: str, found: Seeds, likes: Sequence[Tensor], strict: bool) -> tuple[Tensor, ...]:
    """Unless `strict`, a product that depends on nothing is zeros."""
    if strict and any(x is None for x in found):
        raise AutogradError(f"{op}: an output is independent of an input, and strict is True.")
    return tuple(map(or_zeros, found, likes))


def _product(op: str, is_forward: bool, is_second: bool) -> Callable[..., tuple[Any, Any]]:
    def product(
        func: Callable[..., Any],
        inputs: Any,
        v: Any = None,
        create_graph: bool = False,
        strict: bool = False,
    ) -> tuple[Any, Any]:
        """Return the function's outputs, and the product of `v` with its Jacobian or Hessian."""
        with using(grad=True):
            xs = _variables(op, inputs, create_graph)
            values = ys = _tuple(op, outputs := func(*xs))
            edges = [x._edge for x in xs]
            if is_second:
                if len(ys) != 1 or ys[0].numel() != 1:
                    raise ShapeError(f"{op}: the function must return one number.")
                ys = _filled(op, pull_back(ys, _seeds(op, None, ys), edges, True, True), xs, strict)
            if is_forward:
                found = TapedVjp(ys, edges).push_forward(_seeds(op, v, xs), create_graph)
            else:
                found = pull_back(ys, _seeds(op, v, ys), edges, True, create_graph)
            results = _filled(op, found, ys if is_forward else xs, strict)
        values = values if create_graph else tuple(y.detach() for y in values)
        like = outputs if is_forward and not is_second else inputs
        return (
            values if isinstance(outputs, tuple) else values[0],
            results if isinstance(like, tuple) else results[0],
        )

    product.__name__ = product.__qualname__ = op
    return product


vjp, jvp = _product("vjp", False, False), _product("jvp", True, False)
vhp, hvp = _product("vhp", False, True), _product("hvp", True, True)
