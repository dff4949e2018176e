"""Training loops as PyTorch's users write them, which `launcher.py` runs on either library.

    python plain_scripts.py NAME DEVICE [--compile]

It prints its library and its first losses. Then it times each number of steps that it reads.
"""

from __future__ import annotations

import itertools
import json
import sys
import time
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

CHECKED_STEPS, WARM_UP_STEPS = 5, 16


class Script(NamedTuple):
    model: nn.Module
    step: Callable[..., Any]  # takes a batch, and returns the loss
    batches: list[tuple[Any, ...]]
    has_dropout: bool = False


def seeded(model: nn.Module, device: str) -> nn.Module:
    """Draw the weights with NumPy, so that both libraries start from the same."""
    with torch.no_grad():
        for name, p in model.named_parameters():
            if p.ndim > 1:
                values = np.random.default_rng(zlib.crc32(name.encode())).random(p.shape, "f")
                p.copy_(torch.from_numpy(2 * values - 1) * p[0].numel() ** -0.5)
            elif name.endswith("bias"):
                p.zero_()
    return model.to(device)


def classifier(
    model: nn.Module, shape: Sequence[int], sizes: Sequence[int], device: str, half: bool = False
) -> Script:
    rng, optimizer = np.random.default_rng(0), torch.optim.Adam(model.parameters(), 1e-4)

    def step(x: Any, y: Any) -> Any:
        optimizer.zero_grad()
        loss = loss_of(x, y)
        loss.backward()
        optimizer.step()
        return loss

    def loss_of(x: Any, y: Any) -> Any:
        return F.cross_entropy(model(x), y)

    if half:
        loss_of = torch.autocast(device, torch.bfloat16)(loss_of)
    arrays = [(rng.standard_normal((n, *shape), "f"), rng.integers(0, 10, n)) for n in sizes]
    return Script(model, step, on_device(arrays, device))


def on_device(batches: Sequence[Sequence[Any]], device: str) -> list[tuple[Any, ...]]:
    return [tuple(torch.tensor(x, device=device) for x in batch) for batch in batches]


def mlp(widths: Sequence[int], sizes: Sequence[int], device: str) -> Script:
    layers = [x for pair in itertools.pairwise(widths) for x in (nn.Linear(*pair), nn.ReLU())]
    return classifier(seeded(nn.Sequential(*layers[:-1]), device), widths[:1], sizes, device)


def resnet(device: str) -> Script:
    import timm

    name, side, size = ("resnet50", 224, 64) if device == "cuda" else ("resnet18", 128, 8)
    model = seeded(timm.create_model(name, num_classes=10), device)
    return classifier(model, (3, side, side), [size] * 4, device, half=device == "cuda")


def bert(device: str) -> Script:
    import transformers

    layers, width, size, length = (12, 768, 32, 128) if device == "cuda" else (4, 256, 8, 64)
    config = transformers.BertConfig(
        hidden_size=width,
        num_hidden_layers=layers,
        num_attention_heads=width // 64,
        intermediate_size=4 * width,
    )
    model = seeded(transformers.BertForSequenceClassification(config), device)
    optimizer = torch.optim.AdamW(model.parameters(), 2e-5)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, 100, 100_000)

    def step(tokens: Any, mask: Any, labels: Any) -> Any:
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            loss = model(tokens, attention_mask=mask, labels=labels).loss
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        return loss

    rng, arrays = np.random.default_rng(0), []
    for _ in range(4):
        mask = (np.arange(length) < rng.integers(8, length, (size, 1))).astype(np.int64)
        tokens = rng.integers(1, config.vocab_size, mask.shape) * mask
        arrays.append((tokens, mask, rng.integers(0, 2, size)))
    return Script(model, step, on_device(arrays, device), has_dropout=True)


SCRIPTS: dict[str, Callable[[str], Script]] = {
    "tiny-mlp": partial(mlp, (64, 32, 10), [32] * 16),
    "mlp": partial(mlp, (784, 256, 128, 10), [64] * 16),
    "shapes": partial(mlp, (64, 32, 10), range(10, 33)),
    "bert": bert,
    "resnet": resnet,
}


def main() -> None:
    name, device, *options = sys.argv[1:]
    script = SCRIPTS[name](device)
    step = torch.compile(script.step) if "--compile" in options else script.step
    batches = itertools.cycle(script.batches)

    def losses(count: int) -> list[float]:
        return [step(*next(batches)).item() for _ in range(count)]

    script.model.train(not script.has_dropout)  # the libraries draw different masks
    first = losses(CHECKED_STEPS)
    script.model.train()
    losses(WARM_UP_STEPS)
    on = torch.cuda.get_device_name() if device == "cuda" else f"{torch.get_num_threads()} threads"
    print(json.dumps([f"torch {torch.__version__} ({on})", first]), flush=True)
    for line in sys.stdin:
        began = time.perf_counter()
        losses(int(line))
        print(time.perf_counter() - began, flush=True)


if __name__ == "__main__":
    main()
