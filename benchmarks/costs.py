"""What a compiled step costs beside its time: the first call, memory, and the import.

The first step is timed from a built model to its loss, in a fresh process with empty caches. Peak
memory is what lies beyond the batch, the parameters, their gradients and the optimizer's state.
With --caches, `compare.py --compiled` can go on from what was compiled here.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import memory
import worker
from report import machine, parser_for, print_head, print_row
from variants import COMPILED, EAGER, PEERS, Variant
from worker import Worker, batches, caches_in, close_all
from workloads import initial_weights, sized

LONG_RUN = 10_000  # steps
MIB = 2**20

Figures = dict[str, float]
Measure = Callable[[str, str, dict[str, Any]], Figures]  # of workload, device and weights


def our_costs(name: str, device: str, weights: dict[str, Any]) -> Figures:
    worker.build(COMPILED, name, device, weights)
    figures = {"first step": worker.seconds(1)}
    figures["peak"] = (memory.our_peak(device) - memory.unavoidable(name, weights)) / MIB
    return figures


def our_eager_costs(name: str, device: str, weights: dict[str, Any]) -> Figures:
    worker.build(EAGER, name, device, weights)
    worker.seconds(1)
    return {"eager peak": (memory.our_peak(device) - memory.unavoidable(name, weights)) / MIB}


def torch_compile_costs(name: str, device: str, weights: dict[str, Any]) -> Figures:
    worker.build(PEERS["compile"], name, device, weights)
    return {"their first step": worker.seconds(1)}


def pytorch_costs(name: str, device: str, weights: dict[str, Any]) -> Figures:
    peak = memory.pytorch_peak(name, device, weights)
    return {"their peak": (peak - memory.unavoidable(name, weights)) / MIB}


PARTS: dict[str, tuple[Variant, Measure]] = {
    "ours": (COMPILED, our_costs),
    "our-eager": (EAGER, our_eager_costs),
    "eager": (PEERS["eager"], pytorch_costs),
    "compile": (PEERS["compile"], torch_compile_costs),
}


def measure(args: argparse.Namespace, caches: Path) -> dict[str, Figures]:
    """One variant at a time. None is pinned, as its compilers would inherit the one core."""
    figures: dict[str, Figures] = {name: {} for name in args.names}
    libraries = []
    for variant, costs in (part for key, part in PARTS.items() if key not in args.skip):
        for names in batches(args.names, args.device):
            workers = {n: Worker(variant, args.device, caches_in(caches / n)) for n in names}
            weights = {name: initial_weights(name) for name in names}
            libraries += [each.description.result() for each in workers.values()]
            requests = {n: workers[n].ask(costs, n, args.device, weights[n]) for n in names}
            for name, request in requests.items():
                figures[name] |= request.result()
            if variant is COMPILED and "mlp" in workers:
                figures["mlp"] |= workers["mlp"].ask(memory.growth, args.device, LONG_RUN).result()
            close_all(workers.values())
    print(machine(libraries))
    return figures


def pair(figures: Figures, key: str) -> list[str]:
    """Our figure, the peer's, and ours as a share of it."""
    ours, theirs = figures.get(key), figures.get(f"their {key}")
    share = "skipped" if ours is None or theirs is None else f"**{ours / theirs:.3f}**"
    return ["skipped" if x is None else f"{x:.2f}" for x in (ours, theirs)] + [share]


def print_costs(figures: dict[str, Figures]) -> None:
    first_step = "first step, s", "torch.compile's", "share"
    print_head("workload", *first_step, "peak memory, MiB", "PyTorch eager's", "share", "our eager")
    for name, row in figures.items():
        print_row(name, *pair(row, "first step"), *pair(row, "peak"), pair(row, "eager peak")[0])
    if "allocated" in (mlp := figures.get("mlp", {})):
        print(
            f"\nOver {LONG_RUN:,} compiled steps of mlp, allocated memory changes by "
            f"{mlp['allocated']:+,} bytes and the resident size by {mlp['resident']:+,}."
        )


def import_seconds(module: str) -> float:
    code = f"from time import perf_counter as now; t = now(); import {module}; print(now() - t)"
    # Installed packages have their bytecode, so a checkout must be allowed to keep its own.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    return float(subprocess.check_output([sys.executable, "-c", code], env=environment))


def print_imports(rounds: int = 5) -> None:
    modules = "numpy", "nnframe", "torch"
    times = list(zip(*([import_seconds(module) for module in modules] for _ in range(rounds))))
    print_head("import", "seconds", "over NumPy's")
    for module, seconds in zip(modules, times):
        ratio = statistics.median(own / numpy for own, numpy in zip(seconds, times[0]))
        print_row(module, f"{statistics.median(seconds):.3f}", f"{ratio:.2f}")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--skip", nargs="+", default=[], choices=[*PARTS, "import"])
    args = parser.parse_args()
    args.names = sized(args.names, args.device) or ["mlp", "cnn", "resnet20"]
    if args.caches and any((args.caches / name).exists() for name in args.names):
        parser.error(f"{args.caches} holds caches already, and the first step needs empty ones")
    with tempfile.TemporaryDirectory() as scratch:
        print_costs(measure(args, args.caches or Path(scratch)))
    if "import" not in args.skip:
        print_imports()


if __name__ == "__main__":
    main()
