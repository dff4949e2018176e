"""How a compiled step on the CPU scales with threads, beside tuned PyTorch's.

The method is that of compare.py.
"""

from __future__ import annotations

import argparse
import importlib
import os

import worker
from report import machine, print_head, print_row, workload
from turns import CHECKED_STEPS, lead, measured, milliseconds
from variants import COMPILED, PEERS
from workloads import initial_weights

VARIANTS = COMPILED, PEERS["tuned"]


def use(library: str, threads: int) -> None:
    importlib.import_module(library).set_num_threads(threads)
    worker.losses(CHECKED_STEPS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", type=workload, metavar="workload")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--slice", type=float, default=0.1, help="seconds a turn")
    args = parser.parse_args()
    workers = [worker.Worker(v, "cpu", v.environment("cpu")) for v in VARIANTS]
    print(machine(entrant.description.result() for entrant in workers))
    print_head("workload", "threads", *(f"{v.label}, ms" for v in VARIANTS), "ratio")
    for name in args.names or ["mlp", "cnn", "resnet20", "charlstm"]:
        weights = initial_weights(name)
        for entrant in workers:
            entrant.ask(worker.build, entrant.variant, name, "cpu", weights).result()
        for threads in (1 << i for i in range((os.cpu_count() or 1).bit_length())):
            for entrant in workers:
                entrant.ask(use, entrant.variant.library, threads).result()
            times = measured(workers, args.rounds, args.slice)
            ratio = lead(times, COMPILED, [PEERS["tuned"]])
            print_row(name, str(threads), *map(milliseconds, times.values()), ratio)
    worker.close_all(workers)


if __name__ == "__main__":
    main()
