"""Recurrent layers with cells of their own, which `scan` turns into kernels.

Each maps (batch, steps, features) to (batch, steps, hidden), and returns the state from which the
next call goes on. So inference may feed it one step at a time.
"""

from __future__ import annotations

from collections.abc import Callable

import nnframe as nf
from nnframe import Tensor, nn
from nnframe.errors import ArgumentError, ShapeError

State = tuple[Tensor, ...]


def check_sequence(layer: nn.Module, x: Tensor, features: int) -> None:
    if x.ndim != 3 or x.shape[2] != features or not x.shape[1]:
        raise ShapeError(
            f"{type(layer).__name__}: expected (batch, steps, {features}) with at least one step, "
            f"not {tuple(x.shape)}."
        )


def _run(
    cell: Callable[[State, Tensor], tuple[State, Tensor]], state: State, x: Tensor
) -> tuple[Tensor, State]:
    if x.shape[1] == 1:  # which is not worth a trace
        state, y = cell(state, x[:, 0])
        return y.unsqueeze(1), state
    state, ys = nf.scan(cell, tuple(state), x.transpose(0, 1))
    return ys.transpose(0, 1), state


class LayerNormLSTM(nn.Module):
    """The LSTM of Ba et al. (2016), with the recurrent dropout of Semeniuta et al. (2016)."""

    def __init__(self, input_size: int, hidden_size: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.input_size, self.hidden_size, gates = input_size, hidden_size, 4 * hidden_size
        self.input = nn.Sequential(nn.Linear(input_size, gates, False), nn.LayerNorm(gates))
        self.hidden = nn.Sequential(nn.Linear(hidden_size, gates, False), nn.LayerNorm(gates))
        self.norm, self.dropout = nn.LayerNorm(hidden_size), nn.Dropout(dropout)

    def cell(self, state: State, x: Tensor) -> tuple[State, Tensor]:
        h, c = state
        i, f, g, o = (self.input(x) + self.hidden(h)).chunk(4, 1)
        c = f.sigmoid() * c + i.sigmoid() * self.dropout(g.tanh())
        h = o.sigmoid() * self.norm(c).tanh()
        return (h, c), h

    def forward(self, x: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        check_sequence(self, x, self.input_size)
        zeros = self.norm.weight.new_zeros(len(x), self.hidden_size)
        return _run(self.cell, state or (zeros, zeros), x)


class SLSTM(nn.Module):
    """The sLSTM of Beck et al. (2024): exponential gates, and memory mixed within each head."""

    def __init__(self, input_size: int, hidden_size: int, heads: int = 4) -> None:
        super().__init__()
        if heads < 1 or hidden_size % heads:
            raise ArgumentError(f"SLSTM: {heads} heads do not divide {hidden_size} units.")
        self.input_size, self.hidden_size, size = input_size, hidden_size, hidden_size // heads
        self.input = nn.Linear(input_size, 4 * hidden_size)
        self.recurrent = nn.Parameter(nf.randn(heads, size, 4, size) / (2 * size**0.5))

    def forward(self, x: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        """The state is h, the cell, its normaliser, and the logarithm of their common scale."""
        check_sequence(self, x, self.input_size)
        mixing = nf.cat([nf.block_diag(*gate) for gate in self.recurrent.unbind(2)], 1)

        def cell(state: State, x: Tensor) -> tuple[State, Tensor]:
            h, c, n, m = state
            i, f, z, o = (self.input(x) + h @ mixing).to(c.dtype).chunk(4, 1)
            kept = nn.functional.logsigmoid(f) + m
            m = nf.maximum(kept, i)
            i, f = (i - m).exp(), (kept - m).exp()
            c, n = f * c + i * z.tanh(), f * n + i
            h = o.sigmoid() * c / n
            return (h, c, n, m), h

        zeros = self.recurrent.new_zeros(len(x), self.hidden_size)
        return _run(cell, state or (zeros, zeros, zeros, zeros - 1e4), x)
