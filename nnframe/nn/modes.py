"""Training or eval mode for the length of a block."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from nnframe.nn.modules.module import Module


@contextmanager
def in_mode(model: Module, *, training: bool) -> Iterator[None]:
    """Set the mode for a block, then restore each layer's by `train`, which it may override."""
    before = [(x, x.training) for _, x in model.named_modules(remove_duplicate=False)]
    try:
        model.train(training)
        yield
    finally:
        for module, was_training in before:  # parents first, as each also sets its children
            if module.training != was_training:
                module.train(was_training)
