"""A step on several ranks of one thread against one such rank, for us and for tuned PyTorch.

    mpiexec -n 2 python benchmarks/ranks.py [WORKLOAD] [--whole]

A speed-up is of items a second. For the time of one rank, the others sleep.
"""

from __future__ import annotations

import argparse
import ctypes
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from report import machine, print_head, print_row, workload
from torch_peers import tuned_step
from workloads import WORKLOADS, Training, initial_weights

import nnframe as nf
from nnframe import distributed

RANK, WORLD = distributed.rank(), distributed.world_size()
VARIANTS = ("nnframe", "nf.compile", "tuned PyTorch")
Step = Callable[[], Any]
WAYS = ("one rank", "together", "apart")  # apart, they show what the machine allows
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from malloc.h


def build(variant: str, name: str, way: str, whole: bool) -> Step | None:
    if way == "one rank" and RANK:
        return None
    library = "torch" if variant == "tuned PyTorch" else "nnframe"
    training = Training(library, WORKLOADS[name], "cpu", initial_weights(name))
    if way != "one rank" and not whole:
        training.batch = tuple(x.chunk(WORLD)[RANK] for x in training.batch)
    if way == "together":
        training.model.to(memory_format=training.lib.channels_last)  # before buckets are laid out
        training.model = training.lib.nn.parallel.DistributedDataParallel(training.model)
    if library == "torch":
        return tuned_step(training)
    return partial(nf.compile(training.step, disable=variant == "nnframe"), *training.batch)


def milliseconds(step: Step | None, calls: int) -> float:
    """Of a call on the slowest rank."""
    distributed.barrier()
    began = time.perf_counter()
    for _ in range(calls if step else 0):
        step()
    distributed.all_reduce(took := nf.tensor(time.perf_counter() - began), distributed.ReduceOp.MAX)
    return took.item() / calls * 1e3


def speed_up(one: Sequence[float], several: Sequence[float], batches: int) -> str:
    low, middle, high = statistics.quantiles([batches * a / b for a, b in zip(one, several)])
    return f"**{middle:.2f}** ({low:.2f} to {high:.2f})"


def measure(name: str, rounds: int, calls: int, whole: bool) -> None:
    steps = {(v, way): build(v, name, way, whole) for v in VARIANTS for way in WAYS}
    ours, *others = ([steps[v, "together"]().item() for _ in range(3)] for v in VARIANTS)
    for losses in others:
        torch.testing.assert_close(losses, ours, rtol=1e-2, atol=0)
    turns = [[milliseconds(step, calls) for step in steps.values()] for _ in range(1 + rounds)]
    times = dict(zip(steps, zip(*turns[1:])))
    if RANK == 0:
        print(machine([f"torch {torch.__version__}", name]))
        print_head("variant", "1 rank, ms", f"{WORLD} ranks", "speed-up", "if they sent nothing")
        for variant in VARIANTS:
            one, together, apart = (times[variant, way] for way in WAYS)
            medians = (f"{statistics.median(column):.1f}" for column in (one, together))
            ratios = (speed_up(one, each, WORLD if whole else 1) for each in (together, apart))
            print_row(variant, *medians, *ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("name", nargs="?", type=workload, default="resnet20")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--calls", type=int, default=2, help="steps in a variant's turn")
    parser.add_argument("--whole", action="store_true", help="each rank takes a whole batch")
    arguments = parser.parse_args()
    if WORLD == 1:
        parser.error("start it with mpiexec -n 2")
    for lib in nf, torch:
        lib.set_num_threads(1)
    torch.set_flush_denormal(True)
    for option, value in (M_TRIM_THRESHOLD, 2**31 - 1), (M_MMAP_MAX, 0):
        ctypes.CDLL(None).mallopt(option, value)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        distributed.broadcast_object_list(address := [f"file://{folder}/store"])
        torch.distributed.init_process_group("gloo", address[0], rank=RANK, world_size=WORLD)
        measure(arguments.name, arguments.rounds, arguments.calls, arguments.whole)
        torch.distributed.destroy_process_group()
        distributed.barrier()


if __name__ == "__main__":
    main()
