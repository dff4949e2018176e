"""Recurrent layers: `output, state = rnn(input, state)`, with PyTorch's shapes and names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DTypeError
from nnframe.nn.functional.dropout import check_probability
from nnframe.nn.modules.module import Module
from nnframe.nn.modules.rnn import layouts, sequence
from nnframe.nn.modules.rnn.operands import (
    architecture_of,
    plain_mode,
    reset_uniformly,
)
from nnframe.nn.modules.utils import settings
from nnframe.nn.parameter import Parameter
from nnframe.nn.utils.rnn import PackedSequence, padded
from nnframe.ops.checks import check_counts
from nnframe.ops.creation import empty
from nnframe.ops.nn.rnn_cells import CELLS


class RNNBase(Module):
    """Stacked recurrent layers. The `mode` is "LSTM", "GRU", "RNN_TANH" or "RNN_RELU"."""

    def __init__(
        self,
        mode: str,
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
        super().__init__()
        name = type(self).__name__
        if mode not in CELLS:
            raise ArgumentError(f"{name}: the mode is one of {', '.join(CELLS)}, not {mode!r}.")
        for key, flag in ("bias", bias), ("batch_first", batch_first):
            if not isinstance(flag, bool):
                raise DTypeError(
                    f"{name}: {key} is True or False, not {flag!r}. Pass dropout by name."
                )
        if isinstance(dropout, bool):
            raise ArgumentError(
                f"{name}: dropout is a probability, not {dropout}. Pass bidirectional by name."
            )
        check_probability(name, dropout)
        check_counts(name, input_size=input_size, hidden_size=hidden_size, num_layers=num_layers)
        if proj_size and mode != "LSTM":
            raise ArgumentError(f"{name}: only an LSTM takes a proj_size.")
        if not 0 <= proj_size < hidden_size:
            raise ArgumentError(
                f"{name}: proj_size must be from 0 to hidden_size - 1, {hidden_size - 1}, "
                f"but is {proj_size}."
            )
        self.mode, self.input_size, self.hidden_size = mode, input_size, hidden_size
        self.num_layers, self.bias, self.batch_first = num_layers, bias, batch_first
        self.dropout, self.bidirectional, self.proj_size = float(dropout), bidirectional, proj_size
        form = architecture_of(self)
        for shapes in form.shapes:
            for key in filter(form.has, shapes):
                setattr(self, key, Parameter(empty(shapes[key], device=device, dtype=dtype)))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_uniformly(self)

    @property
    def _all_weights(self) -> list[list[str]]:
        form = architecture_of(self)
        return [list(filter(form.has, names)) for names in form.shapes]

    @property
    def all_weights(self) -> list[list[Tensor]]:
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    @property
    def _flat_weights_names(self) -> list[str]:
        return [name for names in self._all_weights for name in names]

    @property
    def _flat_weights(self) -> tuple[Tensor | None, ...]:
        """The weights that the next call will read. Only assignment by name changes them."""
        return tuple(getattr(self, name, None) for name in self._flat_weights_names)

    @_flat_weights.setter
    def _flat_weights(self, weights: Sequence[Tensor | None]) -> None:
        if list(map(id, weights)) != list(map(id, self._flat_weights)):
            raise ArgumentError(
                f"{type(self).__name__} reads its weights by name at each call, and would ignore "
                "these _flat_weights. Assign each under its name, such as weight_hh_l0."
            )

    def flatten_parameters(self) -> None:
        """Do nothing: the kernels read the weights afresh at each call."""

    def export_weights(self, layout: str) -> list[Array]:
        """Return copies of the weights in the layout "cudnn", "systemml" or "keras"."""
        return layouts.export(self, layout)

    def import_weights(self, layout: str, arrays: Sequence[Any]) -> None:
        """Load what `export_weights` returns. Nothing changes unless all the arrays fit."""
        layouts.load(self, layout, arrays)

    def forward(
        self,
        input: Tensor | PackedSequence,
        hx: Any = None,
        lengths: Tensor | Sequence[int] | None = None,
        return_sequences: bool = True,
    ) -> tuple[Any, Any]:
        """Past its entry in `lengths`, a row keeps its state and its output is zero.

        Without `return_sequences`, the output is each row's last, in each direction.
        """
        if isinstance(input, PackedSequence):
            if lengths is not None:
                raise ArgumentError(f"{type(self).__name__}: a PackedSequence has its own lengths.")
            x, own, places = padded(input)
            y, hx = sequence.run(self, x, False, hx, own, return_sequences)
            return input._replace(data=y.flatten(0, 1)[places]) if return_sequences else y, hx
        return sequence.run(self, input, self.batch_first, hx, lengths, return_sequences)

    def extra_repr(self) -> str:
        unusual = settings(
            self,
            proj_size=0,
            num_layers=1,
            bias=True,
            batch_first=False,
            dropout=0,
            bidirectional=False,
        )
        return f"{self.input_size}, {self.hidden_size}, {unusual}".removesuffix(", ")


class LSTM(RNNBase):
    """It takes `RNNBase`'s arguments after `mode`. Its state is the pair (h, c)."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", *args, **kwargs)


class GRU(RNNBase):
    """It takes `RNNBase`'s arguments after `mode`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", *args, **kwargs)


class RNN(RNNBase):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        self.nonlinearity = nonlinearity
        super().__init__(
            plain_mode(nonlinearity), input_size, hidden_size, num_layers, *args, **kwargs
        )
