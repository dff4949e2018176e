"""PyTorch at its fastest: a fused optimizer, channels-last, and on the GPU one CUDA graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from workloads import Training

WARM_UP_STEPS = 3  # a capture must find everything compiled, tuned and initialised


def channels_last(training: Training) -> tuple[Any, Any]:
    """Converts the model, and gives the batch."""
    x, y = training.batch
    layout = torch.channels_last_3d if x.ndim == 5 else torch.channels_last
    training.model.to(memory_format=layout)
    return x.contiguous(memory_format=layout) if x.ndim >= 4 else x, y


def tuned_step(
    training: Training, *, compile_loss: bool = False, compile_optimizer: bool = False
) -> Callable[[], Any]:
    (x, y), model = channels_last(training), training.model
    # The compiler leaves a fused optimizer alone, and makes its own kernels from a plain one.
    fused = None if compile_optimizer else True
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, fused=fused, capturable=x.is_cuda)
    forward = torch.compile(training.loss) if compile_loss else training.loss
    update = torch.compile(optimizer.step) if compile_optimizer else optimizer.step

    def step() -> Any:
        optimizer.zero_grad()
        loss = forward(x, y)
        loss.backward()
        update()
        return loss.detach()

    return Graphed(step) if x.is_cuda else step


class Graphed:
    """Each call is one step: at first a plain one, later the replay of a CUDA graph.

    The graph reads the batch where it lies, so this peer does not even pay for a copy.
    """

    def __init__(self, step: Callable[[], Any]) -> None:
        self.step, self.calls = step, 0
        self.graph, self.stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def __call__(self) -> Any:
        self.calls += 1
        if self.calls <= WARM_UP_STEPS:
            torch.cuda.synchronize()
            with torch.cuda.stream(self.stream):
                loss = self.step()
            torch.cuda.synchronize()
            return loss
        if self.calls == WARM_UP_STEPS + 1:
            with torch.cuda.graph(self.graph, stream=self.stream):
                self.loss = self.step()
        self.graph.replay()
        return self.loss
