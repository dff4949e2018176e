"""Time whole training steps: eager against PyTorch's, or compiled against the fastest peers'.

Each variant has its own process, and they take turns in short slices, so that all meet the same
noise. They start from the same weights, and their losses must agree before any time counts. A ratio
is the median over the rounds of a peer's time over ours, with its quartiles.
"""

from __future__ import annotations

import argparse
import importlib.util
import statistics
import sys
import traceback
from concurrent.futures import wait
from pathlib import Path

import chart
import numpy as np
import worker
from report import machine, parser_for, print_head, print_row
from turns import CHECKED_STEPS, FEW_STEPS, LOSS_TOLERANCE, lead, measured, milliseconds
from variants import BEST_PEERS, COMPILED, EAGER, PEERS, Variant
from worker import Worker, batches, caches_in
from workloads import MODERN, WORKLOADS, initial_weights, sized, usual


class Race:
    """The variants of one workload, ours first. They begin to build and compile at once."""

    def __init__(self, name: str, variants: list[Variant], args: argparse.Namespace) -> None:
        self.name, self.gap = name, 0.0
        caches = caches_in(args.caches / name) if args.caches else {}
        self.workers = [
            Worker(v, args.device, v.environment(args.device) | caches) for v in variants
        ]
        weights = initial_weights(name)
        self.built = [
            w.ask(worker.build, w.variant, name, args.device, weights) for w in self.workers
        ]
        self.losses = [w.ask(worker.losses, CHECKED_STEPS) for w in self.workers]

    def qualified(self) -> list[Worker]:
        """Those that run, and follow the losses of the first that does. The rest are reported."""
        passed: dict[Worker, list[float]] = {}
        workload = WORKLOADS[self.name]
        for entrant, built, losses in zip(self.workers, self.built, self.losses):
            try:
                entrant.description.result()
                built.result()
                actual = losses.result()[: FEW_STEPS if workload.half or workload.chaotic else None]
                expected = next(iter(passed.values()), actual)
                gap = float(np.abs(np.divide(actual, expected) - 1).max())
                if not gap <= LOSS_TOLERANCE:
                    raise ValueError(f"its losses are {actual}, and not {expected}")
            except Exception:
                print(f"{self.name}: {entrant.variant.label} failed.", file=sys.stderr)
                traceback.print_exc()
            else:
                passed[entrant], self.gap = actual, max(self.gap, gap)
        return list(passed)


def chosen_peers(args: argparse.Namespace) -> list[Variant]:
    keys = args.peers or (BEST_PEERS[args.device] if args.compiled else ["eager"])
    peers = []
    for peer in (PEERS[key] for key in dict.fromkeys(keys)):
        if peer.library == "jax" and (lacking := [name for name in args.names if name in MODERN]):
            print(f"Skipping {peer.label}: it has no {lacking[0]}.", file=sys.stderr)
        elif importlib.util.find_spec(peer.library):
            peers.append(peer)
        else:
            print(f"Skipping {peer.label}: {peer.library} is not installed.", file=sys.stderr)
    return peers


def arguments() -> argparse.Namespace:
    parser = parser_for(__doc__)
    parser.add_argument("--compiled", action="store_true", help="time nf.compile(step)")
    parser.add_argument("--peers", nargs="+", choices=PEERS, help="in place of the usual ones")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--slice", type=float, default=0.3, help="seconds a turn")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw it, with Matplotlib")
    args = parser.parse_args()
    args.names = sized(args.names, args.device) or usual(args.device)
    if args.rounds < 3:
        parser.error("quartiles need at least 3 rounds")
    return args


def main() -> None:
    args = arguments()
    ours, peers = COMPILED if args.compiled else EAGER, chosen_peers(args)
    variants = [ours, *peers]
    fields = {"over the best" if len(peers) > 1 else "ratio": peers}
    if (pytorch := [peer for peer in peers if peer.library == "torch"]) not in ([], peers):
        fields["over the best PyTorch"] = pytorch
    complete, bars = True, {}
    for index, names in enumerate(batches(args.names, args.device)):
        races = [Race(name, variants, args) for name in names]
        wait([losses for race in races for losses in race.losses])
        if index == 0:
            loaded = [entrant.description for entrant in races[0].workers]
            print(machine(text.result() for text in loaded if not text.exception()))
            print_head("workload", *(f"{v.label}, ms" for v in variants), *fields, "gap in loss")
        for race in races:
            times = measured(race.qualified(), args.rounds, args.slice)
            medians = [milliseconds(times.get(variant)) for variant in variants]
            leads = [lead(times, ours, field) for field in fields.values()]
            print_row(race.name, *medians, *leads, f"{race.gap:.0e}")
            if ours in times:
                bars[race.name] = {v.label: statistics.median(x) for v, x in times.items()}
            complete &= len(times) == len(variants)
        worker.close_all(entrant for race in races for entrant in race.workers)
    if args.chart:
        chart.draw({args.device: bars}, args.chart)
    if not complete:
        sys.exit("Some variants failed, so the ratios leave them out.")


if __name__ == "__main__":
    main()
