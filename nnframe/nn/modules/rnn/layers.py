"""Recurrent layers: `output, state = rnn(input, state)`, with PyTorch's shapes and names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nnframe.core import settings
from nnframe.core.casts import lowers
from nnframe.core.dispatch import not_a_tensor
from nnframe.core.mode import mode
from nnframe.core.spec import Ints
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.nn.functional.dropping import check_probability, dropout
from nnframe.nn.modules.rnn import layouts
from nnframe.nn.modules.rnn.operands import Recurrent, plain_mode
from nnframe.nn.utils.rnn import PackedSequence, checked_lengths, padded
from nnframe.ops.binary import where
from nnframe.ops.checks import check_counts
from nnframe.ops.creation import iota
from nnframe.ops.join import cat
from nnframe.ops.recurrence import Pass
from nnframe.ops.rnn import run_direction, run_layer

PIECE = 1 << 22  # elements of gates that are held at a time where no sequence is kept

States = list[Tensor]  # h, and for an LSTM c


class RNNBase(Recurrent):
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
        name, self.mode = type(self).__name__, mode
        check_probability(name, dropout)
        check_counts(name, hidden_size=hidden_size, num_layers=num_layers)
        if proj_size and mode != "LSTM":
            raise ArgumentError(f"{name}: only an LSTM takes a proj_size.")
        if not 0 <= proj_size < hidden_size:
            raise ArgumentError(
                f"{name}: proj_size must be from 0 to hidden_size - 1, {hidden_size - 1}, "
                f"but is {proj_size}."
            )
        self.num_layers, self.batch_first, self.dropout = num_layers, batch_first, dropout
        self.bidirectional, self.proj_size = bidirectional, proj_size
        ways = ("", "_reverse") if bidirectional else ("",)
        inner = len(ways) * (proj_size or hidden_size)
        widths = {
            f"_l{i}{way}": inner if i else input_size for i in range(num_layers) for way in ways
        }
        super().__init__(input_size, hidden_size, bias, widths, proj_size, device, dtype)

    @property
    def _all_weights(self) -> list[list[str]]:
        return [list(filter(self._has, names)) for names in self._shapes]

    @property
    def all_weights(self) -> list[list[Tensor]]:
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    def flatten_parameters(self) -> None:
        """Does nothing: the kernels read the weights afresh at each call."""

    def export_weights(self, layout: str) -> list[Array]:
        """Copies of the weights in the layout "cudnn", "systemml" or "keras"."""
        return layouts.export(self, layout)

    def import_weights(self, layout: str, arrays: Sequence[Any]) -> None:
        """The inverse of `export_weights`. Nothing changes unless all the arrays fit."""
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
            y, hx = self._forward(x, False, hx, own, return_sequences)
            return input._replace(data=y.flatten(0, 1)[places]) if return_sequences else y, hx
        return self._forward(input, self.batch_first, hx, lengths, return_sequences)

    @lowers
    def _forward(
        self, input: Tensor, batch_first: bool, hx: Any, lengths: Any, sequences: bool
    ) -> tuple[Tensor, Any]:
        x, batched = self._time_major(input, batch_first), input.ndim == 3
        ragged = [] if lengths is None else [checked_lengths(type(self).__name__, lengths, x)]
        if ragged and mode.grad:  # NaN in the padding would reach the weights' gradients
            x = where(iota(len(x), x.device)[:, None, None] < ragged[0][:, None], x, 0)
        firsts = self._first_states(x, hx, batched)
        run = self._whole if sequences or mode.grad else self._in_pieces
        y, lasts = run(x, self._weights(x), firsts, ragged)
        if not sequences:
            y = cat(lasts[-1][0].unbind(), 1)
            y = where(ragged[0][:, None] == 0, 0, y) if ragged else y
        states = [cat(layers) if len(layers) > 1 else layers[0] for layers in zip(*lasts)]
        if not batched:
            y, states = y.squeeze(-2), [state.squeeze(1) for state in states]
        elif batch_first and sequences:
            y = y.transpose(0, 1)
        return y, self._as_state(states)

    def _time_major(self, input: Tensor, batch_first: bool) -> Tensor:
        name, axes = type(self).__name__, "batch, steps" if batch_first else "steps, batch"
        if not isinstance(input, Tensor):
            raise not_a_tensor(name, input)
        if input.ndim not in (2, 3) or input.shape[-1] != self.input_size:
            raise ShapeError(
                f"{name}: expected an input of shape ({axes}, {self.input_size}), or the same "
                f"without a batch, but got {tuple(input.shape)}. Its last dim must be input_size."
            )
        if input.ndim == 2:
            x = input.unsqueeze(1)
        else:
            x = input.transpose(0, 1) if batch_first else input
        if not len(x):
            raise ShapeError(f"{name}: the input {tuple(input.shape)} has no steps.")
        return x

    def _first_states(self, x: Tensor, hx: Any, batched: bool) -> list[States]:
        """For each layer, each (directions, N, H)."""
        directions, batch = len(self._shapes) // self.num_layers, x.shape[1]
        if hx is None:
            return [self._zero_states(x, directions, batch)] * self.num_layers
        leading: Ints = (len(self._shapes), *[batch] * batched)
        states = self._given_states(
            x, hx, leading, " The layers come first, also with batch_first."
        )
        states = states if batched else [state.unsqueeze(1) for state in states]
        if self.num_layers == 1:
            return [states]
        return [list(layer) for layer in zip(*(state.split(directions) for state in states))]

    def _between(self, layer: int, x: Tensor) -> Tensor:
        return dropout(x, self.dropout, self.training) if layer else x

    def _whole(
        self, x: Tensor, weights: list[list[Tensor]], firsts: list[States], lengths: list[Tensor]
    ) -> tuple[Tensor, list[States]]:
        """The outputs of as many layers as have first states, and their last states."""
        lasts = []
        for i, states in enumerate(firsts):
            own = weights[2 * i] + weights[2 * i + 1] if self.bidirectional else weights[i]
            x, *last = run_layer(self._cell, self._between(i, x), *states, *own, lengths=lengths)
            lasts.append(last)
        return x, lasts

    def _in_pieces(
        self, x: Tensor, weights: list[list[Tensor]], firsts: list[States], lengths: list[Tensor]
    ) -> tuple[Tensor, list[States]]:
        """The same last states. Only a layer below a bidirectional one keeps its outputs."""
        size = max(1, PIECE // max(1, x.shape[1] * self._cell.gates * self.hidden_size))

        def pieces(x: Tensor, reverse: bool) -> Any:
            for t in range(0, len(x), size)[:: -1 if reverse else 1]:
                yield x[t : t + size], [length - t for length in lengths]

        if not self.bidirectional:
            for piece, left in pieces(x, False):
                _, firsts = self._whole(piece, weights, firsts, left)
            return x, firsts
        x, lasts = self._whole(x, weights, firsts[:-1], lengths)
        x, ends = self._between(len(lasts), x), []
        for way, own in enumerate(weights[-2:]):
            how = Pass(self._cell, settings.current.tf32_layers, reverse=bool(way))
            states = [state[way : way + 1] for state in firsts[-1]]
            for piece, left in pieces(x, how.reverse):
                _, *states = run_direction(how, piece, states, own, left)
            ends.append(states)
        return x, [*lasts, [cat(pair) for pair in zip(*ends)]]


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
