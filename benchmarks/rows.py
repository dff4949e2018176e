"""Sorting, top-k, cumulative sums, weighted draws and `cat` along rows, against PyTorch."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from report import machine, print_head, print_row
from timing import median_times

import nnframe as nf

SHAPES = [(512, 50_257), (1, 50_257), (8192, 1000), (1, 4_000_000)]
CASES: dict[str, Callable[[Any, Any], Any]] = {
    "topk(50)": lambda lib, x: x.topk(50).values,
    "topk(1000)": lambda lib, x: x.topk(1000).values,
    "sort": lambda lib, x: x.sort().values,
    "cumsum": lambda lib, x: x.cumsum(1),
    "multinomial(1)": lambda lib, x: x.multinomial(1),
    "multinomial(8)": lambda lib, x: x.multinomial(8),
    "multinomial(8, True)": lambda lib, x: x.multinomial(8, True),
    "cat": lambda lib, x: lib.cat([x, x], 1),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    device, rng = parser.parse_args().device, np.random.default_rng(0)
    print(machine([f"torch {torch.__version__}", device]))
    print_head("op", "float32 input", "nnframe, ms", "PyTorch", "ratio")
    for rows, length in SHAPES:
        data = np.exp(rng.standard_normal((rows, length), np.float32))
        inputs = [(lib, lib.tensor(data, device=device)) for lib in (nf, torch)]
        for name, case in CASES.items():
            own, peer = median_times([partial(case, *each) for each in inputs], rounds=3, turn=10)
            times = f"{own:.3f}", f"{peer:.3f}", f"**{peer / own:.2f}**"
            print_row(name, f"{rows:,} x {length:,}", *times)


if __name__ == "__main__":
    main()
