"""Look for cliffs on the CPU: unusual models and sizes, eager and compiled, beside tuned PyTorch.

The method is that of compare.py. Cases whose names start with "one-" are inference on one sample.
"""

from __future__ import annotations

import argparse
from functools import partial
from typing import Any

import numpy as np
import worker
from compare import LOSS_TOLERANCE, lead, milliseconds, steps_in, turn
from report import machine, print_head, print_row
from sweep_cases import INFERENCE, TRAINING
from variants import COMPILED, EAGER, PEERS, Variant
from workloads import Training

CASES, PEER = TRAINING | INFERENCE, PEERS["tuned"]


def build(variant: Variant, name: str, weights: dict[str, Any]) -> None:
    """Runs in the variant's process."""
    training = Training(variant.library, CASES[name], "cpu", weights)
    training.model.train(name in TRAINING)
    step = training.step if name in TRAINING else training.lib.inference_mode()(training.loss)
    if variant != PEER:
        step = training.lib.compile(step) if variant.compiled else step
        worker.step = partial(step, *training.batch)
        return

    from torch_peers import channels_last, tuned_step

    tuned = tuned_step(training) if name in TRAINING else partial(step, *channels_last(training))
    worker.step = tuned


def race(name: str, workers: list[worker.Worker], rounds: int, seconds: float) -> None:
    weights = Training("nnframe", CASES[name], "cpu").weights()
    losses = []
    for entrant in workers:
        entrant.ask(build, entrant.variant, name, weights).result()
        losses.append(entrant.ask(worker.losses, 2).result())
    if not np.allclose(losses, losses[-1], rtol=LOSS_TOLERANCE):
        raise ValueError(f"{name}: the losses disagree: {losses}")
    counts = {entrant: steps_in(seconds, entrant) for entrant in workers}
    rows = [[turn(*each) * 1e3 for each in counts.items()] for _ in range(rounds)]
    times = {entrant.variant: list(own) for entrant, own in zip(workers, zip(*rows))}
    leads = (lead(times, ours, [PEER]) for ours in (EAGER, COMPILED))
    print_row(name, *map(milliseconds, times.values()), *leads)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="case", help=", ".join(CASES))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--slice", type=float, default=0.1, help="seconds a turn")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in CASES]:
        parser.error(f"no case {unknown[0]}; there are {', '.join(CASES)}")
    if args.rounds < 3:
        parser.error("quartiles need at least 3 rounds")
    workers = [worker.Worker(v, "cpu", v.environment("cpu")) for v in (EAGER, COMPILED, PEER)]
    print(machine(entrant.description.result() for entrant in workers))
    print_head("case", *(f"{w.variant.label}, ms" for w in workers), "eager", "compiled")
    for name in args.names or CASES:
        race(name, workers, args.rounds, args.slice)
    worker.close_all(workers)


if __name__ == "__main__":
    main()
