"""The weights and states of recurrent layers and cells: their shapes, and the checks of them."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, NamedTuple

from nnframe._utils.pytree import tree_map_only
from nnframe.core.autocast import are_wide_on_cpu, lowered, widened
from nnframe.core.dtypes import HALVES
from nnframe.core.modes import thread
from nnframe.core.spec import Ints
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.nn import init
from nnframe.nn.modules.module import Module
from nnframe.ops.checks import same_dtype
from nnframe.ops.nn.rnn import WEIGHT_NAMES
from nnframe.ops.nn.rnn_cells import CELLS, Cell

States = list[Tensor]  # h, and for an LSTM c


class Architecture(NamedTuple):
    """What follows from a layer's or a cell's settings."""

    cell: Cell
    state_sizes: Ints
    shapes: tuple[dict[str, Ints], ...]  # for each layer and direction, with the biases'
    has_bias: bool

    def has(self, name: str) -> bool:
        return self.has_bias or name.startswith("weight")


@lru_cache(maxsize=1 << 8)
def architecture(
    kind: str,
    input_size: int,
    hidden_size: int,
    bias: bool,
    num_layers: int | None = None,
    bidirectional: bool = False,
    proj_size: int = 0,
) -> Architecture:
    """Without `num_layers` it is a cell's, whose weights' names have no suffix."""
    cell, output_size = CELLS[kind], proj_size or hidden_size
    ways = ("", "_reverse") if bidirectional else ("",)
    widths = {
        f"_l{i}{way}": len(ways) * output_size if i else input_size
        for i in range(num_layers or 0)
        for way in ways
    }
    rows, groups = cell.gates * hidden_size, []
    for suffix, width in (widths or {"": input_size}).items():
        shapes = [(rows, width), (rows, output_size), (rows,), (rows,)]
        shapes += [(proj_size, hidden_size)] * bool(proj_size)
        groups.append({name + suffix: shape for name, shape in zip(WEIGHT_NAMES, shapes)})
    return Architecture(cell, (output_size, hidden_size)[: cell.states], tuple(groups), bias)


def architecture_of(rnn: Module) -> Architecture:
    """Return the architecture of an `RNNBase`."""
    sizes = rnn.input_size, rnn.hidden_size
    return architecture(
        rnn.mode, *sizes, rnn.bias, rnn.num_layers, rnn.bidirectional, rnn.proj_size
    )


def plain_mode(nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ArgumentError(f'RNN: nonlinearity is "tanh" or "relu", not {nonlinearity!r}.')
    return f"RNN_{nonlinearity.upper()}"


def reset_uniformly(layer: Module) -> None:
    """Draw all parameters uniformly from within 1 / sqrt(hidden_size) of zero."""
    bound = 1 / math.sqrt(layer.hidden_size)
    for parameter in layer.parameters():
        init.uniform_(parameter, -bound, bound)


def under_autocast(input: Tensor, hx: Any, carries: bool) -> tuple[Tensor, Any]:
    """Cast the input and the state down, unless a step `carries` a CPU's float32 state on.

    PyTorch's CPU autocast lowers only the products of such a step, so its state stays float32.
    """
    if thread.autocast is None:
        return input, hx
    is_wide = carries and are_wide_on_cpu(input if hx is None else hx)
    input, hx = tree_map_only(Tensor, widened if is_wide else lowered, (input, hx))
    return input, hx


def checked_weights(layer: Module, form: Architecture, x: Tensor) -> list[list[Tensor]]:
    """Read the weights of each layer and direction afresh. A missing bias is zero."""
    groups, zeros = [], None
    for shapes in form.shapes:
        weights = []
        for name, shape in shapes.items():
            weight: Any = getattr(layer, name) if form.has(name) else None
            if weight is None and name.startswith("bias"):
                weight = zeros = x.new_zeros(shape) if zeros is None else zeros
            if thread.autocast:
                weight = lowered(weight) if x.dtype in HALVES else widened(weight)
            if weight._spec.shape != shape:
                raise ShapeError(
                    f"{type(layer).__name__}: {name} must have the shape {shape}, "
                    f"but has {tuple(weight.shape)}."
                )
            if weight._spec.dtype is not x._spec.dtype:
                same_dtype(type(layer).__name__, input=x._spec, weight=weight._spec)
            weights.append(weight)
        groups.append(weights)
    return groups


def zero_states(form: Architecture, x: Tensor, *leading: int) -> States:
    zeros = {size: x.new_zeros(*leading, size) for size in set(form.state_sizes)}
    return [zeros[size] for size in form.state_sizes]


def checked_states(
    layer: Module, form: Architecture, x: Tensor, hx: Any, leading: Ints, advice: str = ""
) -> States:
    states = list(hx) if isinstance(hx, tuple | list) else [hx]
    found = [tuple(s.shape) if isinstance(s, Tensor) else type(s).__name__ for s in states]
    if found != (wanted := [(*leading, size) for size in form.state_sizes]):
        kind = "a pair (h, c)" if len(wanted) == 2 else "one tensor"
        raise ShapeError(
            f"{type(layer).__name__}: the state must be {kind} of shape "
            f"{' and '.join(map(str, wanted))}, but is {' and '.join(map(str, found))}.{advice}"
        )
    for state in states:
        if state._spec.dtype is not x._spec.dtype:
            same_dtype(type(layer).__name__, input=x._spec, state=state._spec)
    return states


def as_state(states: States) -> Any:
    """Return the states as users get them: the pair (h, c), or h alone."""
    return tuple(states) if len(states) > 1 else states[0]
