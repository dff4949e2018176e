"""Compiled steps on batches of changing length, a growing KV cache, and compiling deep models.

A Transformer encoder trains twice over the same padded batches of random lengths, in a new process
for each library and round. A ratio is PyTorch's eager time over ours, and the median of the rounds.
"""

from __future__ import annotations

import argparse
import importlib
import multiprocessing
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


def decoding(compiles: bool, device: str, tokens: int = 200) -> float:
    """Return the seconds for each token of attention over a KV cache that grows by `cat`."""
    nf = importlib.import_module("nnframe")
    layers = [nf.nn.Linear(128, 384, device=device) for _ in range(4)]

    @nf.no_grad()
    def step(x: Any, cache: list[Any]) -> Any:
        for i, layer in enumerate(layers):
            q, new = layer(x).view(3, 4, 1, 32).split([1, 2])
            k, v = cache[i] = nf.cat([cache[i], new], 2)
            x = x + nf.nn.functional.scaled_dot_product_attention(q[0], k, v).reshape(1, 128)
        return x.tanh()

    x, cache = nf.ones(1, 128, device=device), [nf.zeros(2, 4, 1, 32, device=device)] * 4
    run, began = nf.compile(step, disable=not compiles), time.perf_counter()
    for _ in range(tokens):
        x = run(x, cache)
    x.sum().item()
    return (time.perf_counter() - began) / tokens


def afresh(function: Callable[..., Any], *arguments: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=ENCODERS, default="cpu")
    parser.add_argument("--batches", type=int, default=80)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print(machine(f"{x} {importlib.import_module(x).__version__}" for x in ("nnframe", "torch")))
    variants = ("nnframe", True), ("torch", False)
    rounds = [
        [afresh(passes, *variant, args.device, args.batches) for variant in variants]
        for _ in range(args.rounds)
    ]
    print_head("pass", "nf.compile, ms", "PyTorch, eager", "ratio")
    for name, (ours, theirs) in zip(("first", "second"), np.transpose(rounds) * 1e3):
        ratio = np.median(theirs / ours)
        print_row(name, f"{np.median(ours):.1f}", f"{np.median(theirs):.1f}", f"{ratio:.2f}")
    print_head("a growing KV cache", "ms a token")
    for name, compiles in ("eager", False), ("nf.compile", True):
        print_row(name, f"{afresh(decoding, compiles, args.device) * 1e3:.2f}")
    print_head("layers", "first call, s")
    for layers in (100, 1000):
        print_row(str(layers), f"{afresh(first_call, layers, args.device):.2f}")


if __name__ == "__main__":
    main()
