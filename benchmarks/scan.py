"""A cell of the user's own, forward and backward: under `nf.scan`, and looped in PyTorch."""

from __future__ import annotations

import argparse
from typing import Any

from report import machine, print_head, print_row
from timing import median_times

BATCH, STEPS, HIDDEN = 32, 128, 256


def LayerNormLSTM(lib: Any, input_size: int, hidden_size: int, dropout: float) -> Any:
    """The cell of Ba et al. (2016), with the recurrent dropout of Semeniuta et al. (2016)."""
    nn = lib.nn

    class Cell(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            gates = 4 * hidden_size
            self.input = nn.Sequential(nn.Linear(input_size, gates, False), nn.LayerNorm(gates))
            self.hidden = nn.Sequential(nn.Linear(hidden_size, gates, False), nn.LayerNorm(gates))
            self.norm, self.dropout = nn.LayerNorm(hidden_size), nn.Dropout(dropout)

        def forward(self, state: Any, x: Any) -> Any:
            h, c = state
            i, f, g, o = (self.input(x) + self.hidden(h)).chunk(4, 1)
            c = f.sigmoid() * c + i.sigmoid() * self.dropout(g.tanh())
            h = o.sigmoid() * self.norm(c).tanh()
            return (h, c), h

    return Cell()


def both_passes(lib: Any, device: str) -> Any:
    cell = LayerNormLSTM(lib, HIDDEN, HIDDEN, 0.25).to(device)
    xs, zeros = lib.randn(STEPS, BATCH, HIDDEN).to(device), lib.zeros(BATCH, HIDDEN).to(device)

    def looped(cell: Any, state: Any, xs: Any) -> Any:
        ys = []
        for x in xs.unbind():
            state, y = cell(state, x)
            ys.append(y)
        return state, lib.stack(ys)

    def step() -> Any:
        cell.zero_grad()
        loss = getattr(lib, "scan", looped)(cell, (zeros, zeros), xs)[1].square().mean()
        loss.backward()
        return loss

    return step


def main() -> None:
    import torch

    import nnframe as nf

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    device = parser.parse_args().device
    for lib in nf, torch:
        lib.set_float32_matmul_precision("high")
    ours = both_passes(nf, device)
    theirs, *own = median_times([both_passes(torch, device), ours, nf.compile(ours)])
    print(
        machine(
            [
                f"torch {torch.__version__}",
                nf.cuda.get_device_name() if device == "cuda" else "the CPU",
            ]
        )
    )
    print_head("variant", "ms", "over PyTorch")
    for label, time in zip(("PyTorch, looped", "nf.scan", "nf.scan in nf.compile"), (theirs, *own)):
        print_row(label, f"{time:.1f}", f"**{theirs / time:.2f}**")


if __name__ == "__main__":
    main()
