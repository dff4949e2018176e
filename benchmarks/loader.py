"""An epoch of shuffled batches from a TensorDataset, against PyTorch's loader."""

from __future__ import annotations

import argparse
from collections import deque
from typing import Any

import numpy as np
import torch
from report import machine, print_head, print_row
from timing import median_times

import nnframe as nf

ROWS = 20_480
CASES = [  # the shape and the type of a row, and the batch size
    ((20,), "float32", 32),
    ((20,), "float32", 64),
    ((20,), "float32", 256),
    ((1, 28, 28), "uint8", 64),
    ((1, 28, 28), "float32", 64),
    ((1, 28, 28), "float32", 256),
    ((3, 32, 32), "uint8", 128),
    ((3, 32, 32), "float32", 128),
]


def epoch(lib: Any, arrays: list[np.ndarray], batch: int, device: str) -> Any:
    dataset = lib.utils.data.TensorDataset(*(lib.tensor(x, device=device) for x in arrays))
    loader = lib.utils.data.DataLoader(dataset, batch, shuffle=True)
    return lambda: deque(loader, maxlen=1)[0][0]


def copies(rows: np.ndarray, batch: int, device: str) -> Any:
    """The same bytes, copied in their order, which shows what the memory allows."""
    parts = nf.tensor(rows, device=device).split(max(batch, (2 << 20) // rows[0].nbytes))
    return lambda: deque((part.clone() for part in parts), maxlen=1)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    device, rng = parser.parse_args().device, np.random.default_rng(0)
    print(machine([f"torch {torch.__version__}", device]))
    print_head("a row", "batch", "nnframe, µs a batch", "PyTorch", "ratio", "a plain copy")
    for shape, dtype, batch in CASES:
        rows = rng.integers(256, size=(ROWS, *shape), dtype=np.uint8).astype(dtype)
        arrays = [rows, rng.integers(10, size=ROWS)]
        loaders = [epoch(lib, arrays, batch, device) for lib in (nf, torch)]
        times = median_times([*loaders, copies(rows, batch, device)], turn=100)
        own, peer, copy = (1e3 * time * batch / ROWS for time in times)
        row = f"{'x'.join(map(str, shape))} {dtype}"
        print_row(
            row, str(batch), f"{own:.1f}", f"{peer:.0f}", f"**{peer / own:.1f}**", f"{copy:.1f}"
        )


if __name__ == "__main__":
    main()
