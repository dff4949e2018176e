"""The autograd engine, which runs the tape's nodes from the newest to the oldest."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from heapq import heappop, heappush
from importlib import import_module
from typing import Any, TypeVar, cast

from nnframe.autograd.hooks import GradHooks, PostAccumulate
from nnframe.autograd.tape_cache import Roots, replayed_walk
from nnframe.core.caching.effect_cache import deferral_of, replayed
from nnframe.core.caching.trie import Trie
from nnframe.core.dispatch import allocate, decomposes, not_a_tensor, transfer
from nnframe.core.hidden import logical_place
from nnframe.core.modes import (
    Autocast,
    backward_listeners,
    current_thread,
    is_tracing,
    is_transposing,
    using,
)
from nnframe.core.node import Edge, Leaf, Node, Partial
from nnframe.core.runtime.segment import has_failed
from nnframe.core.scope import Phase, Scope
from nnframe.core.spec import Spec, same_strides
from nnframe.core.tape import OpNode
from nnframe.core.tensor import Tensor, check_gradient, wrap
from nnframe.errors import ArgumentError, AutogradError, DTypeError, ShapeError

T = TypeVar("T")
Tensors = Tensor | Sequence[Tensor]
Gradients = Tensor | Sequence[Tensor | None] | None
_layouts = Trie(1 << 12)
_Tensor = Tensor
_GIVEN = (Tensor, Sequence)  # named, as Cython's inline test against an ABC would lose a Ctrl-C


class _Frontier:
    """A queue of the nodes that gradients have reached, newest first, and their gradient sums."""

    def __init__(self, priorities: Mapping[Node, float]) -> None:
        self.priorities = priorities  # of nodes that go sooner than their serials say
        self.queue: list[tuple[float, Node]] = []
        self.sums: dict[Node, list[Tensor | None]] = {}
        self.private: set[Edge] = set()  # sums that nothing else holds, so they may be written

    def send(self, edge: Edge, grad: Tensor | Partial, private: bool = False) -> None:
        node, i = edge
        if (sums := self.sums.get(node)) is None:
            sums = self.sums[node] = [None] * len(node.outputs)
            heappush(self.queue, (-self.priorities.get(node, node.serial), node))
        spec, total = node.outputs[i], sums[i]
        if isinstance(grad, Partial) and grad.sparse is not None and isinstance(node, Leaf):
            sums[i] = grad.sparse if total is None else total + grad.sparse
            return
        if isinstance(grad, Partial):
            total = allocate(spec.like()).zero_() if total is None else total.to_dense()
            sums[i] = total = total if sums[i] is None or edge in self.private else total.clone()
            grad.add_to(total)
        else:
            if grad._spec is not spec:
                if grad._spec.shape != spec.shape:
                    grad = grad.sum_to_size(spec.shape)
                if grad._spec.dtype is not spec.dtype:
                    grad = (grad if spec.dtype.is_complex else grad.real).to(spec.dtype)
                if grad._spec.device is not spec.device:
                    grad = transfer(grad, spec.device)
            if total is None:
                sums[i] = grad
                if not private:
                    return
            else:
                sums[i] = total.add_(grad) if edge in self.private else total + grad
        self.private.add(edge)

    def pop(self, beyond: Collection[Node]) -> tuple[Node, list[Tensor | None]]:
        node = heappop(self.queue)[1]
        grads = self.sums.pop(node)
        if node.hooks and node not in beyond and not is_transposing():
            for i, hook in list(node.hooks.values()):
                if (grad := grads[i]) is not None:
                    grads[i] = _hooked(hook, grad)
                    self.private.discard((node, i))
        if node.in_place and (grad := grads[0]) is not None and (node, 0) not in self.private:
            grads[0] = grad.clone()
        return node, grads


def _hooked(hook: Callable[[Tensor], Tensor | None], grad: Tensor) -> Tensor:
    result = hook(grad)
    result = grad if result is None else result
    check_gradient(grad, result)
    grad._storage.claimed = result._storage.claimed = True
    return result


def _leading_to(targets: Collection[Edge], roots: Sequence[Edge]) -> set[Node]:
    """Return the nodes through which a gradient can reach one of the targets."""
    oldest = min(node.serial for node, _ in targets)
    seen, stack = set(), [node for node, _ in roots]
    while stack:
        if (node := stack.pop()) not in seen and node.serial > oldest:
            seen.add(node)
            stack.extend(edge[0] for edge in node.edges if edge)
    useful: set[Node] = set()
    for node in sorted(seen, key=lambda node: node.serial):
        if any(edge and (edge in targets or edge[0] in useful) for edge in node.edges):
            useful.add(node)
    return useful


def reaches_others(results: list[Tensor], own: list[Edge | None], began: int) -> bool:
    """Tell whether a function has used a tensor that requires a gradient, besides its `own`."""
    seen = {edge[0] for edge in own if edge}
    edges = [y._current_edge() for y in results]
    while edges:
        if (edge := edges.pop()) and (node := edge[0]) not in seen:
            if node.serial < began or (not node.edges and node.retained and node.retained[0]()):
                return True
            seen.add(node)
            edges += node.edges
    return False


def _fence() -> None:
    for listener in backward_listeners:
        listener.fence()


def walk(
    seeds: Sequence[tuple[Edge, Tensor]],
    targets: Collection[Edge] | None,
    retain_graph: bool,
    create_graph: bool,
    beyond: Collection[Node] = (),
    hooks: GradHooks | None = None,
) -> dict[Edge, Tensor]:
    """Return the gradients at `targets`, or at all leaves, and at retained tensors on the way.

    The nodes in `beyond`, and their hooks, are left to a walk that goes on from there.
    """
    arguments = seeds, targets, retain_graph, create_graph, beyond, hooks
    deferral = deferral_of(current_thread())
    _fence()
    if deferral is None or beyond or (hooks and hooks.hooks) or current_thread().autocast:
        found = _walk(*arguments)
    else:
        subject = seeds, targets, 2 * retain_graph + create_graph
        found = replayed(deferral, subject, partial(_walk, *arguments))
    _fence()
    return found


def _walk(
    seeds: Sequence[tuple[Edge, Tensor]],
    targets: Collection[Edge] | None,
    retain_graph: bool,
    create_graph: bool,
    beyond: Collection[Node],
    hooks: GradHooks | None,
) -> dict[Edge, Tensor]:
    frontier, found = _Frontier(hooks.priorities if hooks else {}), {}
    useful = _leading_to(targets, [edge for edge, _ in seeds]) if targets else set()
    is_recorded = current_thread().recorder is not None
    with Scope("backward") as scope:
        for edge, seed in seeds:
            frontier.send(edge, seed)
        while frontier.queue:
            node, grads = frontier.pop(beyond)
            scope.subject = node
            is_kept = targets is None or (node.retained is not None and type(node) is not Leaf)
            for i in (node.retained or ()) if targets is None else range(len(grads)):
                if (grad := grads[i]) is not None and (is_kept or (node, i) in (targets or ())):
                    found[node, i] = grad.clone() if node.in_place else grad
                    for hook in hooks.hooks if hooks else ():
                        hook.arrived(node, grad)
            if targets is None:
                needs = tuple([edge is not None for edge in node.edges])
            else:
                needs = tuple([bool(e and (e in targets or e[0] in useful)) for e in node.edges])
            if True not in needs or node in beyond:
                continue
            if (create_graph or is_recorded) and isinstance(node, OpNode):
                results = _fused_or_plain(node, grads, needs, create_graph)
            else:
                results = node.backward(grads, needs)
            if not retain_graph:
                node.release()
            private = node.in_place
            for target, need, result in zip(node.edges, needs, results):
                if target and need and result is not None:
                    frontier.send(target, result, private)
                private = False
    return found


def _fused_or_plain(
    node: OpNode, grads: list[Tensor | None], needs: tuple[bool, ...], create_graph: bool
) -> Sequence[Tensor | Partial | None]:
    """A fused op's gradient kernel has no derivative, and may have no batching rule."""
    op, attrs = node.call.op, node.call.attrs
    if op.definition is not None:
        saved = list(node.restored().values())[: len(needs)]
        if create_graph or decomposes(op, attrs, saved + [g for g in grads if g is not None]):
            return differentiate(op.definition, attrs, saved, grads, needs, create_graph)
    return node.backward(grads, needs)


def with_own_node(x: Tensor) -> Tensor:
    """Return an alias of `x` whose gradient is apart from that of any other use."""
    if x.requires_grad:
        return x.view(x.shape)
    alias = x.detach()
    alias._edge = Leaf(alias), 0
    return alias


def differentiate(
    definition: Callable[..., Tensors],
    attrs: object,
    inputs: Sequence[Tensor],
    grads: Sequence[Tensor | None],
    needs: Sequence[bool],
    create_graph: bool,
) -> Sequence[Tensor | Partial | None]:
    """Return the gradients of a fused op, by running and differentiating its definition."""
    with using(grad=True):
        # Each input gets a node of its own, as one may have been computed from another.
        own = [with_own_node(x) if need else x for x, need in zip(inputs, needs)]
        outputs = _listed(definition(attrs, *own))
    seeds = [(y._edge, g) for y, g in zip(outputs, grads) if g is not None and y._edge]
    edges = [x._edge if need else None for x, need in zip(own, needs)]
    found = walk(seeds, {edge for edge in edges if edge}, create_graph, create_graph)
    return [edge and found.get(edge) for edge in edges]


def _listed(tensors: Tensors) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _edge(op: str, role: str, tensor: Tensor) -> Edge:
    if not isinstance(tensor, Tensor):
        raise not_a_tensor(op, tensor)
    if (edge := tensor._current_edge()) is None:
        raise AutogradError(
            f"{op}: {role} {tensor._spec} does not require grad. Check that it, or what it was "
            "computed from, has requires_grad=True and did not pass through no_grad(), .detach(), "
            ".item() or an integer dtype."
        )
    return edge


def _roots(op: str, tensors: Tensors, gradients: Gradients) -> Roots:
    if gradients is not None and not isinstance(gradients, _GIVEN):
        raise not_a_tensor(op, gradients)
    outputs = _listed(tensors)
    given = [gradients] if isinstance(gradients, Tensor) else gradients or [None] * len(outputs)
    if len(given) != len(outputs):
        raise ArgumentError(f"{op}: got {len(outputs)} outputs but {len(given)} gradients.")
    roots = []
    for i in range(len(outputs)):
        output, seed = outputs[i], given[i]
        edge = _edge(op, "the output", output)
        if seed is not None:
            seed = seed.to(output.dtype) if isinstance(seed, Tensor) else seed
            check_gradient(output, seed)
            seed._storage.claimed = True
        elif output._spec.dtype.is_complex:
            raise DTypeError(
                f"{op}: without a gradient the output must be real. Take its .abs() or .real."
            )
        elif output.numel() != 1:
            raise ShapeError(
                f"{op}: without a gradient the output must be a scalar, but it is "
                f"{tuple(output.shape)}. Reduce it with .sum() or .mean(), or pass its gradient."
            )
        roots.append((edge, seed))
    return roots


def _walk_from(roots: Roots, *arguments: Any) -> dict[Edge, Tensor]:
    seeds = []
    for edge, seed in roots:
        spec = edge[0].outputs[edge[1]]
        seeds.append((edge, allocate(spec.like()).fill_(1) if seed is None else seed))
    return walk(seeds, *arguments)


def _own_layout(spec: Spec, given: Spec) -> tuple[Spec, int] | None:
    """Return the spec and size of a `.grad`, if a gradient of the `given` spec has that layout."""
    node = _layouts.root().child(spec).child(given)
    if node.value is None:
        nbytes = spec.numel * spec.dtype.itemsize
        fits = given.nbytes == nbytes and same_strides(spec.shape, spec.strides, given.strides)
        node.value = (spec.like(), nbytes) if fits else ()
    return node.value or None


def _deposit(tensor: Tensor, grad: Tensor, create_graph: bool, is_leaf: bool) -> None:
    held = tensor._grad
    if held is not None and not has_failed(held):
        tensor.grad = held + grad if create_graph or held.is_sparse else held.add_(grad)
        return
    if grad._is_wrapper:
        tensor.grad = grad.clone()
        return
    storage = grad._storage
    is_free = is_leaf and not (create_graph or storage.claimed or storage.shared)
    layout = _own_layout(tensor._spec, grad._spec) if is_free else None
    if layout is None or storage.nbytes != layout[1]:
        tensor.grad = allocate(tensor._spec.like()).copy_(grad)
        return
    storage.claimed = True
    if storage.mirror is None:  # it fills its storage, and so defines the logical order there
        storage.spec = layout[0]
    is_bare = grad._spec is layout[0] and grad._base is None and grad._edge is None
    tensor._grad = grad if is_bare and type(grad) is _Tensor else wrap(storage, layout[0])


def _deposit_all(
    found: dict[Edge, Tensor], wanted: dict[Edge, Tensor] | None, create_graph: bool
) -> None:
    """Add each gradient to the `.grad` of its tensor, if that is wanted, a leaf or retained."""
    trace, hooked = current_thread().recorder if is_tracing() else None, []
    for (node, i), gradient in found.items():
        tensor = wanted.get((node, i)) if wanted else None
        if tensor is None and node.retained and i in node.retained:
            tensor = node.retained[i]()
        if tensor is not None and tensor._edge is not None:
            if trace is not None:
                trace.deposits(tensor)
            _deposit(tensor, gradient, create_graph, isinstance(node, Leaf))
            if node.hooks:
                hooked += [(hook, tensor) for _, hook in node.hooks.values()]
    for hook, tensor in hooked:
        if isinstance(hook, PostAccumulate):
            hook.function(tensor)


def clear_gradients(tensors: Iterable[Tensor], set_to_none: bool) -> None:
    for tensor in tensors:
        held = None if set_to_none else tensor._grad
        tensor._grad = None if held is None or has_failed(held) else held.detach_().zero_()


def backward(
    tensors: Tensors,
    grad_tensors: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradient of `tensors` to the `.grad` of every leaf, or of `inputs` alone.

    No `.grad` changes before the whole walk has succeeded.
    """
    if current_thread().recorder is not None and not is_tracing():
        raise AutogradError(
            "backward: inside vmap, a .grad cannot hold the samples' gradients. Use func.grad or "
            "autograd.grad there, or call backward on the result."
        )
    wanted = None
    if inputs is not None:
        wanted = {_edge("backward", "the input", x): x for x in _listed(inputs)}
        if not wanted:
            raise ArgumentError("backward: `inputs` is empty. Leave it out to reach every leaf.")
    retain = create_graph if retain_graph is None else retain_graph
    _as_compiled(_accumulate, (tensors, grad_tensors, wanted, retain, create_graph))


def _as_compiled(run: Callable[..., T], arguments: tuple[Any, ...]) -> T:
    """Run a backward pass, as part of a compiled function if one has just fed the tape."""
    state = current_thread()
    compiled, state.compiled_backward = state.compiled_backward, None
    if compiled is None or state.deferral is not None:
        return run(*arguments)
    return cast(T, compiled(run, arguments))


def _accumulate(
    tensors: Tensors,
    gradients: Gradients,
    wanted: dict[Edge, Tensor] | None,
    retain: bool,
    create_graph: bool,
) -> None:
    phase = Phase.__new__(Phase)
    phase.begin("backward", None, create_graph)
    try:
        roots = _roots("backward", tensors, gradients)
        hooks = GradHooks([edge for edge, _ in roots], wanted or ()) if backward_listeners else None
        run = partial(_walk_from, roots, wanted, retain, create_graph, (), hooks)
        is_plain = not (wanted or create_graph or (hooks and hooks.hooks))
        found = replayed_walk(run, roots, retain) if is_plain else run()
        _deposit_all(found, wanted, create_graph)
        for hook in hooks.hooks if hooks else ():
            hook.finish()
        _fence()
    finally:
        phase.end()
    for listener in backward_listeners.copy():
        listener.after_backward()


def _presentable(grad: Tensor | None) -> Tensor | None:
    """Clone a gradient that is a view which PyTorch's strides could not express."""
    return grad if grad is None or grad.is_sparse or logical_place(grad) else grad.clone()


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Tensor | None, ...]:
    """Return the gradients of `outputs` with respect to `inputs`. No leaf's `.grad` changes."""
    tensors = _listed(inputs)
    if is_grads_batched:
        one = partial(grad, outputs, tensors, retain_graph=retain_graph, create_graph=create_graph)
        one = partial(one, allow_unused=allow_unused, materialize_grads=materialize_grads)
        mapped = import_module("nnframe.func.jacobians").batched_gradients  # a higher layer's
        return tuple(mapped(one, grad_outputs, create_graph))
    edges = [_edge("grad", "the input", x) for x in tensors]
    retain = create_graph if retain_graph is None else retain_graph
    with using(without=Autocast, grad=create_graph):
        roots = _roots("grad", outputs, grad_outputs)
        found = _as_compiled(_walk_from, (roots, set(edges), retain, create_graph))
        if current_thread().recorder is None:
            inner = {edge: g for edge, g in found.items() if type(edge[0]) is not Leaf}
            _deposit_all(inner, None, create_graph)
    for i, (x, edge) in enumerate(zip(tensors, edges)):
        if edge not in found and materialize_grads:
            found[edge] = x.new_zeros(x.shape)
        elif edge not in found and not allow_unused:
            raise AutogradError(
                f"grad: input {i} was not used to compute the outputs. "
                "Pass allow_unused=True to get None for it."
            )
    return tuple(map(_presentable, map(found.get, edges)))
