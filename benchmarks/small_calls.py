"""Everyday eager calls on 8x8 tensors, where the framework's own overhead is all there is.

Both libraries run in this process and take turns. A ratio is PyTorch's time over ours, and the
median over the rounds. On a GPU each turn ends by waiting for the device.
"""

from __future__ import annotations

import argparse
import importlib
import resource
import statistics
import sys
import time
import timeit
from collections.abc import Callable
from typing import Any

from report import machine, print_head, print_row

SETUP = """
x, y, w = (lib.randn(8, 8, device=device) for _ in range(3))
w.requires_grad_()
rows, total, images = x.unbind(), x.sum(), lib.randn(1, 1, 8, 8, device=device)
index = lib.tensor([0, 3, 5], device=device)
linear, norm = lib.nn.Linear(8, 8).to(device), lib.nn.LayerNorm(8).to(device)
conv, relu = lib.nn.Conv2d(1, 4, 3).to(device), lib.nn.ReLU()
embedding, F = lib.nn.Embedding(8, 8).to(device), lib.nn.functional
"""
CALLS = """
x + y
x * 2.0
x * w
y.add_(0.0)
x > y
x.clamp(-1, 1)
x.tanh()
x @ y
lib.einsum("ij,jk->ik", x, y)
x.sum()
x.mean(1)
x.argmax(1)
x.max(1)
x.softmax(1)
x.view(64)
x.t()
x.unsqueeze(0)
x[1]
x[:, 2:5]
x[index]
y[0] = 1.0
lib.cat([x, y])
lib.stack(rows)
x.clone()
lib.zeros(8, 8, device=device)
lib.rand(8, 8, device=device)
total.item()
F.gelu(x)
relu(x)
linear(x)
norm(x)
conv(images)
embedding(index)
F.mse_loss(w, y)
(x * w).sum().backward()
""".strip().splitlines()


def timers(library: str, device: str, calls: list[str]) -> list[Callable[[int], float]]:
    """Return a function for each call, from a number of repetitions to the seconds of one."""
    lib = importlib.import_module(library)
    scope: dict[str, Any] = {"lib": lib, "device": device}
    exec(SETUP, scope)

    def timer(call: str) -> Callable[[int], float]:
        loop = timeit.Timer(call, "import gc; gc.enable()", globals=scope)

        def seconds(count: int) -> float:
            began = time.perf_counter()
            loop.timeit(count)
            if device == "cuda":
                lib.cuda.synchronize()
            return (time.perf_counter() - began) / count

        return seconds

    return list(map(timer, calls))


def leaks(device: str, calls: list[str]) -> None:
    """Print the process's memory before and after ten million calls."""
    count = 10**7 // len(calls)
    loops = timers("nnframe", device, calls)
    for label, repetitions in (("before", 3000), ("after", count)):
        for seconds in loops:
            seconds(repetitions)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(f"{label}: {sys.getallocatedblocks()} Python blocks, peak resident size {peak} KiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calls", nargs="*", default=CALLS, help="statements in place of the usual")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--count", type=int, default=1000, help="calls a turn")
    parser.add_argument("--leaks", action="store_true", help="look for leaks, and time nothing")
    args = parser.parse_args()
    if args.leaks:
        return leaks(args.device, args.calls)
    libraries = "nnframe", "torch"
    pairs = zip(*(timers(library, args.device, args.calls) for library in libraries))
    print(machine(f"{name} {importlib.import_module(name).__version__}" for name in libraries))
    print_head("call", "nnframe, µs", "PyTorch", "ratio")
    ratios = []
    for call, pair in zip(args.calls, pairs):
        rounds = [[seconds(args.count) for seconds in pair] for _ in range(args.rounds + 1)][1:]
        ratios.append(statistics.median(theirs / ours for ours, theirs in rounds))
        times = (f"{statistics.median(column) * 1e6:.2f}" for column in zip(*rounds))
        print_row(f"`{call}`", *times, f"{ratios[-1]:.2f}")
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}.")


if __name__ == "__main__":
    main()
