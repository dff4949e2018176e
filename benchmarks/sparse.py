"""A Linear layer on a sparse input, forward and backward: against the dense one, and PyTorch's."""

from __future__ import annotations

import argparse
from typing import Any

import numpy as np
import torch
from report import machine, print_head, print_row
from timing import median_times

import nnframe as nf

SIZES = [(256, 10_000, 256), (2048, 10_000, 256), (16_384, 10_000, 256)]  # batch, inputs, outputs
DENSITY = 0.01


def both_passes(lib: Any, x: Any, outputs: int, compiled: bool) -> Any:
    layer = lib.nn.Linear(x.shape[1], outputs).to(x.device)

    def step() -> Any:
        return lib.autograd.grad(layer(x).square().sum(), list(layer.parameters()))

    run = nf.compile(step) if compiled and lib is nf else step
    return lambda: run()[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--compiled", action="store_true", help="both of ours, and not PyTorch's")
    args = parser.parse_args()
    device, rng = args.device, np.random.default_rng(0)
    print(machine([f"torch {torch.__version__}", device]))
    print_head(
        "batch, inputs, outputs", "sparse, ms", "dense", "ratio", "PyTorch's sparse", "ratio"
    )
    for batch, inputs, outputs in SIZES:
        data = (rng.random((batch, inputs), np.float32) < DENSITY).astype(np.float32)
        ours, theirs = (lib.tensor(data, device=device) for lib in (nf, torch))
        variants = (nf, ours.to_sparse_csr()), (nf, ours), (torch, theirs.to_sparse_csr())
        steps = [both_passes(*each, outputs, args.compiled) for each in variants]
        own, *peers = median_times(steps, turn=200 if device == "cpu" else 30)
        cells = (f"{peer:.2f} | **{peer / own:.2f}**" for peer in peers)
        print_row(f"{batch}, {inputs}, {outputs}", f"{own:.2f}", *cells)


if __name__ == "__main__":
    main()
