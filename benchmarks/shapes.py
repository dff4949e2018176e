"""Compiled steps on batches of changing length, and the time of compiling deep models.

A Transformer encoder trains twice over the same padded batches of random lengths, in this process,
one library after the other. A ratio is PyTorch's eager time over ours.
"""

from __future__ import annotations

import argparse
import importlib
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from report import machine, print_head, print_row

ENCODERS = {"cpu": (3, 96, 8), "cuda": (6, 512, 32)}  # layers, width and batch
WORDS = 1000


def training_step(lib: Any, model: Any, loss_of: Callable[..., Any]) -> Callable[..., Any]:
    optimizer = lib.optim.Adam(model.parameters(), lr=1e-4)

    def step(*batch: Any) -> Any:
        optimizer.zero_grad()
        (loss := loss_of(*batch)).backward()
        optimizer.step()
        return loss

    return step


def passes(library: str, compiles: bool, device: str, count: int) -> list[float]:
    """Return the seconds of a step in the first pass and in the second."""
    lib, rng = importlib.import_module(library), np.random.default_rng(0)
    (layers, width, size), nn = ENCODERS[device], lib.nn
    layer = nn.TransformerEncoderLayer(width, width // 32, 4 * width, batch_first=True)
    encoder = nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)
    model = nn.ModuleList([nn.Embedding(WORDS, width), encoder, nn.Linear(width, 2)]).to(device)

    def loss_of(tokens: Any, labels: Any) -> Any:
        with lib.autocast(device, lib.bfloat16, enabled=device == "cuda"):
            states = model[1](model[0](tokens), src_key_padding_mask=tokens == 0)
            return nn.functional.cross_entropy(model[2](states[:, 0]), labels)

    batches = []
    for length in rng.integers(16, 129, count):
        real = np.arange(length) < rng.integers(8, length + 1, (size, 1))
        arrays = rng.integers(1, WORDS, (size, length)) * real, rng.integers(0, 2, size)
        batches.append([lib.tensor(array, device=device) for array in arrays])
    step, times = training_step(lib, model, loss_of), []
    step = lib.compile(step) if compiles else step
    for _ in range(2):
        began = time.perf_counter()
        for batch in batches:
            loss = step(*batch)
        loss.item()
        times.append((time.perf_counter() - began) / count)
    return times


def first_call(layers: int, device: str) -> float:
    nf = importlib.import_module("nnframe")
    blocks = (m for _ in range(layers) for m in (nf.nn.Linear(16, 16), nf.nn.ReLU()))
    model, x = nf.nn.Sequential(*blocks).to(device), nf.ones(4, 16, device=device)
    step, began = nf.compile(training_step(nf, model, lambda: model(x).sum())), time.perf_counter()
    step().item()
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=ENCODERS, default="cpu")
    parser.add_argument("--batches", type=int, default=80)
    args = parser.parse_args()
    print(machine(f"{x} {importlib.import_module(x).__version__}" for x in ("nnframe", "torch")))
    ours = passes("nnframe", True, args.device, args.batches)
    theirs = passes("torch", False, args.device, args.batches)
    print_head("pass", "nf.compile, ms", "PyTorch, eager", "ratio")
    for name, a, b in zip(("first", "second"), ours, theirs):
        print_row(name, f"{a * 1e3:.1f}", f"{b * 1e3:.1f}", f"{b / a:.2f}")
    first_call(10, args.device)
    print_head("layers", "first call, s")
    for layers in (100, 1000):
        print_row(str(layers), f"{first_call(layers, args.device):.2f}")


if __name__ == "__main__":
    main()
