"""Single steps of the recurrent layers: `state = cell(input, state)`."""

from __future__ import annotations

import math
from typing import Any

from nnframe.core import settings
from nnframe.core.dispatch import not_a_tensor
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.nn.modules.module import Module
from nnframe.nn.modules.rnn.operands import (
    architecture,
    as_state,
    checked_states,
    checked_weights,
    plain_mode,
    reset_uniformly,
    under_autocast,
    zero_states,
)
from nnframe.nn.parameter import Parameter
from nnframe.ops.checks import check_counts
from nnframe.ops.creation import empty
from nnframe.ops.nn.recurrence import Pass
from nnframe.ops.nn.rnn import run_direction


class RNNCellBase(Module):
    """The weights of a cell with `num_chunks` gates. A subclass defines the step."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool,
        num_chunks: int,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        op = type(self).__name__
        check_counts(op, input_size=input_size, hidden_size=hidden_size, num_chunks=num_chunks)
        if bias not in (True, False):
            raise ArgumentError(f"{op}: bias is True or False, not {bias!r}.")
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias

        def parameter(*width: int) -> Parameter:
            rows: Parameter = Parameter(
                empty(num_chunks * hidden_size, *width, device=device, dtype=dtype)
            )
            return rows

        self.weight_ih, self.weight_hh = parameter(input_size), parameter(hidden_size)
        for name in "bias_ih", "bias_hh":
            self.register_parameter(name, parameter() if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_uniformly(self)

    def extra_repr(self) -> str:
        sizes = f"{self.input_size}, {self.hidden_size}"
        return sizes if self.bias else f"{sizes}, bias={self.bias}"


def _step(cell: RNNCellBase, kind: str, input: Tensor, hx: Any) -> Any:
    input, hx = under_autocast(input, hx, carries=kind in ("LSTM", "GRU"))
    width = cell.input_size
    if not isinstance(input, Tensor):
        raise not_a_tensor(type(cell).__name__, input)
    if input.ndim not in (1, 2) or input.shape[-1] != width:
        raise ShapeError(
            f"{type(cell).__name__}: expected an input of shape (batch, {width}) or "
            f"({width},), but got {tuple(input.shape)}. A cell takes a single step."
        )
    # A cell without biases has None in their place, so they are always read.
    form, batch = architecture(kind, width, cell.hidden_size, True), input.shape[:-1]
    if hx is None:
        states = zero_states(form, input, *batch)
    else:
        states = checked_states(cell, form, input, hx, batch)
    x = input.view(1, math.prod(batch), width)
    how = Pass(form.cell, settings.current.tf32_matmul)
    _, *states = run_direction(how, x, states, checked_weights(cell, form, x)[0])
    return as_state(states)


class LSTMCell(RNNCellBase):
    """Its state is the pair (h, c)."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 4, device, dtype)

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        return _step(self, "LSTM", input, hx)


class GRUCell(RNNCellBase):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 3, device, dtype)

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        return _step(self, "GRU", input, hx)


class RNNCell(RNNCellBase):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 1, device, dtype)
        plain_mode(nonlinearity)
        self.nonlinearity = nonlinearity

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        return _step(self, plain_mode(self.nonlinearity), input, hx)

    def extra_repr(self) -> str:
        unusual = "" if self.nonlinearity == "tanh" else f", nonlinearity={self.nonlinearity}"
        return super().extra_repr() + unusual
