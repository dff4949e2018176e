"""Recurrent layers."""

from __future__ import annotations

import math
from typing import Any

from nnframe.core.dispatch import not_a_tensor
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError, refuse
from nnframe.nn import init
from nnframe.nn.functional.dropping import check_probability, dropout
from nnframe.nn.module import Module
from nnframe.nn.parameter import Parameter
from nnframe.ops.creation import empty
from nnframe.ops.join import cat
from nnframe.ops.rnn import WEIGHT_NAMES, lstm_layer

State = tuple[Tensor, Tensor]


class LSTM(Module):
    """`output, (h, c) = lstm(input, (h, c))`, with PyTorch's shapes and parameter names."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        refuse("LSTM", proj_size=proj_size)
        check_probability("LSTM", dropout)
        if min(input_size, hidden_size, num_layers) < 1:
            raise ArgumentError(
                "LSTM: input_size, hidden_size and num_layers must be at least 1, "
                f"but are {input_size}, {hidden_size} and {num_layers}."
            )
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.bias, self.batch_first = bias, batch_first
        self.dropout, self.bidirectional = dropout, bidirectional
        directions, gates = 1 + bool(bidirectional), 4 * hidden_size
        for layer in range(num_layers):
            width = directions * hidden_size if layer else input_size
            shapes = [(gates, width), (gates, hidden_size), (gates,), (gates,)] * directions
            for name, shape in zip(self._names(layer), shapes):
                if bias or name.startswith("weight"):
                    setattr(self, name, Parameter(empty(shape, device=device, dtype=dtype)))
        self.reset_parameters()

    def _names(self, layer: int) -> list[str]:
        suffixes = ("", "_reverse") if self.bidirectional else ("",)
        return [f"{name}_l{layer}{suffix}" for suffix in suffixes for name in WEIGHT_NAMES]

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.hidden_size)
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def flatten_parameters(self) -> None:
        """Does nothing: the kernels pack the weights themselves, at each call."""

    def _time_major(self, input: Tensor) -> Tensor:
        if not isinstance(input, Tensor):
            raise not_a_tensor("LSTM", input)
        axes = "batch, steps" if self.batch_first else "steps, batch"
        if input.ndim not in (2, 3) or input.shape[-1] != self.input_size:
            raise ShapeError(
                f"LSTM: expected an input of shape ({axes}, {self.input_size}), or the same "
                f"without a batch, but got {tuple(input.shape)}. Its last dim must be input_size."
            )
        if input.ndim == 2:
            x = input.unsqueeze(1)
        else:
            x = input.transpose(0, 1) if self.batch_first else input
        if not len(x):
            raise ShapeError(f"LSTM: the input {tuple(input.shape)} has no steps.")
        return x

    def _first_states(self, x: Tensor, hx: State | None, batched: bool) -> list[list[Tensor]]:
        """h and c, each cut into its layers."""
        directions, batch = 1 + bool(self.bidirectional), x.shape[1]
        if hx is None:
            return [[x.new_zeros(directions, batch, self.hidden_size)] * self.num_layers] * 2
        shape = (self.num_layers * directions, *[batch] * batched, self.hidden_size)
        shapes = [tuple(getattr(state, "shape", ())) for state in hx]
        if isinstance(hx, Tensor) or shapes != [shape] * 2:
            got = "one tensor" if isinstance(hx, Tensor) else shapes
            raise ShapeError(
                f"LSTM: the state must be a pair (h, c), each {shape}, but is {got}. "
                "The layers come first in it, also with batch_first."
            )
        return [list((state if batched else state.unsqueeze(1)).split(directions)) for state in hx]

    def forward(self, input: Tensor, hx: State | None = None) -> tuple[Tensor, State]:
        x, last = self._time_major(input), []
        no_bias = None if self.bias else x.new_zeros(4 * self.hidden_size)
        for layer, (h, c) in enumerate(zip(*self._first_states(x, hx, input.ndim == 3))):
            weights: list[Any] = [getattr(self, name, no_bias) for name in self._names(layer)]
            x, *state = lstm_layer(
                dropout(x, self.dropout, self.training) if layer else x, h, c, weights
            )
            last.append(state)
        h, c = (cat(states) if len(states) > 1 else states[0] for states in zip(*last))
        if input.ndim == 2:
            return x.squeeze(1), (h.squeeze(1), c.squeeze(1))
        return x.transpose(0, 1) if self.batch_first else x, (h, c)

    def extra_repr(self) -> str:
        usual = {
            "num_layers": 1,
            "bias": True,
            "batch_first": False,
            "dropout": 0,
            "bidirectional": False,
        }
        unusual = (
            f"{key}={getattr(self, key)}"
            for key, value in usual.items()
            if getattr(self, key) != value
        )
        return ", ".join([str(self.input_size), str(self.hidden_size), *unusual])
