"""Functions that run around a module's forward and backward passes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from nnframe.core.mode import mode
from nnframe.core.node import Node, next_serial
from nnframe.core.tensor import Tensor
from nnframe.errors import AutogradError, DTypeError

Grads = tuple[Tensor | None, ...]
When = Literal["before", "after", "before backward", "after backward"]


@dataclass(eq=False)
class Hook:
    """It is also the handle: `.remove()` it, or use it in a `with` block."""

    module: Hooked
    when: When
    function: Callable[..., Any]
    with_kwargs: bool = False
    always_call: bool = False

    def remove(self) -> None:
        self.module._hooks = tuple(hook for hook in self.module._hooks if hook is not self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()


class Hooked:
    """The part of `Module` that has to do with hooks. What a hook returns replaces what it got."""

    _hooks: tuple[Hook, ...] = ()
    forward: Callable[..., Any]

    def _add_hook(self, hook: Hook, prepend: bool) -> Hook:
        if not callable(hook.function):
            raise DTypeError(
                f"a hook must be callable, and a {type(hook.function).__name__} is not."
            )
        self._hooks = (hook, *self._hooks) if prepend else (*self._hooks, hook)
        return hook

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> Hook:
        """`hook(module, args)`, or `hook(module, args, kwargs)`, runs before `forward`."""
        return self._add_hook(Hook(self, "before", hook, with_kwargs), prepend)

    def register_forward_hook(
        self,
        hook: Callable[..., Any],
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> Hook:
        """`hook(module, args, output)`, or `hook(module, args, kwargs, output)`, runs after it."""
        return self._add_hook(Hook(self, "after", hook, with_kwargs, always_call), prepend)

    def register_full_backward_pre_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> Hook:
        """`hook(module, grad_output)` runs when backward reaches the module."""
        return self._add_hook(Hook(self, "before backward", hook), prepend)

    def register_full_backward_hook(self, hook: Callable[..., Any], prepend: bool = False) -> Hook:
        """`hook(module, grad_input, grad_output)` runs when backward leaves the module."""
        return self._add_hook(Hook(self, "after backward", hook), prepend)

    register_backward_hook = register_full_backward_hook

    def _hooks_for(self, when: When) -> list[Hook]:
        return [hook for hook in self._hooks if hook.when == when]

    def _forward_with_hooks(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for hook in self._hooks_for("before"):
            if (new := hook.function(self, args, *[kwargs] * hook.with_kwargs)) is not None:
                args, kwargs = new if hook.with_kwargs else (_tuple(new), kwargs)
        is_tapped = mode.grad and any(hook.when.endswith("backward") for hook in self._hooks)
        taps = _Taps(self, args) if is_tapped else None
        args = taps.args if taps else args
        try:
            output = self.forward(*args, **kwargs)
        except Exception:
            for hook in self._hooks_for("after"):
                if hook.always_call:
                    hook.function(self, args, *[kwargs] * hook.with_kwargs, None)
            raise
        for hook in self._hooks_for("after"):
            new = hook.function(self, args, *[kwargs] * hook.with_kwargs, output)
            output = output if new is None else new
        return taps.leaving(output) if taps else output


def _tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


class _Tap(Node):
    """Shows the gradients of several values to a function, which may replace them."""

    def __init__(self, values: Sequence[Any], see: Callable[[Grads], Grads]) -> None:
        self.serial, self.see = next_serial(), see
        self.edges = [x._current_edge() if isinstance(x, Tensor) else None for x in values]
        self.outputs = [x._spec if edge else None for x, edge in zip(values, self.edges)]  # type: ignore[misc]

    def passed(self, values: Sequence[Any]) -> tuple[Any, ...]:
        """Copies, so that a layer which works in place still leaves its mark on the tape."""
        copies = [x.detach().clone() if edge else x for x, edge in zip(values, self.edges)]
        for i, edge in enumerate(self.edges):
            if edge:
                copies[i]._edge = (self, i)
        return tuple(copies)

    def backward(self, grads: list[Tensor | None], needs: tuple[bool, ...]) -> Grads:
        results = self.see(tuple(grads))
        for tensor in (*grads, *results):
            if tensor is not None:
                tensor._storage.claimed = True
        return results


class _Taps:
    """The two ends of one call of a module, on the tape."""

    def __init__(self, module: Hooked, args: tuple[Any, ...]) -> None:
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

    def _run(self, when: When, grads: Grads, *more: Grads) -> Grads:
        for hook in self.module._hooks_for(when):
            new = hook.function(self.module, grads, *more)
            if new is not None and len(new := _tuple(new)) != len(grads):
                raise AutogradError(
                    f"a backward hook of {type(self.module).__name__} got {len(grads)} gradients "
                    f"and returned {len(new)}. Return as many in a tuple, or None."
                )
            grads = grads if new is None else new
        return grads

    def _before(self, grads: Grads) -> Grads:
        self.grad_output = grads = self._run("before backward", grads)
        if self.no_grad_input is not None:  # backward will never come out at the other end
            self._after(self.no_grad_input)
        return grads

    def _after(self, grads: Grads) -> Grads:
        grad_output, self.grad_output = self.grad_output, ()
        return self._run("after backward", grads, grad_output)
