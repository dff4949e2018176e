"""The declarations that make a function public: in `nnframe`, in its submodules and on Tensor.

One declaration gives an op its function, its method, its in-place form, its operators and its
aliases. Type checkers cannot follow that, so `docs/generate.py` writes `nnframe/_stubs` for them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypedDict, TypeVar, Unpack, cast, overload

import numpy as np

from nnframe.core.caching.call_cache import cached, cached_binary, library_members
from nnframe.core.dispatch import Number, not_a_tensor, operand
from nnframe.core.modes import thread
from nnframe.core.op import Op
from nnframe.core.tensor import Tensor
from nnframe.core.writes import write
from nnframe.errors import DTypeError, is_pytorchs
from nnframe.ops.keywords import with_axis, with_out

RealOperand = Tensor | Number
Operand = RealOperand | complex
F = TypeVar("F", bound=Callable[..., Any])

# What has been published so far. Each module copies its own entries into its globals.
NAMESPACES: dict[str, dict[str, Any]] = {
    name: {} for name in ("nnframe", "fft", "linalg", "special", "Tensor")
}

_OPERANDS = (Tensor, int, float, complex, np.generic)


class Declaration(TypedDict, total=False):
    """The options of `export`. Lists of names are separated by spaces."""

    name: str  # the public name, if it is not the function's
    aliases: str  # other names; "clip_" names the in-place form, and "__neg__" only the method
    method: bool  # whether it is a method of Tensor too
    inplace: bool | Op  # adds `name_`, which copies the result back, or runs this op in place
    operators: str  # binary ones, such as "__mul__ __rmul__ __imul__"
    also: str  # submodules that have it too, such as "linalg" or "special.expit"
    only: str  # the one namespace that has it, in place of `nnframe`: "linalg" or "Tensor"
    immediate: bool  # whether a number as its second operand is only ever passed to a kernel
    cached: bool  # False if it reads or takes host data, so that the call cache would only miss
    out: bool  # False if its public form takes no `out=`, which saves it a frame
    axis: bool  # whether it takes NumPy's `axis` and `keepdims`, for `dim` and `keepdim`


def publish(namespace: str, names: Iterable[str], value: Any) -> None:
    """Give a function, method or operator its public names. Every one of them passes here."""
    for name in names:
        NAMESPACES[namespace][name] = value
        if namespace == "Tensor":
            setattr(Tensor, name, value)
            library_members[name] = value


@overload
def export(function: F, /, **options: Unpack[Declaration]) -> F: ...
@overload
def export(**options: Unpack[Declaration]) -> Callable[[F], F]: ...
def export(function: Any = None, /, **options: Unpack[Declaration]) -> Any:
    """Make a function public, as a decorator or by a call. Its public form takes `out=`."""
    if function is None:
        return functools.partial(export, **options)
    names = [options.get("name", function.__name__), *options.get("aliases", "").split()]
    home, axis = options.get("only", "nnframe"), options.get("axis", False)
    cache = cached_binary if options.get("immediate") else cached
    if not options.get("cached", True):
        cache = _uncached
    if home != "Tensor":
        public = cache(with_out(function, axis) if options.get("out", True) else function)
        public.__module__ = home if home == "nnframe" else f"nnframe.{home}"
        public.__qualname__ = names[0]  # pickle looks it up by these two
        publish(home, [name for name in names if name[-1] != "_"], public)
        for place in options.get("also", "").split():
            namespace, _, name = place.partition(".")
            publish(namespace, [name or names[0]], public)
    if axis:
        function = with_axis(function)
    own = cache(function)
    if home == "Tensor" or options.get("method"):
        _add_methods(own, names, options, cache)
    return own


def _uncached(function: F) -> F:
    return function


def _add_methods(
    function: Callable[..., Any],
    names: list[str],
    options: Declaration,
    cache: Callable[[Any], Any],
) -> None:
    inplace, operators = options.get("inplace"), options.get("operators", "").split()
    writers = [name for name in names if inplace and name[-1] == "_" != name[0]]
    publish("Tensor", [name for name in names if name not in writers], function)
    for name in operators:
        variant = name[2] if f"__{name[3:]}" in operators else ""
        if variant == "i":
            writers.append(name)
        else:
            publish("Tensor", [name], cache(_operator(function, reflected=variant == "r")))
    if inplace:
        writer = inplace_op(inplace) if isinstance(inplace, Op) else inplace_by_copy(function)
        publish(
            "Tensor",
            [f"{names[0]}_", *writers],
            (cache if isinstance(inplace, Op) else cached)(writer),
        )


def _operator(function: Callable[..., Tensor], reflected: bool) -> Callable[[Tensor, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Tensor:
        if not isinstance(other, _OPERANDS):
            if is_pytorchs(other):
                raise not_a_tensor(function.__name__, other)
            if not isinstance(other, np.ndarray):
                return cast(Tensor, NotImplemented)
            other = NAMESPACES["nnframe"]["from_numpy"](other)
        return function(other, self) if reflected else function(self, other)

    return method


def inplace_op(op: Op) -> Callable[..., Tensor]:
    """Return the method that runs an elementwise op straight into its first operand."""

    def method(self: Tensor, *others: Operand) -> Tensor:
        return write(self, op, (self, *[operand(op.name, other) for other in others]))

    method.__name__ = f"{op.name}_"
    return method


def inplace_by_copy(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Return the method that computes `function` and copies the result over its first operand."""

    def method(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        operands = (self, *args, *kwargs.values()) if thread.grad else ()
        may_be_saved = any(isinstance(x, Tensor) and x.requires_grad for x in operands)
        result = function(self.clone() if may_be_saved else self, *args, **kwargs)
        if result.dtype.kind > self.dtype.kind:
            raise DTypeError(
                f"{method.__name__}: a {result.dtype.name} result cannot be written into a "
                f"{self.dtype.name} tensor. Use the form that is not in place."
            )
        return self.copy_(result)

    method.__name__ = f"{function.__name__}_"
    return method
