"""An eager step on a GPU that has only half the memory which the step needs."""

from __future__ import annotations

import warnings
from functools import partial

from report import machine, print_head, print_row
from timing import median_times
from workloads import Training, Workload

import nnframe as nf

CASES = {
    "resnet20, 1024 images": Workload(lambda m: m.resnet20(), (1024, 3, 32, 32), 10),
    "resnet50, 32 images": Workload(lambda m: m.resnet50(), (32, 3, 224, 224), 1000),
}

if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*is full")
    print(machine([nf.cuda.get_device_name()]))
    print_head("model", "peak, MiB", "ms a step", "with half of that", "slowdown")
    for name, case in CASES.items():
        training = Training("nnframe", case, "cuda")
        step = partial(training.step, *training.batch)
        nf.cuda.reset_peak_memory_stats()
        (free,) = median_times([step], rounds=3)
        nf.cuda.set_memory_limit((peak := nf.cuda.max_memory_allocated()) // 2)
        (tight,) = median_times([step], rounds=3)
        nf.cuda.set_memory_limit(None)
        print_row(name, f"{peak >> 20}", f"{free:.1f}", f"{tight:.0f}", f"**{tight / free:.0f}**")
