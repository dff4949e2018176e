"""Hooks that run around a module's forward and backward passes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from nnframe._utils.handles import RemovableHandle as RemovableHandle  # pickles name it here
from nnframe.core.modes import is_transposing, thread
from nnframe.core.node import Node
from nnframe.core.tensor import Tensor
from nnframe.errors import AutogradError, DTypeError

if TYPE_CHECKING:
    from collections import OrderedDict

    from nnframe.nn.modules.module import Module

Grads = tuple[Tensor | None, ...]
Hook = Callable[..., Any]


def register(
    hooks: OrderedDict[int, Hook], hook: Hook, prepend: bool = False, *flags: dict[int, bool]
) -> RemovableHandle:
    """Add a hook, and set its id in each of the dicts in `flags`."""
    if not callable(hook):
        raise DTypeError(f"a hook must be callable, and a {type(hook).__name__} is not.")
    handle = RemovableHandle(hooks, extra_dict=flags)
    hooks[handle.id] = hook
    hooks.move_to_end(handle.id, last=not prepend)
    for flag in flags:
        flag[handle.id] = True
    return handle


def forward_with_hooks(module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run `forward` between the module's hooks. What a hook returns replaces what it got."""
    output, called = None, set()

    def after(key: int, hook: Hook) -> Any:
        called.add(key)
        return hook(module, args, *[kwargs] * (key in module._forward_hooks_with_kwargs), output)

    try:
        for key, hook in list(module._forward_pre_hooks.items()):
            if key in module._forward_pre_hooks_with_kwargs:
                args, kwargs = hook(module, args, kwargs) or (args, kwargs)
            elif (new := hook(module, args)) is not None:
                args = _tuple(new)
        is_tapped = thread.grad and (module._backward_pre_hooks or module._backward_hooks)
        taps = _Taps(module, args) if is_tapped else None
        args = taps.args if taps else args
        output = module.forward(*args, **kwargs)
        for key, hook in list(module._forward_hooks.items()):
            if (new := after(key, hook)) is not None:
                output = new
    except Exception:
        for key, hook in list(module._forward_hooks.items()):
            if key in module._forward_hooks_always_called and key not in called:
                after(key, hook)
        raise
    return taps.leaving(output) if taps else output


def _tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


class _Tap(Node):
    """An identity on the tape, whose gradients pass through a function that may replace them."""

    def __init__(self, values: Sequence[Any], see: Callable[[Grads], Grads]) -> None:
        edges = [x._current_edge() if isinstance(x, Tensor) else None for x in values]
        super().__init__(edges, [x._spec if edge else None for x, edge in zip(values, edges)])  # type: ignore[misc]
        self.see = see

    def passed(self, values: Sequence[Any]) -> tuple[Any, ...]:
        """Return the values behind this node. They are copies, as a layer may write to them."""
        copies = [x.detach().clone() if edge else x for x, edge in zip(values, self.edges)]
        for i, edge in enumerate(self.edges):
            if edge:
                copies[i]._edge = (self, i)
        return tuple(copies)

    def backward(self, grads: list[Tensor | None], needs: tuple[bool, ...]) -> Grads:
        results = tuple(grads) if is_transposing() else self.see(tuple(grads))
        for tensor in (*grads, *results):
            if tensor is not None:
                tensor._storage.claimed = True
        return results


class _Taps:
    """The taps on one call's inputs and outputs, which run the module's backward hooks."""

    def __init__(self, module: Module, args: tuple[Any, ...]) -> None:
        self.module, self.grad_output = module, Grads()
        entry = _Tap(args, self._after)
        self.args = entry.passed(args)
        self.no_grad_input = None if any(entry.edges) else (None,) * len(args)

    def leaving(self, output: Any) -> Any:
        del self.args  # they point at a node that points here
        values = _Tap(_tuple(output), self._before).passed(_tuple(output))
        if not isinstance(output, tuple):
            return values[0]
        return getattr(output, "_make", tuple)(values)

    def _run(self, hooks: dict[int, Hook], grads: Grads, *more: Grads) -> Grads:
        for hook in list(hooks.values()):
            new = hook(self.module, grads, *more)
            if new is not None and len(new := _tuple(new)) != len(grads):
                raise AutogradError(
                    f"a backward hook of {type(self.module).__name__} got {len(grads)} gradients "
                    f"and returned {len(new)}. Return as many in a tuple, or None."
                )
            grads = grads if new is None else new
        return grads

    def _before(self, grads: Grads) -> Grads:
        self.grad_output = grads = self._run(self.module._backward_pre_hooks, grads)
        if self.no_grad_input is not None:  # backward will never come out at the other end
            self._after(self.no_grad_input)
        return grads

    def _after(self, grads: Grads) -> Grads:
        grad_output, self.grad_output = self.grad_output, ()
        return self._run(self.module._backward_hooks, grads, grad_output)
