"""`vmap`: its arguments, their dims, and chunks."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from nnframe._utils.pytree import children, tree_flatten, tree_leaves, tree_unflatten
from nnframe.autograd.tangents import active_guard, with_tangents
from nnframe.core.level import owns
from nnframe.core.modes import thread
from nnframe.core.node import Leaf
from nnframe.core.spec import axis_of
from nnframe.core.storage import Storage
from nnframe.core.tensor import Tensor
from nnframe.core.writes import rebase
from nnframe.errors import ArgumentError, DTypeError, ShapeError, WriteError
from nnframe.func.batching import Batching
from nnframe.func.boundary import leave
from nnframe.ops.shape.join import cat

Dims = list[int | None]  # one for each leaf


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """Return a function that maps `func` over a dim of its arguments, for all samples at once.

    `in_dims` and `out_dims` give the dim for a whole pytree or for its parts; None marks what the
    samples share, as they do keyword arguments. `randomness` is "error", "same" or "different".
    `chunk_size` limits the samples that are in memory at a time.
    """
    if not callable(func):
        raise DTypeError(f"vmap: expected a function, not {type(func).__name__}.")
    if randomness not in ("error", "same", "different"):
        raise ArgumentError(
            f'vmap: randomness is "error", "same" or "different", not {randomness!r}.'
        )
    check_chunk_size("vmap", chunk_size)

    def run(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        leaves, structure = tree_flatten(args)
        dims = _for_each_leaf("in_dims", in_dims, args)
        batches = [x if dim is None else _moved(x, dim) for x, dim in zip(leaves, dims)]
        size = _batch_size([x for x, dim in zip(batches, dims) if dim is not None])

        def function(*given: Any) -> Any:
            return func(*tree_unflatten(given, structure), **kwargs)

        parts, first_states = [], dict[Storage, Any]()
        for start in range(0, size or 1, step := chunk_size or size or 1):
            for state, first in first_states.values():
                state.copy_(first)
            rows = slice(start, min(start + step, size))
            own = [x if dim is None or step >= size else x[rows] for x, dim in zip(batches, dims)]
            level = Batching(rows.stop - start, randomness, first_states)
            results, form, placed = _run(level, function, own, dims, out_dims)
            parts.append(results)
        return tree_unflatten(map(_joined, zip(*parts), placed), form)

    @functools.wraps(func, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        return with_tangents(run, args, kwargs) if active_guard() else run(args, kwargs)

    return mapped


def check_chunk_size(op: str, chunk_size: int | None) -> None:
    if chunk_size is not None and (not isinstance(chunk_size, int) or chunk_size < 1):
        raise ArgumentError(f"{op}: chunk_size must be None or at least 1, not {chunk_size!r}.")


def _for_each_leaf(name: str, dims: Any, tree: Any) -> Dims:
    if dims is None or isinstance(dims, int):
        return [dims] * len(tree_leaves(tree))
    given, parts = children(dims), children(tree)
    if parts is None and given is not None and len(given) == 1:  # as in out_dims=(1,)
        parts = dict.fromkeys(given, tree)
    if given is None or parts is None or given.keys() != parts.keys():
        found = type(tree).__name__ + ("" if parts is None else f" with the keys {list(parts)}")
        raise ArgumentError(
            f"vmap: {name} must be an int, None, or a container like the values', but it has "
            f"{dims!r} for a {found}."
        )
    return [dim for key, part in parts.items() for dim in _for_each_leaf(name, given[key], part)]


def _moved(x: Any, dim: int) -> Tensor:
    if not isinstance(x, Tensor) or x._is_wrapper or not x.ndim:
        found = f"of shape {tuple(x.shape)}" if isinstance(x, Tensor) else f"a {type(x).__name__}"
        raise ShapeError(
            f"vmap: only a dense tensor with dims can be mapped over, and one input is {found}. "
            "Convert it by as_tensor, or give it None in in_dims."
        )
    return x.movedim(dim, 0) if dim and axis_of("vmap", dim, x.ndim) else x


def _batch_size(batches: list[Tensor]) -> int:
    if not batches:
        raise ArgumentError("vmap: no positional argument is a tensor with a dim in in_dims.")
    if len(sizes := {len(x) for x in batches}) > 1:
        raise ShapeError(
            f"vmap: the mapped dims must have one size, but they have {sorted(sizes)}."
        )
    return sizes.pop()


def _run(
    level: Batching, function: Callable[..., Any], given: list[Any], dims: Dims, out_dims: Any
) -> tuple[list[Any], Any, Dims]:
    """Return the leaves of the result with their samples first, its structure, and their dims."""
    arguments = [x if dim is None else level.enter(x) for x, dim in zip(given, dims)]
    entries = [(x, own, own._edge) for x, own, d in zip(given, arguments, dims) if d is not None]
    result = level.run(function, *arguments)
    leaves, form = tree_flatten(result)
    placed = _for_each_leaf("out_dims", out_dims, result)
    for y, dim in zip(leaves, placed):
        _check_result(level, y, dim)
    mapped = [i for i, dim in enumerate(placed) if dim is not None]
    rewritten = [(x, own) for x, own, edge in entries if own._storage.version and own._edge != edge]
    samples = [leaves[i] for i in mapped] + [own for _, own in rewritten]
    results = leave(level, samples, [False] * len(samples), [own for _, own, _ in entries], {})
    for i, y in zip(mapped, results):
        leaves[i] = y
    for (x, _), y in zip(rewritten, results[len(mapped) :]):
        _note_write(x, y)
    return leaves, form, placed


def _check_result(level: Batching, y: Any, dim: int | None) -> None:
    is_dense = isinstance(y, Tensor) and not y._is_wrapper
    if dim is not None and not is_dense:
        raise DTypeError(
            f"vmap: the function must return dense tensors, but one result is a "
            f"{type(y).__name__}. Give it None in out_dims."
        )
    if dim is None and is_dense:
        edge = y._edge if thread.grad else None
        if level.samples_of(y) or (edge and owns(level, edge[0])):
            raise ArgumentError(
                f"vmap: out_dims has None for a {y._spec} result, which depends on the samples."
            )


def _note_write(x: Tensor, written: Tensor) -> None:
    """Give an argument the history of what the function has written into it."""
    edge = (x if x._base is None else x._base)._edge
    if edge is not None and isinstance(edge[0], Leaf):
        raise WriteError(
            "vmap: the function has changed a leaf tensor that requires grad in place. Do that "
            "under `with nnframe.no_grad():`, or to a .clone()."
        )
    rebase(x, written._edge)


def _joined(parts: tuple[Any, ...], dim: int | None) -> Any:
    if dim is None:
        return parts[0]
    whole = parts[0] if len(parts) == 1 else cat(parts)
    return whole.movedim(0, dim) if dim and axis_of("vmap", dim, whole.ndim) else whole
