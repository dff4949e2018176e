"""Time whole training steps in nnframe and in PyTorch, both in eager mode.

Each library has its own process, and they take turns in short slices, so that both meet the same
noise. They start from the same weights, and their losses must agree before any time counts.
"""

from __future__ import annotations

import argparse
import importlib
import multiprocessing
import os
import platform
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from workloads import WORKLOADS, Training

CHECKED_STEPS = 5
training: Training  # in each worker


def start(library: str, device: str) -> str:
    if library == "torch":
        os.environ["OMP_PROC_BIND"] = "true"  # unpinned, it is sometimes many times slower
    lib = importlib.import_module(library)
    lib.set_float32_matmul_precision("high" if device == "cuda" else "highest")
    lib.manual_seed(0)
    where = lib.cuda.get_device_name() if device == "cuda" else f"{lib.get_num_threads()} threads"
    return f"{library} {lib.__version__} ({where})"


def build(library: str, name: str, device: str, weights: Any) -> tuple[Any, list[float]]:
    global training
    training = Training(library, WORKLOADS[name], device, weights)
    weights = training.weights()
    return weights, [training.step(*training.batch).item() for _ in range(CHECKED_STEPS)]


def time_steps(count: int) -> float:
    """Milliseconds a step. Reading a loss waits for the device."""
    training.step(*training.batch).item()
    began = time.perf_counter()
    for _ in range(count):
        loss = training.step(*training.batch)
    loss.item()
    return (time.perf_counter() - began) / count * 1e3


def compare(name: str, args: argparse.Namespace, ours: Any, theirs: Any) -> str:
    weights, our_losses = ours.submit(build, "nnframe", name, args.device, None).result()
    _, their_losses = theirs.submit(build, "torch", name, args.device, weights).result()
    np.testing.assert_allclose(
        our_losses, their_losses, rtol=2e-2, err_msg=f"{name}: losses differ"
    )
    gap = max(abs(a / b - 1) for a, b in zip(our_losses, their_losses))
    count = max(2, round(args.slice * 1e3 / theirs.submit(time_steps, 2).result()))
    rounds = [
        [side.submit(time_steps, count).result() for side in (ours, theirs)]
        for _ in range(args.rounds)
    ]
    low, ratio, high = statistics.quantiles(peer / own for own, peer in rounds)
    own, peer = map(statistics.median, zip(*rounds))
    times = f"{own:.2f} | {peer:.2f} | **{ratio:.2f}** | {low:.2f} to {high:.2f}"
    return f"| {name} | {times} | {gap:.0e} |"


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next(
        (line.partition(": ")[2] for line in lines if "model name" in line), platform.machine()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="workload", help=", ".join(WORKLOADS))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--slice", type=float, default=0.4, help="seconds of PyTorch's time a turn")
    args = parser.parse_args()
    if unknown := set(args.names) - set(WORKLOADS):
        parser.error(f"no workload {', '.join(unknown)}; there are {', '.join(WORKLOADS)}")
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as ours, ProcessPoolExecutor(1, spawn) as theirs:
        starts = [
            ours.submit(start, "nnframe", args.device),
            theirs.submit(start, "torch", args.device),
        ]
        print(processor(), *(started.result() for started in starts), sep="; ")
        print("\n| workload | nnframe, ms | PyTorch, ms | ratio | quartiles | gap in loss |")
        print("|---" * 6 + "|")
        for name in args.names or WORKLOADS:
            print(compare(name, args, ours, theirs), flush=True)


if __name__ == "__main__":
    main()
