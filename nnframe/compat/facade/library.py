"""`torch.library.custom_op` and `torch.ops`: ops written in Python, as autograd Functions."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, NoReturn

from nnframe._utils.pytree import tree_flatten, tree_leaves, tree_unflatten
from nnframe.autograd.function import Function
from nnframe.compat.facade.lacking import FEATURES
from nnframe.core.tensor import Tensor
from nnframe.errors import AutogradError

_ops: dict[str, CustomOp] = {}


class CustomOp:
    """A function that autograd does not look into. Its gradient is registered separately."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self._name, self._function, self.default = name, function, self
        self._signature = inspect.signature(function)
        self._kernels: dict[str, Callable[..., Any]] = {}  # by type of device
        self._backward: Callable[..., Any] | None = None
        self._setup_context: Callable[..., Any] | None = None

    def register_kernel(self, device_types: Any, fn: Any = None) -> Any:
        if fn is None:
            return functools.partial(self.register_kernel, device_types)
        kinds = [device_types] if isinstance(device_types, str) else device_types or ("cpu", "cuda")
        self._kernels |= dict.fromkeys(kinds, fn)
        return fn

    def register_fake(self, fn: Any) -> Any:
        return self.register_kernel("meta", fn)

    def register_autograd(self, backward: Any, /, *, setup_context: Any = None) -> None:
        self._backward, self._setup_context = backward, setup_context

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        call, tensors = _Call(self, bound), tree_leaves(bound.args, Tensor)
        results = _Taped.apply(call, *tensors)
        return tree_unflatten(results, call.result_spec)


class _Call:
    """One call of an op. Its operands and results may be lists, which the tape sees flattened."""

    def __init__(self, op: CustomOp, bound: inspect.BoundArguments) -> None:
        self.op, self.bound = op, bound
        self.counts = [len(tree_leaves(x, Tensor)) for x in bound.args]
        self.are_lists = [isinstance(x, list | tuple) for x in bound.args]

    def nested(self, flags: tuple[bool, ...]) -> tuple[Any, ...]:
        """Return a flag for each argument, or a list of them, from one for each tensor."""
        each = iter(flags)
        parts = [[next(each) for _ in range(count)] for count in self.counts]
        return tuple(x if x and is_list else any(x) for x, is_list in zip(parts, self.are_lists))

    def forward(self, ctx: Any, tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        op, args, kwargs = self.op, self.bound.args, self.bound.kwargs
        del self.bound  # the tape keeps this call, and should not keep its operands
        kernel = op._kernels.get(tensors[0].device.type if tensors else "cpu", op._function)
        output = kernel(*args, **kwargs)
        is_taped, ctx.call = any(ctx.needs_input_grad), self
        ctx.needs_input_grad = self.nested(ctx.needs_input_grad[1:])
        if op._setup_context and is_taped:
            extra = {"keyword_only_inputs": kwargs} if kwargs else {}
            op._setup_context(ctx=ctx, inputs=args, output=output, **extra)
        results, self.result_spec = tree_flatten(output, Tensor)
        self.has_tuple = isinstance(output, tuple)
        return tuple(results)

    def backward(self, ctx: Any, grads: tuple[Tensor, ...]) -> list[Tensor | None]:
        if self.op._backward is None:
            raise AutogradError(f"{self.op._name} has no gradient. Call its register_autograd.")
        given = tree_unflatten(grads, self.result_spec)
        found = self.op._backward(ctx, *(given if self.has_tuple else [given]))
        flat: list[Tensor | None] = []
        for grad, count in zip(found if isinstance(found, tuple) else [found], self.counts):
            flat += (grad if isinstance(grad, list | tuple) else [grad] * count)[:count]
        return flat


class _Taped(Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *tensors: Tensor) -> Any:
        return call.forward(ctx, tensors)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        return None, *ctx.call.backward(ctx, grads)


def custom_op(
    name: str,
    fn: Callable[..., Any] | None = None,
    /,
    *,
    mutates_args: Any,
    device_types: Any = None,
    schema: str | None = None,
    tags: Any = None,
) -> Any:
    """Make an op. Its writes and shapes are seen as it runs, so the options are not needed."""
    if fn is None:
        return functools.partial(custom_op, name, mutates_args=mutates_args)
    _ops[name] = CustomOp(name, fn)
    return _ops[name]


def _op(op: str | CustomOp) -> CustomOp:
    if isinstance(op, str) and op not in _ops:
        raise NotImplementedError(_unknown(op))
    return _ops[op] if isinstance(op, str) else op


def register_fake(op: str | CustomOp, func: Any = None, /, **options: Any) -> Any:
    """Give an op its version for "meta". That of a compiled op, which cannot run, is dropped."""
    if func is None:
        return functools.partial(register_fake, op)
    return func if isinstance(op, str) and op not in _ops else _op(op).register_fake(func)


def register_kernel(op: str | CustomOp, device_types: Any, func: Any = None, /) -> Any:
    return _op(op).register_kernel(device_types, func)


def register_autograd(op: str | CustomOp, backward: Any, /, *, setup_context: Any = None) -> None:
    _op(op).register_autograd(backward, setup_context=setup_context)


def _unknown(name: str) -> str:
    return (
        f"there is no op {name}. Only those of torch.library.custom_op exist, as nnframe lacks "
        f"{FEATURES['extensions']}."
    )


class _Namespace:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> CustomOp:
        if name.startswith("__") or f"{self._name}::{name}" not in _ops:
            raise AttributeError(_unknown(f"{vars(self).get('_name')}::{name}"))
        return _ops[f"{self._name}::{name}"]


class _Ops:
    """As in PyTorch, any namespace exists, and may be empty."""

    def __getattr__(self, name: str) -> _Namespace:
        if name.startswith("__"):
            raise AttributeError(name)
        return _Namespace(name)

    def load_library(self, path: str) -> NoReturn:
        raise OSError(f"{path} cannot be loaded: nnframe lacks {FEATURES['extensions']}.")


ops = _Ops()
