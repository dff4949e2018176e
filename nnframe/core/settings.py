"""Process-wide choices that shape rules and kernels depend on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from nnframe.core.dtypes import DType, float32


@dataclass(frozen=True, eq=False)
class Settings:
    """A snapshot of the settings. It is part of cache keys, so it hashes by identity."""

    default_dtype: DType = float32
    threads: int | None = None  # None: the CPU back end's own choice
    tf32_matmul: bool = False
    tf32_cudnn: bool = True  # convolutions and recurrent layers
    deterministic: bool = False
    cudnn_deterministic: bool = False  # a second switch, which cannot turn the first one off
    benchmark: bool = False  # time cuDNN's candidates instead of taking its first
    cudnn_rnn: bool = False  # recurrent layers go to cuDNN even where our kernels are faster
    cudnn: bool = True  # False keeps all work away from cuDNN

    @property
    def repeatable(self) -> bool:
        """Whether kernels must give the same bits at each run."""
        return self.deterministic or self.cudnn_deterministic

    @property
    def tf32_layers(self) -> bool:
        """Whether convolutions and recurrences may use TF32. Without cuDNN they are GEMMs."""
        return self.tf32_cudnn if self.cudnn else self.tf32_matmul


current = Settings()
listeners: list[Callable[[], None]] = []  # caches that a change makes stale
before_change: list[Callable[[], None]] = []  # work that still needs the old settings


def change(**changes: Any) -> None:
    global current
    if any(getattr(current, name) != value for name, value in changes.items()):
        for listener in before_change:
            listener()
        current = replace(current, **changes)
        for listener in listeners:
            listener()
