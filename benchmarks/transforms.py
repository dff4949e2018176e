"""Transforms: an ensemble, clipped gradients of each sample, and a physics-informed network.

Each case is written once for both libraries. A ratio is `torch.func`'s time over ours.
"""

from __future__ import annotations

import argparse
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
from report import machine, print_head, print_row
from timing import median_times
from workloads import WORKLOADS, Training

Step = Callable[[], Any]


def ensemble(library: str, device: str, size: int = 64) -> Step:
    run = Training(library, WORKLOADS["mlp"], device)
    lib, (x, y) = run.lib, run.batch
    members = [type(run.model)().to(device) for _ in range(size)]
    weights, _ = lib.func.stack_module_state(members)
    optimizer = lib.optim.Adam(weights.values(), fused=True)

    def loss_of(weights: Any) -> Any:
        return lib.nn.functional.cross_entropy(lib.func.functional_call(run.model, weights, x), y)

    def step() -> Any:
        optimizer.zero_grad()
        (loss := lib.vmap(loss_of)(weights).sum()).backward()
        optimizer.step()
        return loss

    return step


def clipped(name: str, library: str, device: str) -> Step:
    run = Training(library, WORKLOADS[name], device)
    lib, (x, y) = run.lib, run.batch
    weights = {key: w.detach() for key, w in run.model.named_parameters()}

    def loss_of(weights: Any, x: Any, y: Any) -> Any:
        logits = lib.func.functional_call(run.model, weights, x[None])
        return lib.nn.functional.cross_entropy(logits[0][0] if x.ndim == 1 else logits, y)

    def step() -> Any:
        grads = lib.vmap(lib.func.grad(loss_of), (None, 0, 0))(weights, x, y.view(len(x), -1))
        norms = sum(g.flatten(1).square().sum(1) for g in grads.values()).sqrt()
        scales = (1 / norms).clamp(max=1)
        for w, g in zip(run.model.parameters(), grads.values()):
            w.grad = (scales @ g.flatten(1)).view(w.shape) / len(x)
        run.optimizer.step()
        return norms

    return step


def burgers(library: str, device: str, points: int = 4096) -> Step:
    lib = importlib.import_module(library)
    nn, func = lib.nn, lib.func
    hidden = (m for n in (2, 64, 64, 64) for m in (nn.Linear(n, 64), nn.Tanh()))
    net = nn.Sequential(*hidden, nn.Linear(64, 1)).to(device)
    optimizer = lib.optim.Adam(net.parameters(), fused=True)
    t, x = lib.tensor(np.random.default_rng(0).random((2, points), np.float32), device=device)

    def u(t: Any, x: Any) -> Any:
        return net(lib.stack([t, x]))[0]

    def slope(t: Any, x: Any) -> Any:
        (u_t, u_x), value = func.grad_and_value(u, (0, 1))(t, x)
        return u_x, u_t + value * u_x

    def step() -> Any:
        optimizer.zero_grad()
        u_xx, transport = lib.vmap(func.grad(slope, 1, has_aux=True))(t, x)
        (loss := (transport - 0.01 / np.pi * u_xx).square().mean()).backward()
        optimizer.step()
        return loss

    return step


CASES: dict[str, Callable[[str, str], Step]] = {
    "64 copies of mlp": ensemble,
    "clipped gradients of cnn": lambda *where: clipped("cnn", *where),
    "clipped gradients of charlstm": lambda *where: clipped("charlstm", *where),
    "Burgers' equation": burgers,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device, nf = parser.parse_args().device, importlib.import_module("nnframe")
    print(machine(f"{x} {importlib.import_module(x).__version__}" for x in ("nnframe", "torch")))
    print_head("case", "eager, ms", "`nf.compile`", "`torch.func`", "ratio")
    for name, case in CASES.items():
        steps = [case("nnframe", device), nf.compile(case("nnframe", device))]
        try:
            (theirs := case("torch", device))()
        except RuntimeError:  # it cannot map its LSTM
            print_row(name, *(f"{ms:.1f}" for ms in median_times(steps)), "raises", "")
            continue
        eager, compiled, peer = median_times([*steps, theirs])
        times = (f"{ms:.1f}" for ms in (eager, compiled, peer))
        print_row(name, *times, f"{peer / compiled:.2f}")


if __name__ == "__main__":
    main()
