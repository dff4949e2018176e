"""Single steps of the recurrent layers: `state = cell(input, state)`."""

from __future__ import annotations

import math
from typing import Any

from nnframe.core import settings
from nnframe.core.casts import lowers
from nnframe.core.dispatch import not_a_tensor
from nnframe.core.tensor import Tensor
from nnframe.errors import ShapeError
from nnframe.nn.modules.rnn.operands import Recurrent, plain_mode
from nnframe.ops.recurrence import Pass
from nnframe.ops.rnn import run_direction


class RNNCellBase(Recurrent):
    bias_ih: Tensor | None
    bias_hh: Tensor | None

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, {"": input_size}, 0, device, dtype)
        if not bias:
            self.bias_ih = self.bias_hh = None

    @lowers
    def forward(self, input: Tensor, hx: Any = None) -> Any:
        if not isinstance(input, Tensor):
            raise not_a_tensor(type(self).__name__, input)
        if input.ndim not in (1, 2) or input.shape[-1] != self.input_size:
            raise ShapeError(
                f"{type(self).__name__}: expected an input of shape (batch, {self.input_size}) or "
                f"({self.input_size},), but got {tuple(input.shape)}. A cell takes a single step."
            )
        batch = input.shape[:-1]
        states = (
            self._zero_states(input, *batch) if hx is None else self._given_states(input, hx, batch)
        )
        x = input.view(1, math.prod(batch), self.input_size)
        how = Pass(self._cell, settings.current.tf32_matmul)
        _, *states = run_direction(how, x, states, self._weights(x)[0])
        return self._as_state(states)


class LSTMCell(RNNCellBase):
    """Its state is the pair (h, c)."""

    mode = "LSTM"


class GRUCell(RNNCellBase):
    mode = "GRU"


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
        self.nonlinearity, self.mode = nonlinearity, plain_mode(nonlinearity)
        super().__init__(input_size, hidden_size, bias, device, dtype)
