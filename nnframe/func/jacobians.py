"""Jacobians and Hessians: a VJP or a JVP, mapped over a basis."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from nnframe._utils.pytree import tree_unflatten
from nnframe.autograd.products import Seeds
from nnframe.core.modes import using
from nnframe.core.tensor import Tensor
from nnframe.errors import DTypeError, ShapeError, refuse
from nnframe.func.derivatives import Argnums, Linearization, selected
from nnframe.func.vectorize import check_chunk_size, vmap
from nnframe.ops.creation import iota


def _along_basis(
    product: Callable[[Seeds], list[Tensor]], likes: Sequence[Tensor], chunk_size: int | None
) -> list[list[Tensor]]:
    """Return, for each tensor of `likes`, the products with each of its unit vectors."""

    def with_unit(which: int, place: Tensor) -> list[Tensor]:
        like = likes[which]
        unit = (iota(like.numel(), like.device) == place).to(like.dtype).view(like.shape)
        return product([unit if i == which else None for i in range(len(likes))])

    each = vmap(with_unit, (None, 0), randomness="same", chunk_size=chunk_size)
    return [each(which, iota(x.numel(), x.device)) for which, x in enumerate(likes)]


def batched_gradients(backward: Callable[[Any], Seeds], seeds: Any, create_graph: bool) -> Seeds:
    """Run one backward pass for all rows of the seeds, as `is_grads_batched` asks."""
    batches = list(seeds) if isinstance(seeds, Sequence) else [seeds]
    sizes = {x.shape[:1] if isinstance(x, Tensor) else () for x in batches}
    if len(sizes) != 1 or () in sizes:
        raise ShapeError("grad: with is_grads_batched, all gradients need one leading batch dim.")
    found: list[Tensor | None] = []

    def one(*row: Tensor) -> dict[int, Tensor]:
        found.extend(backward(row))
        return {i: g for i, g in enumerate(found) if g is not None}

    with using(grad=create_graph):
        stacked = vmap(one, randomness="same")(*batches)
    return [stacked.get(i) for i in range(len(found))]


def _jacobian(
    op: str, func: Callable[..., Any], argnums: Argnums, has_aux: bool, chunk_size: int | None
) -> Callable[..., Any]:
    @functools.wraps(func, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        function, primal = selected(op, func, argnums, args, kwargs)
        call = Linearization(op, function, (primal,), has_aux, forward=op == "jacfwd")
        if any(x.is_complex() for x in call.inputs + call.outputs):
            raise DTypeError(f"{op}: inputs and outputs must be real. Use view_as_real.")
        if op == "jacrev":
            rows = _along_basis(call.vjp, call.outputs, chunk_size)
        else:
            call.transpose()
            columns = _along_basis(call.jvp, call.inputs, chunk_size)
            rows = [[block.movedim(0, -1) for block in row] for row in zip(*columns)]
        blocks = (
            [block.reshape((*y.shape, *x.shape)) for block, x in zip(row, call.inputs)]
            for row, y in zip(rows, call.outputs)
        )
        trees = [tree_unflatten(row, call.input_form)[0] for row in blocks]
        result = tree_unflatten(trees, call.output_form)
        return (result, call.aux) if has_aux else result

    return jacobian


def jacrev(
    func: Callable[..., Any],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """Return the function that gives the Jacobian as (*output, *input), row by row."""
    check_chunk_size("jacrev", chunk_size)
    return _jacobian("jacrev", func, argnums, has_aux, chunk_size)


def jacfwd(
    func: Callable[..., Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    *,
    randomness: str = "error",
) -> Callable[..., Any]:
    """Return the function that gives the same Jacobian, column by column."""
    refuse("jacfwd", randomness=randomness not in ("error", "same"))
    return _jacobian("jacfwd", func, argnums, has_aux, None)


def hessian(func: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    return jacfwd(jacrev(func, argnums), argnums)
