"""The record that defines an op."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nnframe.core.fusion_group import FusionGroup
    from nnframe.core.runtime.backend import Call
    from nnframe.core.spec import Spec

OPS: dict[str, Op] = {}


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    """An op: its shape rule, how it is computed and how it is differentiated.

    `shapes(attrs, *specs)` checks the operands and gives the output's spec, or a tuple of them.

    It is computed in one of these ways:
    - a primitive has `reference(call, *arrays)`, in NumPy, and perhaps kernels in the back ends
      or the same function for CuPy's arrays;
    - an elementwise op has `lower(call)`, which gives its `FusionGroup`;
    - a view has `offset(attrs, spec)`, the number of elements by which it moves the start;
    - a composite has `forward(attrs, *tensors)`, which runs other ops off the tape. If it only
      copies each input into a part of the output, `pieces(call)` gives the parts' specs and byte
      offsets, and eager mode makes that one launch;
    - a fused op has kernels, and `definition(attrs, *tensors)` where a back end has none.

    It is differentiated in one of these ways:
    - `gradients` has a VJP rule for each input, or None. A rule's first parameter is the output's
      gradient. Its others are `call` or names from `operands`, and exactly those are saved.
    - `backward(call, needs, grads, *saved)` gives all gradients at once. With a `definition` or
      `keeps`, the op saves its inputs and the outputs that `keeps` lists. A definition also gives
      the higher derivatives.
    The tape undoes broadcasting and promotion, and accumulates the gradients of each tensor.
    """

    name: str
    shapes: Callable[..., Any]
    reference: Callable[..., Any] | None = None
    cupy: Callable[..., Any] | None = None
    lower: Callable[[Call], FusionGroup] | None = None
    offset: Callable[..., float] | None = None
    forward: Callable[..., Any] | None = None
    pieces: Callable[[Call], Sequence[tuple[Spec, int]] | None] | None = None
    definition: Callable[..., Any] | None = None
    operands: str = "x -> out"
    gradients: tuple[Callable[..., Any] | None, ...] = ()
    backward: Callable[..., Any] | None = None
    keeps: tuple[int, ...] = ()
    products: Callable[[Call], int] | None = None  # its multiply-adds, where those are its cost
    has_effect: bool = False  # it asserts or communicates, so it runs even if nothing reads it
    takes_complex: bool = False  # its kernel and its VJP do, so it needs no rule for them
    is_users: bool = False  # its kernel or its gradient is a user's Python, so it is never skipped

    def __post_init__(self) -> None:
        OPS[self.name] = self

    @cached_property
    def wants(self) -> tuple[tuple[int | None, ...], ...]:
        """Each VJP's parameters, as indices in (*inputs, *outputs). None stands for the call."""
        inputs, outputs = (side.split() for side in self.operands.split("->"))
        places: dict[str, int | None] = {"call": None}
        places |= {name: i for i, name in enumerate(inputs)}
        places |= {name: i - len(outputs) for i, name in enumerate(outputs)}
        codes = (rule and inspect.unwrap(rule).__code__ for rule in self.gradients)
        return tuple(
            tuple(places[name] for name in code.co_varnames[1 : code.co_argcount]) if code else ()
            for code in codes
        )

    def __repr__(self) -> str:
        return self.name


# Runs a `FusionGroup`. Elementwise ops are lowered to it, so it needs no rules of its own.
MAP = Op("map", shapes=lambda group, *specs: ())
