"""`autograd.Function`, whose VJP the user writes, and hooks on tensors' gradients."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from nnframe._utils.handles import RemovableHandle
from nnframe.autograd.hooks import PostAccumulate
from nnframe.autograd.tangents import active_guard, with_tangents
from nnframe.core.dispatch import allocate
from nnframe.core.modes import is_transposing, thread, using
from nnframe.core.node import Edge, Node
from nnframe.core.scope import origin_of
from nnframe.core.spec import broadcasts_to
from nnframe.core.tape import Saved, already_freed, restore, save
from nnframe.core.tensor import Tensor
from nnframe.core.writes import rebase
from nnframe.errors import AutogradError

# Each saved tensor with its edge. An int in its place is one of the node's own outputs.
Kept = list[tuple[Saved, Edge | int | None] | Tensor | None]


class FunctionCtx:
    """What a Function's forward pass leaves for its backward pass. It takes any attribute."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._tensors: tuple[Tensor | None, ...] = ()
        self._for_forward: tuple[Tensor | None, ...] = ()
        self._constant: tuple[Tensor, ...] = ()
        self._dirty: tuple[Tensor, ...] = ()
        self._materialize = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        if not all(isinstance(tensor, Tensor | None) for tensor in tensors):
            raise AutogradError("save_for_backward takes tensors. Set other values on ctx itself.")
        self._tensors = tensors

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        self._for_forward = tensors

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        return self._tensors

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        self._constant = outputs

    def mark_dirty(self, *inputs: Tensor) -> None:
        self._dirty = inputs

    def set_materialize_grads(self, value: bool) -> None:
        self._materialize = value


class Function:
    """Subclass this with static `forward(ctx, ...)` and `backward(ctx, *grads)`; call `apply`."""

    forward: Callable[..., Any]
    backward: Callable[..., Any]
    setup_context: Callable[..., None] | None = None
    # Both are only needed where `forward` or `backward` is not tensor code.
    jvp: Callable[..., Any] | None = None
    vmap: Callable[..., Any] | None = None
    generate_vmap_rule = False  # it makes no difference

    @classmethod
    def apply(cls, *args: Any) -> Any:
        if active_guard():
            return with_tangents(cls.apply, *args)
        edges = [x._current_edge() if isinstance(x, Tensor) and thread.grad else None for x in args]
        ctx = FunctionCtx(tuple(edge is not None for edge in edges))
        with using(grad=False):
            if cls.setup_context and cls.vmap and thread.recorder:
                result = thread.recorder.call(cls, args)
            else:
                result = cls.forward(*args) if cls.setup_context else cls.forward(ctx, *args)
            if cls.setup_context:
                cls.setup_context(ctx, args, result)
        if not any(edges):
            return result
        values = list(result) if isinstance(result, tuple) else [result]
        outputs = _FunctionNode(cls, ctx, edges, args).attach(values)
        return tuple(outputs) if isinstance(result, tuple) else outputs[0]


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Run a Function's `backward` off the tape. Differentiating its results raises."""

    class Once(Function):
        @staticmethod
        def forward(own: FunctionCtx, ctx: FunctionCtx, count: int, *tensors: Any) -> Any:
            result = backward(ctx, *tensors[:count])
            return tuple(result) if isinstance(result, list) else result

        @staticmethod
        def backward(own: FunctionCtx, *grads: Tensor) -> NoReturn:
            raise AutogradError(f"{backward.__qualname__} is marked once_differentiable.")

    return lambda ctx, *grads: Once.apply(ctx, len(grads), *grads, *ctx.saved_tensors)


class _FunctionNode(Node):
    def __init__(
        self, function: type[Function], ctx: FunctionCtx, edges: list[Edge | None], args: Any
    ) -> None:
        super().__init__(edges, ())
        self.inputs = [x._spec if function.jvp and isinstance(x, Tensor) else None for x in args]
        self.function, self.ctx, self.origin = function, ctx, origin_of(function.__name__)
        self.saved: Kept | None = []

    def attach(self, values: list[Any]) -> list[Any]:
        """Put the forward pass's results on the tape, and take over what it saved."""
        ctx, tensors = self.ctx, [value for value in values if isinstance(value, Tensor)]
        self.outputs = [tensor._spec for tensor in tensors]
        self.is_tensor = [isinstance(value, Tensor) for value in values]
        results, own = [], {}
        for i, tensor in enumerate(tensors):
            results.append(tensor if any(tensor is x for x in ctx._dirty) else tensor.detach())
            if tensor.dtype.is_inexact and not any(tensor is x for x in ctx._constant):
                if results[-1] is tensor or not tensor.requires_grad:
                    own[id(tensor)] = i
                rebase(results[-1], (self, i))
        self.saved, self.for_forward = (
            [
                x if x is None or x._is_wrapper else (save(x), own.get(id(x), x._current_edge()))
                for x in kept
            ]
            for kept in (ctx._tensors, ctx._for_forward)
        )
        ctx._tensors = ctx._for_forward = ctx._constant = ctx._dirty = ()
        return [results.pop(0) if isinstance(value, Tensor) else value for value in values]

    def backward(self, grads: list[Tensor | None], needs: tuple[bool, ...]) -> Sequence[Any]:
        if self.saved is None:
            raise already_freed(self)
        if self.function.jvp and is_transposing():
            return _Transposed(self, grads).cotangents()
        if self.ctx._materialize:
            grads = [
                allocate(s.like()).zero_() if g is None else g for g, s in zip(grads, self.outputs)
            ]
        given = iter(grads)
        arguments = [next(given) if is_tensor else None for is_tensor in self.is_tensor]
        results = self.run(self.function.backward, self.saved, arguments)
        self._check(results)
        if is_transposing() and any(
            need and grad is not None and not grad.requires_grad
            for need, grad in zip(needs, results)
        ):
            raise AutogradError(
                f"jvp: {self.function.__name__}.backward is not differentiable tensor code, so "
                "forward mode does not follow from it. Define the static method jvp."
            )
        for tensor in (*grads, *results):
            if isinstance(tensor, Tensor):
                tensor._storage.claimed = True
        return results

    def run(self, method: Any, saved: Kept, arguments: Sequence[Tensor | None]) -> list[Any]:
        """Call `backward` or `jvp`, with what has been saved for it."""
        self.ctx._tensors = tuple(
            restore(self, s[0], (self, s[1]) if isinstance(s[1], int) else s[1])
            if isinstance(s, tuple)
            else s  # None, or a sparse tensor
            for s in saved
        )
        try:
            result = method(self.ctx, *arguments)
        finally:
            self.ctx._tensors = ()
        return list(result) if isinstance(result, tuple | list) else [result]

    def _check(self, results: list[Any]) -> None:
        name, count = f"{self.function.__name__}.backward", len(self.edges)
        if len(results) < count or any(extra is not None for extra in results[count:]):
            raise AutogradError(
                f"{name} returned {len(results)} gradients for {count} arguments. "
                "Return one for each argument of forward, with None where there is none."
            )
        for i, (edge, grad) in enumerate(zip(self.edges, results)):
            if edge and grad is not None:
                spec = edge[0].outputs[edge[1]]
                if not isinstance(grad, Tensor) or not broadcasts_to(spec.shape, grad.shape):
                    got = tuple(grad.shape) if isinstance(grad, Tensor) else type(grad).__name__
                    raise AutogradError(
                        f"{name} returned {got} for argument {i}, "
                        f"which needs a tensor of shape {tuple(spec.shape)}."
                    )

    def release(self) -> None:
        self.saved, self.for_forward = None if self.saved else self.saved, []

    def name(self) -> str:
        return f"{self.function.__name__}Backward"


class _Transposed(Node):
    """Stands for a Function's backward pass, so that its own backward pass is the user's `jvp`."""

    def __init__(self, primal: _FunctionNode, grads: list[Tensor | None]) -> None:
        specs = [edge and edge[0].outputs[edge[1]] for edge in primal.edges]
        super().__init__([None if g is None else g._current_edge() for g in grads], specs)  # type: ignore[arg-type]
        self.primal = primal

    def cotangents(self) -> list[Tensor | None]:
        """Return stand-ins, whose values nothing depends on."""
        results: list[Any] = [spec and allocate(spec.like()).zero_() for spec in self.outputs]
        for i, result in enumerate(results):
            if result is not None:
                result._edge = self, i
        return results

    def backward(self, grads: list[Tensor | None], needs: tuple[bool, ...]) -> Sequence[Any]:
        primal = self.primal
        tangents = [
            allocate(spec.like()).zero_() if g is None and spec and primal.ctx._materialize else g
            for g, spec in zip(grads, primal.inputs)
        ]
        results = primal.run(primal.function.jvp, primal.for_forward, tangents)
        return [y for y, is_tensor in zip(results, primal.is_tensor) if is_tensor]


def _edge(op: str, tensor: Tensor) -> Edge:
    if (edge := tensor._current_edge()) is None:
        raise AutogradError(f"{op}: this tensor does not require grad, so it will get no gradient.")
    return edge


def register_hook(self: Tensor, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
    """Call `hook` with this tensor's gradient. What it returns, if anything, replaces that."""
    node, i = _edge("register_hook", self)
    if node.hooks is None:
        node.hooks = {}
    handle = RemovableHandle(node.hooks)
    node.hooks[handle.id] = (i, hook)
    return handle


def retain_grad(self: Tensor) -> None:
    """Have backward fill `.grad` although this tensor is not a leaf."""
    node, i = _edge("retain_grad", self)
    node.retained = (node.retained or {}) | {i: weakref.ref(self)}


def retains_grad(self: Tensor) -> bool:
    edge = None if self.is_leaf else self._current_edge()
    return edge is not None and edge[1] in (edge[0].retained or ())


def register_post_accumulate_grad_hook(
    self: Tensor, hook: Callable[[Tensor], object]
) -> RemovableHandle:
    """Call `hook` with this leaf at the end of each backward pass that has added to its `.grad`."""
    if not self.is_leaf:
        raise AutogradError(
            "register_post_accumulate_grad_hook: this tensor is not a leaf. Use register_hook."
        )
    return register_hook(self, PostAccumulate(hook))
