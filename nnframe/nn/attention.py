"""PyTorch's switches for the kernels of attention.

nnframe picks the kernel by itself. Each takes every argument and has every derivative, so the
choice that these names express changes nothing.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum

from nnframe.errors import ArgumentError
from nnframe.nn.modules.activation import MultiheadAttention  # noqa: F401 (old pickles look here)

__all__ = ["SDPBackend", "sdpa_kernel"]


class SDPBackend(Enum):
    ERROR = -1
    MATH = 0
    FLASH_ATTENTION = 1
    EFFICIENT_ATTENTION = 2
    CUDNN_ATTENTION = 3
    OVERRIDEABLE = 4


@contextmanager
def sdpa_kernel(
    backends: list[SDPBackend] | SDPBackend, set_priority: bool = False
) -> Iterator[dict[str, bool]]:
    """Check the list of kernels that a block may use. nnframe's own choice stands."""
    listed = backends if isinstance(backends, list) else [backends]
    if not all(isinstance(backend, SDPBackend) for backend in listed):
        raise ArgumentError(
            f"sdpa_kernel: expected an SDPBackend or a list of them, not {backends!r}."
        )
    yield {}
