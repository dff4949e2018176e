"""The recurrent cells in plain ops. `cells.h` has the same equations for the kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from nnframe.core.tensor import Tensor


class Cell(NamedTuple):
    """`step(x, r, *states)` gives the next states, from the products of the input and of h."""

    name: str
    step: Callable[..., list[Tensor]]
    gates: int = 1
    states: int = 1
    slopes: int = 1  # the derivatives that a kernel keeps of each step, for each unit
    apart: bool = False  # it needs x and r each by itself, not just their sum, as the GRU does

    def __repr__(self) -> str:
        return self.name


def _lstm(x: Tensor, r: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
    i, f, g, o = (x + r).chunk(4, -1)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return [o.sigmoid() * c.tanh(), c]


def _gru(x: Tensor, r: Tensor, h: Tensor) -> list[Tensor]:
    (x_reset, x_keep, x_new), (r_reset, r_keep, r_new) = x.chunk(3, -1), r.chunk(3, -1)
    new = (x_new + (x_reset + r_reset).sigmoid() * r_new).tanh()
    return [new + (x_keep + r_keep).sigmoid() * (h - new)]


LSTM = Cell("LSTM", _lstm, gates=4, states=2, slopes=6)
GRU = Cell("GRU", _gru, gates=3, slopes=5, apart=True)
RNN_TANH = Cell("RNN_TANH", lambda x, r, h: [(x + r).tanh()])
RNN_RELU = Cell("RNN_RELU", lambda x, r, h: [(x + r).relu()])
CELLS = {cell.name: cell for cell in (LSTM, GRU, RNN_TANH, RNN_RELU)}
