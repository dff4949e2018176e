"""Reverse and forward mode as function transforms. Both use the one tape."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from nnframe._utils.pytree import children, tree_flatten, tree_leaves, tree_map_only, tree_unflatten
from nnframe.autograd.engine import reaches_others, with_own_node
from nnframe.autograd.products import Seeds, TapedVjp, or_zeros, pull_back
from nnframe.autograd.tangents import active_guard, forward_mode
from nnframe.core.modes import BackwardListener, Transposing, thread, using
from nnframe.core.node import next_serial
from nnframe.core.tensor import Tensor, edge_of
from nnframe.errors import ArgumentError, AutogradError, DTypeError, ShapeError, WriteError
from nnframe.ops.creation import ones_like

Argnums = int | tuple[int, ...]


class _KeepsTangents(BackwardListener):
    """Refuses a user's backward pass off the tape, whose gradients would have no tangents."""

    def fence(self) -> None:
        if self in thread.stack and not thread.grad:
            raise AutogradError(
                "jvp: the function runs a backward pass, whose gradients would have no tangents. "
                "Give it create_graph=True, or use func.grad."
            )


class Linearization:
    """One call of a function, taped from inputs of its own."""

    def __init__(
        self, op: str, func: Callable[..., Any], primals: Any, has_aux: bool, forward: bool = False
    ) -> None:
        self.op, began, is_taped = op, next_serial(), thread.grad
        given, self.input_form = tree_flatten(primals)
        for x in given:
            if not (isinstance(x, Tensor) and x.dtype.is_inexact):
                found = x.dtype.name if isinstance(x, Tensor) else type(x).__name__
                raise DTypeError(
                    f"{op}: only floating-point tensors have derivatives, not {found}."
                )
        versions = [x._storage.version for x in given]
        if active_guard():
            raise AutogradError(
                f"{op}: under no_grad, the tangents of an enclosing forward mode cannot pass it. "
                "Call it outside no_grad."
            )
        listener = _KeepsTangents() if forward else None
        with (
            listener or nullcontext(),
            using(forward_mode() if forward else None, listener, grad=True),
        ):
            self.inputs = [with_own_node(x if is_taped else x.detach()) for x in given]
            if forward:  # a leaf is taken to have no tangent
                self.inputs = [with_own_node(x) if x.is_leaf else x for x in self.inputs]
            self.edges = [x._edge for x in self.inputs]
            result = func(*tree_unflatten(self.inputs, self.input_form))
        if versions != [x._storage.version for x in given]:
            raise WriteError(f"{op}: the function has changed an input in place. Use a .clone().")
        if has_aux and not (isinstance(result, tuple) and len(result) == 2):
            raise ArgumentError(
                f"{op}: with has_aux the function must return a pair (output, aux)."
            )
        value, aux = result if has_aux else (result, None)
        self.outputs, self.output_form = tree_flatten(value)
        if not self.outputs or not all(isinstance(y, Tensor) for y in self.outputs):
            raise DTypeError(f"{op}: the function must return tensors, but gave {value!r:.60}.")
        self.is_nested = is_taped and (
            any(map(edge_of, given))
            or reaches_others(tree_leaves(result, Tensor), self.edges, began)
        )
        if not self.is_nested:
            value, aux = tree_map_only(Tensor, Tensor.detach, (value, aux))
        self.value, self.aux = value, aux
        self._transposed: TapedVjp | None = None

    def vjp(
        self, cotangents: Seeds, retain: bool = True, create: bool | None = None
    ) -> list[Tensor]:
        if create is None:
            create = self._is_differentiated(cotangents)
        with using(without=_KeepsTangents):
            found = pull_back(self.outputs, cotangents, self.edges, retain or create, create)
        return [*map(or_zeros, found, self.inputs)]

    def transpose(self) -> TapedVjp:
        if self._transposed is None:
            with using(Transposing()):
                self._transposed = TapedVjp(self.outputs, self.edges)
        return self._transposed

    def jvp(self, tangents: Seeds) -> list[Tensor]:
        with using(without=_KeepsTangents):
            found = self.transpose().push_forward(tangents, self._is_differentiated(tangents))
        return [*map(or_zeros, found, self.outputs)]

    def _is_differentiated(self, seeds: Seeds) -> bool:
        return thread.grad and (
            self.is_nested or any(v is not None and v.requires_grad for v in seeds)
        )


def _matching(what: str, tree: Any, model: Any) -> list[Tensor]:
    """Return the leaves of a tree of tangents or cotangents, in the order of the model's."""
    given, parts = children(tree), children(model)
    if parts is None and isinstance(tree, Tensor):
        if tree.shape != model.shape:
            raise ShapeError(f"{what} have a {tree._spec} tensor for one of {model._spec}.")
        return [tree]
    if given is None or parts is None or given.keys() != parts.keys():
        raise ArgumentError(
            f"{what} must have the same structure as the values, but have {tree!r:.60} for a "
            f"{type(model).__name__}{'' if parts is None else f' with the keys {list(parts)}'}."
        )
    return [x for key, part in parts.items() for x in _matching(what, given[key], part)]


def selected(
    op: str, func: Callable[..., Any], argnums: Argnums, args: tuple[Any, ...], kwargs: Any
) -> tuple[Callable[[Any], Any], Any]:
    """Return the function of the chosen arguments, as one pytree, and that pytree."""
    chosen = argnums if isinstance(argnums, tuple) else (argnums,)
    are_valid = all(isinstance(i, int) and -len(args) <= i < len(args) for i in chosen)
    if not (chosen and are_valid and len({i % len(args) for i in chosen}) == len(chosen)):
        raise ArgumentError(
            f"{op}: argnums must name distinct ones of the {len(args)} positional arguments, "
            f"but is {argnums!r}."
        )

    def function(values: Any) -> Any:
        own = list(args)
        for i, value in zip(chosen, values if isinstance(argnums, tuple) else [values]):
            own[i] = value
        return func(*own, **kwargs)

    return function, tuple(args[i] for i in chosen) if isinstance(argnums, tuple) else args[argnums]


def _grad(op: str, func: Callable[..., Any], argnums: Argnums, has_aux: bool) -> Callable[..., Any]:
    @functools.wraps(func, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        function, primal = selected(op, func, argnums, args, kwargs)
        call = Linearization(op, function, (primal,), has_aux)
        if not isinstance(call.value, Tensor) or call.value.ndim or call.value.is_complex():
            found = (
                call.value._spec if isinstance(call.value, Tensor) else type(call.value).__name__
            )
            raise ShapeError(
                f"{op}: the function must return a real 0-d tensor, not {found}. See vjp."
            )
        (grads,) = tree_unflatten(call.vjp([ones_like(call.value)], False), call.input_form)
        if op == "grad":
            return (grads, call.aux) if has_aux else grads
        return grads, (call.value, call.aux) if has_aux else call.value

    return differentiated


def grad(
    func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """Return the function that gives the gradient of a scalar by the arguments in `argnums`."""
    return _grad("grad", func, argnums, has_aux)


def grad_and_value(
    func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    return _grad("grad_and_value", func, argnums, has_aux)


def vjp(func: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Return the function's value, and the function from its cotangents to those of `primals`."""
    call = Linearization("vjp", func, primals, has_aux)

    def product(
        cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None
    ) -> Any:
        seeds = _matching("vjp: the cotangents", cotangents, call.value)
        return tree_unflatten(call.vjp(seeds, retain_graph, create_graph), call.input_form)

    return (call.value, product, call.aux) if has_aux else (call.value, product)


def jvp(
    func: Callable[..., Any],
    primals: Any,
    tangents: Any,
    *,
    strict: bool = False,
    has_aux: bool = False,
) -> tuple[Any, ...]:
    """Return the function's value, and its derivative along `tangents`."""
    if not isinstance(primals, tuple):
        raise DTypeError(
            f"jvp: primals must be a tuple, such as (x,), not a {type(primals).__name__}."
        )
    call = Linearization("jvp", func, primals, has_aux, forward=True)
    if strict and not all(y.requires_grad for y in call.outputs):
        raise AutogradError("jvp: an output does not depend on the inputs, and strict is True.")
    pushed = tree_unflatten(
        call.jvp(_matching("jvp: the tangents", tangents, primals)), call.output_form
    )
    return (call.value, pushed, call.aux) if has_aux else (call.value, pushed)


def linearize(func: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[..., Any]]:
    """Return the function's value, and its JVP as a function that does not call it again."""
    call = Linearization("linearize", func, primals, False, forward=True)
    call.transpose()

    def push_forward(*tangents: Any) -> Any:
        seeds = _matching("linearize: the tangents", tangents, primals)
        return tree_unflatten(call.jvp(seeds), call.output_form)

    return call.value, push_forward
