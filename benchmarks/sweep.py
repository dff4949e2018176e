"""Look for cliffs: unusual models and sizes, eager and compiled, beside PyTorch.

The method is that of compare.py. Cases whose names start with "one-" are inference on one sample.
"""

from __future__ import annotations

import argparse
from functools import partial
from typing import Any

import numpy as np
import worker
from report import machine, print_head, print_row
from sweep_cases import INFERENCE, TRAINING
from turns import CHECKED_STEPS, LOSS_TOLERANCE, lead, measured, milliseconds
from variants import COMPILED, EAGER, PEERS, Variant
from workloads import Training, usual

CASES, TUNED = TRAINING | INFERENCE, PEERS["tuned"]
# Each of ours, and its peer. On a GPU tuned PyTorch is a CUDA graph, which no eager mode can match.
PAIRS = {"cpu": {EAGER: TUNED, COMPILED: TUNED}, "cuda": {EAGER: PEERS["eager"], COMPILED: TUNED}}


def build(variant: Variant, name: str, device: str, weights: dict[str, Any]) -> None:
    """Runs in the variant's process."""
    training = Training(variant.library, CASES[name], device, weights)
    training.model.train(name in TRAINING)
    step = training.step if name in TRAINING else training.lib.inference_mode()(training.loss)
    if variant != TUNED:
        step = training.lib.compile(step) if variant.compiled else step
        worker.step = partial(step, *training.batch)
        return

    from torch_peers import Graphed, channels_last, tuned_step

    if name in TRAINING:
        worker.step = tuned_step(training)
    else:
        step = partial(step, *channels_last(training))
        worker.step = Graphed(step) if device == "cuda" else step


def race(name: str, workers: list[worker.Worker], args: argparse.Namespace) -> None:
    first = Training("nnframe", CASES[name], "cpu")
    first.model.float()  # PyTorch takes no bfloat16 from NumPy
    weights = first.weights()
    built = [w.ask(build, w.variant, name, args.device, weights) for w in workers]
    asked = [w.ask(worker.losses, CHECKED_STEPS) for w in workers]
    losses = [future.result() for future in built + asked][len(built) :]
    # After one step of Adam in TF32, even PyTorch's two variants can be 3% apart.
    compared = np.array(losses)[:, : 2 if args.device == "cpu" else 1]
    if not np.allclose(compared, compared[-1], rtol=LOSS_TOLERANCE):
        raise ValueError(f"{name}: the first losses disagree: {losses}")
    times = measured(workers, args.rounds, args.slice)
    leads = (lead(times, ours, [peer]) for ours, peer in PAIRS[args.device].items())
    print_row(name, *map(milliseconds, times.values()), *leads)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="case", help=", ".join(CASES))
    parser.add_argument("--device", choices=PAIRS, default="cpu")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--slice", type=float, default=0.1, help="seconds a turn")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in CASES]:
        parser.error(f"no case {unknown[0]}; there are {', '.join(CASES)}")
    if args.rounds < 3:
        parser.error("quartiles need at least 3 rounds")
    variants = dict.fromkeys([*PAIRS[args.device], *PAIRS[args.device].values()])
    workers = [worker.Worker(v, args.device, v.environment(args.device)) for v in variants]
    print(machine(entrant.description.result() for entrant in workers))
    print_head("case", *(f"{w.variant.label}, ms" for w in workers), "eager", "compiled")
    for name in args.names or usual(args.device, CASES):
        race(name, workers, args)
    worker.close_all(workers)


if __name__ == "__main__":
    main()
