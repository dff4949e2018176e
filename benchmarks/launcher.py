"""Time unmodified PyTorch training loops under `nnframe run`, with `loss.item()` at each step.

Each variant has its own process, and they take turns. Their first losses must agree before any time
counts. A ratio is the median over the rounds of the other's time over the launcher's.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from report import machine, print_head, print_row
from turns import FEW_STEPS, LOSS_TOLERANCE, PAUSE, milliseconds
from variants import PEERS
from worker import batches

NAMES = "tiny-mlp", "mlp", "shapes", "bert", "resnet"
PROGRAM = str(Path(__file__).with_name("plain_scripts.py"))
RUN = ["-m", "nnframe", "run"]
VARIANTS = {  # what comes before the program, and what comes after its arguments
    "launcher": (RUN, []),
    "torch": ([], []),
    "eager": ([*RUN, "--eager"], []),
    "compile": ([*RUN, "--eager"], ["--compile"]),
}


class Process:
    """One variant of a script, which begins to build and warm up at once."""

    def __init__(self, name: str, variant: str, device: str) -> None:
        before, after = VARIANTS[variant]
        self.label = f"{name}, {variant}"
        self.job = subprocess.Popen(
            [sys.executable, *before, PROGRAM, name, device, *after],
            env=os.environ | (PEERS["eager"].environment(device) if variant == "torch" else {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def answer(self) -> str:
        if not (line := self.job.stdout.readline()):
            raise RuntimeError(f"{self.label} ended with the status {self.job.wait()}")
        return line

    def turn(self, count: int) -> float:
        """Return the seconds of a step, after some that wake the threads."""
        time.sleep(PAUSE)
        print(1 + count // 10, count, sep="\n", file=self.job.stdin, flush=True)
        self.answer()
        return float(self.answer()) / count


def checked(processes: list[Process], steps: int | None) -> list[str]:
    """Wait until all are ready, compare their losses, and return their libraries."""
    libraries, losses = zip(*(json.loads(process.answer()) for process in processes))
    for process, own in zip(processes, losses):
        if not np.allclose(own[:steps], losses[0][:steps], rtol=LOSS_TOLERANCE, atol=0):
            raise RuntimeError(f"{process.label} has the losses {own}, and not {losses[0]}")
    return list(libraries)


def cells(processes: list[Process], rounds: int, seconds: float) -> list[str]:
    counts = [max(2, round(seconds / process.turn(4))) for process in processes]
    times = [list(map(Process.turn, processes, counts)) for _ in range(rounds)]
    ours, *others = np.transpose(times) * 1e3
    result = [milliseconds(list(ours))]
    for theirs in others:
        low, ratio, high = statistics.quantiles(theirs / ours)
        result.append(f"{milliseconds(list(theirs))}, **{ratio:.2f}** ({low:.2f} to {high:.2f})")
    return result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="script", help=", ".join(NAMES))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    others = list(VARIANTS)[1:]
    parser.add_argument("--against", nargs="+", choices=others, default=others)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.3, help="of each turn")
    args = parser.parse_args()
    if unknown := set(args.names) - set(NAMES):
        parser.error(f"no script {unknown.pop()}; there are {', '.join(NAMES)}")
    variants, libraries, failures = ["launcher", *args.against], [], 0
    print_head("script", *variants)
    for names in batches(args.names or list(NAMES), args.device):
        started = {name: [Process(name, x, args.device) for x in variants] for name in names}
        ready = {}
        for name, processes in started.items():
            try:
                libraries += checked(processes, FEW_STEPS if args.device == "cuda" else None)
                ready[name] = processes
            except RuntimeError as error:
                print_row(name, f"failed: {error}")
                failures += 1
        for name, processes in ready.items():
            print_row(name, *cells(processes, args.rounds, args.seconds))
        for process in (x for processes in started.values() for x in processes):
            process.job.communicate()
    print(f"\n{machine(libraries)}")
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main())
