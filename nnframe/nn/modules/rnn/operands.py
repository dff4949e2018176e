"""What recurrent layers and their cells share: the parameters, and the checks of the states."""

from __future__ import annotations

import math
from typing import Any

from nnframe.core.casts import lowered
from nnframe.core.mode import mode
from nnframe.core.spec import Ints
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.nn import init
from nnframe.nn.modules.module import Module
from nnframe.nn.parameter import Parameter
from nnframe.ops.cells import CELLS, Cell
from nnframe.ops.checks import check_counts, same_dtype
from nnframe.ops.creation import empty
from nnframe.ops.rnn import WEIGHT_NAMES

_USUAL = {
    "proj_size": 0,
    "num_layers": 1,
    "bias": True,
    "batch_first": False,
    "dropout": 0,
    "bidirectional": False,
    "nonlinearity": "tanh",
}


def plain_mode(nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ArgumentError(f'RNN: nonlinearity is "tanh" or "relu", not {nonlinearity!r}.')
    return f"RNN_{nonlinearity.upper()}"


class Recurrent(Module):
    """`widths` has the size of the input for each suffix of the parameters' names."""

    mode: str

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool,
        widths: dict[str, int],
        proj_size: int,
        device: Any,
        dtype: Any,
    ) -> None:
        super().__init__()
        op = type(self).__name__
        check_counts(op, input_size=input_size, hidden_size=hidden_size)
        if bias not in (True, False):
            raise ArgumentError(f"{op}: bias is True or False, not {bias!r}. Pass dropout by name.")
        if self.mode not in CELLS:
            raise ArgumentError(f"{op}: the mode is one of {', '.join(CELLS)}, not {self.mode!r}.")
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        self._state_sizes = (proj_size or hidden_size, hidden_size)[: self._cell.states]
        self._shapes: list[dict[str, Ints]] = []  # for each layer and direction
        rows = self._cell.gates * hidden_size
        for suffix, width in widths.items():
            shapes = [(rows, width), (rows, self._state_sizes[0]), (rows,), (rows,)]
            shapes += [(proj_size, hidden_size)] * bool(proj_size)
            self._shapes.append({name + suffix: shape for name, shape in zip(WEIGHT_NAMES, shapes)})
            for name, shape in self._shapes[-1].items():
                if self._has(name):
                    setattr(self, name, Parameter(empty(shape, device=device, dtype=dtype)))
        self.reset_parameters()

    @property
    def _cell(self) -> Cell:
        return CELLS[self.mode]

    def _has(self, name: str) -> bool:
        return self.bias or name.startswith("weight")

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.hidden_size)
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def _weights(self, x: Tensor) -> list[list[Tensor]]:
        """For each layer and direction, checked against the input. A missing bias is zero."""
        no_bias = None if self.bias else x.new_zeros(self._cell.gates * self.hidden_size)
        groups = []
        for shapes in self._shapes:
            weights: list[Any] = [getattr(self, n) if self._has(n) else no_bias for n in shapes]
            weights = list(map(lowered, weights)) if mode.casts else weights
            for weight, (name, shape) in zip(weights, shapes.items()):
                if weight._spec.shape != shape:
                    raise ShapeError(
                        f"{type(self).__name__}: {name} must have the shape {shape}, "
                        f"but has {tuple(weight.shape)}."
                    )
                if weight._spec.dtype is not x._spec.dtype:
                    same_dtype(type(self).__name__, input=x._spec, weight=weight._spec)
            groups.append(weights)
        return groups

    def _zero_states(self, x: Tensor, *leading: int) -> list[Tensor]:
        zeros = {size: x.new_zeros(*leading, size) for size in set(self._state_sizes)}
        return [zeros[size] for size in self._state_sizes]

    def _given_states(self, x: Tensor, hx: Any, leading: Ints, advice: str = "") -> list[Tensor]:
        states = list(hx) if isinstance(hx, tuple | list) else [hx]
        found = [tuple(s.shape) if isinstance(s, Tensor) else type(s).__name__ for s in states]
        if found != (wanted := [(*leading, size) for size in self._state_sizes]):
            kind = "a pair (h, c)" if len(wanted) == 2 else "one tensor"
            raise ShapeError(
                f"{type(self).__name__}: the state must be {kind} of shape "
                f"{' and '.join(map(str, wanted))}, but is {' and '.join(map(str, found))}.{advice}"
            )
        for state in states:
            if state._spec.dtype is not x._spec.dtype:
                same_dtype(type(self).__name__, input=x._spec, state=state._spec)
        return states

    @staticmethod
    def _as_state(states: list[Tensor]) -> Any:
        return tuple(states) if len(states) > 1 else states[0]

    def extra_repr(self) -> str:
        options = {key: vars(self).get(key, usual) for key, usual in _USUAL.items()}
        unusual = (f"{key}={value}" for key, value in options.items() if value != _USUAL[key])
        return ", ".join([str(self.input_size), str(self.hidden_size), *unusual])
