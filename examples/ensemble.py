"""Sweep the learning rate: train one network for each rate, all at once, with `vmap`."""

from __future__ import annotations

import argparse
import copy
import math

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import func, nn

BATCH, HIDDEN, ARMS, MOMENTUM = 128, 32, 3, 0.9
Weights = dict[str, nf.Tensor]


def spirals(count: int, device: nf.device) -> tuple[nf.Tensor, nf.Tensor]:
    """Draw noisy points of a spiral, and the arm that each is on."""
    arm, radius = nf.randint(ARMS, (count,), device=device), nf.rand(count, device=device) * 2 + 0.2
    angle = 2 * math.pi * arm / ARMS + 3 * radius + 0.2 * nf.randn_like(radius)
    return radius[:, None] * nf.stack([angle.cos(), angle.sin()], 1), arm


def sweep(rates: nf.Tensor, steps: int) -> nf.Tensor:
    """Train a copy of one network at each rate, on the same batches, and return the accuracies."""
    layers = nn.Linear(2, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU()
    model = nn.Sequential(*layers, nn.Linear(HIDDEN, ARMS)).to(rates.device).requires_grad_(False)
    weights, _ = func.stack_module_state([copy.deepcopy(model) for _ in rates])
    velocities = {name: nf.zeros_like(w) for name, w in weights.items()}

    # These three are written for one network. `vmap` gives each its own row of the weights.
    def loss(weights: Weights, x: nf.Tensor, y: nf.Tensor) -> nf.Tensor:
        return F.cross_entropy(func.functional_call(model, weights, x), y)

    def update(weights: Weights, velocities: Weights, rate: nf.Tensor, *batch: nf.Tensor) -> None:
        for name, gradient in func.grad(loss)(weights, *batch).items():
            weights[name] -= rate * velocities[name].mul_(MOMENTUM).add_(gradient)

    def accuracy(weights: Weights, x: nf.Tensor, y: nf.Tensor) -> nf.Tensor:
        logits: nf.Tensor = func.functional_call(model, weights, x)
        return (logits.argmax(1) == y).float().mean()

    step = nf.compile(nf.vmap(update, in_dims=(0, 0, 0, None, None), out_dims=None))
    for _ in range(steps):
        step(weights, velocities, rates, *spirals(BATCH, rates.device))
    test = spirals(2000, rates.device)
    accuracies: nf.Tensor = nf.vmap(accuracy, in_dims=(0, None, None))(weights, *test)
    return accuracies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--rates", type=float, nargs="+", default=[1e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1, 3])
    add("--steps", type=int, default=500)
    add("--device", default="auto", help="cpu, cuda, cuda:N; default: a GPU if there is one")
    args = parser.parse_args()
    nf.manual_seed(0)
    try:
        if args.steps < 1 or min(args.rates) <= 0:
            raise ValueError("--steps and --rates must be above 0.")
        rates = nf.tensor(args.rates, device=args.device)
    except ValueError as fault:
        parser.exit(1, f"error: {fault}\n")
    results = list(zip(args.rates, sweep(rates, args.steps).tolist()))
    for rate, accuracy in results:
        print(f"rate {rate:<8g} test accuracy {accuracy:.3f}")
    rate, accuracy = max(results, key=lambda result: result[1])
    print(f"the best rate is {rate:g}, with {accuracy:.3f}")


if __name__ == "__main__":
    main()
