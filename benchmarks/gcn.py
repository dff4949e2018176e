"""A training step of a two-layer GCN on a COO adjacency matrix, against PyTorch's."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from report import machine, print_head, print_row
from timing import median_times

import nnframe as nf

GRAPHS = {  # nodes, edges, and the widths of the layers. The edges are random.
    "as Cora": (2708, 13_264, (1433, 16, 7)),
    "as PubMed": (19_717, 108_365, (500, 64, 3)),
    "denser": (20_000, 1_000_000, (128, 128, 40)),
}


def gcn_step(lib: Any, name: str, device: str, csr: bool = False) -> Callable[[], Any]:
    (nodes, edges, widths), rng = GRAPHS[name], np.random.default_rng(0)

    def tensor(array: Any) -> Any:
        return lib.tensor(array, device=device)

    indices, values = rng.integers(0, nodes, (2, edges)), np.full(edges, nodes / edges, np.float32)
    graph = lib.sparse_coo_tensor(
        tensor(indices), tensor(values), (nodes, nodes), check_invariants=True
    ).coalesce()
    graph = graph.to_sparse_csr() if csr else graph
    x = tensor(rng.standard_normal((nodes, widths[0]), np.float32))
    y = tensor(rng.integers(0, widths[2], nodes))
    first, second = (
        tensor(rng.standard_normal(shape, np.float32) / shape[0] ** 0.5).requires_grad_()
        for shape in (widths[:2], widths[1:])
    )
    optimizer = lib.optim.Adam([first, second], lr=0.01)

    def step() -> Any:
        optimizer.zero_grad()
        hidden = lib.sparse.mm(graph, x @ first).relu()
        loss = lib.nn.functional.cross_entropy(lib.sparse.mm(graph, hidden @ second), y)
        loss.backward()
        optimizer.step()
        return loss

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    device = parser.parse_args().device
    print(machine([f"torch {torch.__version__}", device]))
    print_head("graph", "eager, ms", "compiled", "PyTorch's COO", "PyTorch's CSR")
    for name in GRAPHS:
        ours = gcn_step(nf, name, device), nf.compile(gcn_step(nf, name, device))
        steps = [*ours, *(gcn_step(torch, name, device, csr) for csr in (False, True))]
        losses = [[step().item() for _ in range(2)] for step in steps]
        if not np.allclose(losses, losses[-1], rtol=1e-3):
            raise ValueError(f"{name}: the first losses disagree: {losses}")
        print_row(name, *(f"{time:.2f}" for time in median_times(steps, rounds=3, turn=200)))


if __name__ == "__main__":
    main()
