"""One recurrent layer on the GPU, forward and backward: ours, and PyTorch's cuDNN in a CUDA graph.

The input is as wide as the layer, and needs a gradient. Both sides must agree before they are
timed. In half precision the peer's time is the better of float16 and bfloat16, and ours the worse.
"""

from __future__ import annotations

import argparse
import statistics
from typing import Any

import torch
from report import machine, print_head, print_row
from timing import median_times
from torch_peers import Graphed

import nnframe as nf

SIZES = [(32, 64, 256), (16, 512, 256), (64, 128, 512), (20, 35, 650), (64, 128, 1024)]
TOLERANCES = {"float32": 5e-3, "float16": 1e-2, "bfloat16": 8e-2}


def both_passes(lib: Any, layer: Any, x: Any, g: Any) -> Any:
    def run() -> Any:
        return lib.autograd.grad(layer(x)[0], [x, *layer.parameters()], g)

    return run


def times(kind: str, dtype: str, batch: int, steps: int, hidden: int) -> list[float]:
    ours, theirs = (getattr(lib.nn, kind)(hidden, hidden) for lib in (nf, torch))
    ours.load_state_dict(theirs.state_dict())
    data, functions = torch.randn(2, steps, batch, hidden).numpy(), []
    for lib, layer, prepared in (nf, ours, nf.compile), (torch, theirs, Graphed):
        x, g = (lib.tensor(part).to("cuda", getattr(lib, dtype)) for part in data)
        layer.to("cuda", getattr(lib, dtype))
        functions.append(prepared(both_passes(lib, layer, x.requires_grad_(), g)))
    for own, peer in zip(*(function() for function in functions)):
        gap = (torch.from_dlpack(own.float()) - peer).norm() / peer.float().norm()
        if not gap <= TOLERANCES[dtype]:
            raise ValueError(f"{dtype} at {batch, steps, hidden}: gradients differ by {gap:.1e}")
    return median_times([lambda function=function: function()[0] for function in functions])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kind", choices=["LSTM", "GRU"], default="LSTM")
    kind = parser.parse_args().kind
    print(machine([nf.cuda.get_device_name(), f"torch {torch.__version__}"]))
    print_head("batch, steps, hidden", "TF32, ms", "cuDNN", "ratio", "half, ms", "cuDNN", "ratio")
    ratios = []
    for sizes in SIZES:
        single, *halves = (times(kind, dtype, *sizes) for dtype in TOLERANCES)
        pairs = [single, (max(own for own, _ in halves), min(peer for _, peer in halves))]
        ratios.append([peer / own for own, peer in pairs])
        cells = (f"{own:.3f} | {peer:.3f} | **{peer / own:.2f}**" for own, peer in pairs)
        print_row(", ".join(map(str, sizes)), *cells)
    means = (f"| | **{statistics.geometric_mean(column):.2f}**" for column in zip(*ratios))
    print_row("geometric mean", *means)


if __name__ == "__main__":
    main()
