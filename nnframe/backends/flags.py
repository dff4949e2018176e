"""PyTorch's flags, as names for our settings."""

from __future__ import annotations

from nnframe.core import settings


def flag(setting: str) -> property:
    return property(
        lambda self: getattr(settings.current, setting),
        lambda self, value: settings.change(**{setting: bool(value)}),
    )


class Matmul:
    """`backends.cuda.matmul`."""

    allow_tf32 = flag("tf32_matmul")
