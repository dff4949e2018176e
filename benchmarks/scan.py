"""Recurrences that users write themselves, forward and backward, beside their peers."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from report import machine, print_head, print_row
from timing import median_times

import nnframe as nf

MODELS = Path(nf.models.__file__).parent
BATCH, STEPS, HIDDEN = 32, 128, 256
LINEAR_SIZES = {"cuda": (8, 2048, 512), "cpu": (2, 512, 128)}
Variants = dict[str, Callable[[], Any]]  # the peers, and then ours


def looped(cell: Any, state: Any, xs: Any) -> Any:
    import torch

    ys = []
    for x in xs.unbind():
        state, y = cell(state, x)
        ys.append(y)
    return state, torch.stack(ys)


def by_pairs(a: Any, b: Any, dim: int, initial: None) -> Any:
    """A linear recurrence along dim 1 for PyTorch, in linear work. Its length is a power of 2."""
    import torch

    if a.shape[1] == 1:
        return b
    (a0, a1), (b0, b1) = (x.unflatten(1, (-1, 2)).unbind(2) for x in (a, b))
    odd = by_pairs(a1 * a0, a1 * b0 + b1, dim, initial)
    even = a0 * torch.cat([torch.zeros_like(odd[:, :1]), odd[:, :-1]], 1) + b0
    return torch.stack([even, odd], 2).flatten(1, 2)


def pytorchs_models() -> SimpleNamespace:
    """The same source on PyTorch, with the two functions above for those that it lacks."""
    names: dict[str, Any] = {"looped": looped, "by_pairs": by_pairs}
    for file in "cells.py", "state_space.py":
        source = (MODELS / file).read_text(encoding="utf-8")
        source = source.replace("nf.scan", "looped").replace("nf.linear_recurrence", "by_pairs")
        source = source.replace("nnframe as", "torch as").replace("from nnframe ", "from torch ")
        exec(compile(source, file, "exec"), names)
    return SimpleNamespace(**names)


def both_passes(layer: Any, x: Any, forward: Any = None) -> Any:
    layer.zero_grad()
    loss = (forward or layer)(x)[0].square().mean()
    loss.backward()
    return loss


def twins(build: Callable[[Any], Any], shape: tuple[int, ...], device: str) -> tuple[Any, Any]:
    """Return the arguments of `both_passes` for both libraries, once their losses agree."""
    import torch

    theirs, ours, x = build(pytorchs_models()), build(nf.models), torch.randn(shape)
    ours.load_state_dict({key: nf.tensor(w.numpy()) for key, w in theirs.state_dict().items()})
    pair = (theirs.to(device), x.to(device)), (ours.to(device), nf.tensor(x.numpy(), device=device))
    first, second = (both_passes(layer.eval(), x).item() for layer, x in pair)
    assert abs(first - second) < 1e-2 * abs(first), (first, second)
    theirs.train(), ours.train()
    return pair


def eager_and_compiled(*arguments: Any) -> Variants:
    step = partial(both_passes, *arguments)
    return {"nnframe": step, "nf.compile": nf.compile(step)}


def cell(name: str, *options: Any, device: str) -> Variants:
    shape = BATCH, STEPS, HIDDEN
    theirs, ours = twins(lambda m: getattr(m, name)(HIDDEN, HIDDEN, *options), shape, device)
    return {"PyTorch, looped": partial(both_passes, *theirs)} | eager_and_compiled(*ours)


class OwnLSTM(nf.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.input, self.hidden = (nf.nn.Linear(HIDDEN, 4 * HIDDEN) for _ in range(2))

    def cell(self, state: Any, x: Any) -> Any:
        i, f, g, o = (self.input(x) + self.hidden(state[0])).chunk(4, 1)
        c = f.sigmoid() * state[1] + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
        return (h, c), h

    def forward(self, xs: Any) -> Any:
        return nf.scan(self.cell, (xs.new_zeros(BATCH, HIDDEN),) * 2, xs)[::-1]


def own_lstm(device: str) -> Variants:
    xs, built_in = nf.randn(STEPS, BATCH, HIDDEN, device=device), nf.nn.LSTM(HIDDEN, HIDDEN)
    peer = nf.compile(partial(both_passes, built_in.to(device), xs))
    return {"nn.LSTM in nf.compile": peer} | eager_and_compiled(OwnLSTM().to(device), xs)


def linear(name: str, device: str) -> Variants:
    import torch
    from jax_recurrences import jitted_passes

    shape = LINEAR_SIZES[device]
    sizes = shape[2:] * (2 if name == "MinGRU" else 1)
    theirs, ours = twins(lambda models: getattr(models, name)(*sizes), shape, device)
    jitted = jitted_passes(name, *theirs)
    assert abs(jitted().item() / both_passes(*ours).item() - 1) < 1e-2
    compiled = torch.compile(lambda x: theirs[0](x)[:1])
    peers = {"torch.compile": partial(both_passes, *theirs, compiled), "jax.jit": jitted}
    return peers | eager_and_compiled(*ours)


CASES: dict[str, Callable[..., Variants]] = {
    "layer-norm-lstm": partial(cell, "LayerNormLSTM", 0.25),
    "slstm": partial(cell, "SLSTM"),
    "lstm": own_lstm,
    "mingru": partial(linear, "MinGRU"),
    "mamba": partial(linear, "Mamba"),
}


def main() -> None:
    import torch

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    args = parser.parse_args()
    for lib in nf, torch:
        lib.set_float32_matmul_precision("high" if args.device == "cuda" else "highest")
    on = nf.cuda.get_device_name() if args.device == "cuda" else "the CPU"
    print(machine([f"torch {torch.__version__}", on]))
    print_head(
        "case", "peers, ms", "nnframe, ms", "in nf.compile", "the best peer's time over those"
    )
    for name in args.cases:
        variants = CASES[name](device=args.device)
        *theirs, eager, compiled = median_times(list(variants.values()))
        peers = "; ".join(f"{label} {time:.2f}" for label, time in zip(variants, theirs))
        ratios = f"{min(theirs) / eager:.2f}, **{min(theirs) / compiled:.2f}**"
        print_row(name, peers, f"{eager:.2f}", f"{compiled:.2f}", ratios)


if __name__ == "__main__":
    main()
