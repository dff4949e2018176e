"""Transforms: an ensemble, clipped gradients of each sample, and a physics-informed network.

Each case is written once for nnframe and PyTorch, and starts from the same weights. A ratio is a
peer's time over that of `nf.compile`. On a GPU all may use TF32, and JAX is a peer if installed.
"""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from report import machine, print_head, print_row
from timing import median_times
from workloads import WORKLOADS, Training, initial_weights

Step = Callable[[], Any]
MEMBERS, POINTS, VISCOSITY = 64, 4096, 0.01 / np.pi


def drawn(sizes: tuple[int, ...], *copies: int) -> dict[str, Any]:
    """The weights and biases of linear layers of these widths, by their positions."""
    rng, weights = np.random.default_rng(0), {}
    for i in range(len(sizes) - 1):
        for name, shape in ("weight", sizes[i : i + 2][::-1]), ("bias", sizes[i + 1 : i + 2]):
            values = rng.uniform(-1, 1, (*copies, *shape)) / sizes[i] ** 0.5
            weights[f"layers.{i}.{name}"] = values.astype(np.float32)
    return weights


def members() -> dict[str, Any]:
    return drawn((784, 256, 128, 10), MEMBERS)


def burgers_problem() -> tuple[dict[str, Any], Any]:
    return drawn((2, 64, 64, 64, 64, 1)), np.random.default_rng(0).random((2, POINTS), np.float32)


def ensemble(library: str, device: str) -> Step:
    if library == "jax":
        return importlib.import_module("jax_peer").ensemble_step(members())
    run = Training(library, WORKLOADS["mlp"], device)
    lib, (x, y) = run.lib, run.batch
    weights = {k: lib.tensor(w, device=device, requires_grad=True) for k, w in members().items()}
    optimizer = lib.optim.Adam(weights.values(), fused=True)

    def loss_of(weights: Any) -> Any:
        return lib.nn.functional.cross_entropy(lib.func.functional_call(run.model, weights, x), y)

    losses = lib.vmap(loss_of)

    def step() -> Any:
        optimizer.zero_grad()
        (loss := losses(weights).sum()).backward()
        optimizer.step()
        return loss

    return step


def clipped(name: str, library: str, device: str) -> Step:
    run = Training(library, WORKLOADS[name], device, initial_weights(name))
    lib, (x, y) = run.lib, run.batch
    parameters, y = list(run.model.parameters()), y.view(len(x), -1)
    weights = {key: w.detach() for key, w in run.model.named_parameters()}

    def loss_of(weights: Any, x: Any, y: Any) -> Any:
        logits = lib.func.functional_call(run.model, weights, x[None])
        return lib.nn.functional.cross_entropy(logits[0][0] if x.ndim == 1 else logits, y)

    gradients = lib.vmap(lib.func.grad(loss_of), (None, 0, 0))

    def step() -> Any:
        grads = [g.flatten(1) for g in gradients(weights, x, y).values()]
        norms = sum(g.square().sum(1) for g in grads).sqrt()
        scales = (1 / norms).clamp(max=1) / len(x)
        for w, g in zip(parameters, grads):
            w.grad = (scales @ g).view(w.shape)
        run.optimizer.step()
        return norms

    return step


def plain(name: str, device: str) -> Step:
    run = Training("nnframe", WORKLOADS[name], device)
    return partial(importlib.import_module("nnframe").compile(run.step), *run.batch)


def burgers(is_mapped: bool, library: str, device: str) -> Step:
    """The derivatives are taken at each point under `vmap`, or else of sums over the points."""
    weights, points = burgers_problem()
    if library == "jax":
        return importlib.import_module("jax_peer").burgers_step(weights, points, VISCOSITY)
    lib = importlib.import_module(library)
    nn, func = lib.nn, lib.func
    hidden = (m for n in (2, 64, 64, 64) for m in (nn.Linear(n, 64), nn.Tanh()))
    net = nn.Sequential(*hidden, nn.Linear(64, 1)).to(device)
    net.load_state_dict(dict(zip(net.state_dict(), map(lib.tensor, weights.values()))))
    optimizer = lib.optim.Adam(net.parameters(), fused=True)
    t, x = (lib.tensor(own, device=device, requires_grad=not is_mapped) for own in points)
    first = func.grad_and_value(lambda t, x: net(lib.stack([t, x]))[0], (0, 1))

    def slope(t: Any, x: Any) -> Any:
        (u_t, u_x), u = first(t, x)
        return u_x, u_t + u * u_x

    def of_sums(t: Any, x: Any) -> Any:
        u = net(lib.stack([t, x], 1))[:, 0]
        u_t, u_x = lib.autograd.grad(u.sum(), (t, x), create_graph=True)
        return lib.autograd.grad(u_x.sum(), x, create_graph=True)[0], u_t + u * u_x

    terms = lib.vmap(func.grad(slope, 1, has_aux=True)) if is_mapped else of_sums
    parameters = list(net.parameters())

    def step() -> Any:
        optimizer.zero_grad()
        u_xx, transport = terms(t, x)
        (loss := (transport - VISCOSITY * u_xx).square().mean()).backward(inputs=parameters)
        optimizer.step()
        return loss

    return step


CASES: dict[str, Callable[[str, str], Step]] = {
    "ensemble": ensemble,
    "cnn": partial(clipped, "cnn"),
    "charlstm": partial(clipped, "charlstm"),
    "burgers-vmap": partial(burgers, True),
    "burgers-autograd": partial(burgers, False),
}


def variants(name: str, device: str) -> dict[str, Step]:
    """The steps of a case, after a check that their third results agree."""
    case, nf = CASES[name], importlib.import_module("nnframe")
    for library in "nnframe", "torch":
        precision = "high" if device == "cuda" else "highest"
        importlib.import_module(library).set_float32_matmul_precision(precision)
    steps = {"eager": case("nnframe", device), "nf.compile": nf.compile(case("nnframe", device))}
    # PyTorch maps an LSTM only without cuDNN, and then by a loop.
    importlib.import_module("torch").backends.cudnn.enabled = name != "charlstm"
    steps["PyTorch"] = case("torch", device)
    if device == "cuda" and name not in WORKLOADS and importlib.util.find_spec("jax"):
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        steps["jax.jit"] = case("jax", device)
    results = {}
    for key, step in [*steps.items()]:
        try:
            results[key] = [step() for _ in range(3)][-1].sum().item()
        except RuntimeError:
            if (key, name) != ("PyTorch", "charlstm"):
                raise
            del steps[key]
    if not np.allclose([*results.values()], results["eager"], rtol=0.02):
        raise SystemExit(f"{name}: the results differ: {results}")
    return steps | ({"plain step": plain(name, device)} if name in WORKLOADS else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="case", help=", ".join(CASES))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args()
    if unknown := set(options.names) - set(CASES):
        parser.error(f"no case {unknown.pop()}; there are {', '.join(CASES)}")
    print(machine(f"{x} {importlib.import_module(x).__version__}" for x in ("nnframe", "torch")))
    peers = "PyTorch", "jax.jit", "plain step"
    print_head("case", "eager, ms", "nf.compile", *(f"{peer}, and ratio" for peer in peers))
    for name in options.names or CASES:
        steps = variants(name, options.device)
        times = dict(zip(steps, median_times([*steps.values()])))
        own = times["nf.compile"]
        others = (f"{times[x]:.3g}, {times[x] / own:.2f}" if x in times else "" for x in peers)
        print_row(name, f"{times['eager']:.3g}", f"{own:.3g}", *others)


if __name__ == "__main__":
    main()
