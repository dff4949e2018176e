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


def both_passes(lib: Any, x: Any, outputs: int) -> Any:
    layer = lib.nn.Linear(x.shape[1], outputs).to(x.device)
    return lambda: lib.autograd.grad(layer(x).square().sum(), list(layer.parameters()))[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    device, rng = parser.parse_args().device, np.random.default_rng(0)
    print(machine([f"torch {torch.__version__}", device]))
    print_head(
        "batch, inputs, outputs", "sparse, ms", "dense", "ratio", "PyTorch's sparse", "ratio"
    )
    for batch, inputs, outputs in SIZES:
        data = (rng.random((batch, inputs)) < DENSITY).astype(np.float32)
        ours, theirs = (lib.tensor(data, device=device) for lib in (nf, torch))
        variants = (nf, ours.to_sparse_csr()), (nf, ours), (torch, theirs.to_sparse_csr())
        own, *peers = median_times([both_passes(*each, outputs) for each in variants], turn=200)
        cells = (f"{peer:.2f} | **{peer / own:.2f}**" for peer in peers)
        print_row(f"{batch}, {inputs}, {outputs}", f"{own:.2f}", *cells)


if __name__ == "__main__":
    main()
