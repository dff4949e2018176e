"""PyTorch's flags, as names for our settings."""

from __future__ import annotations

import sys
from types import ModuleType

from nnframe.core import settings
from nnframe.errors import ArgumentError


def flag(setting: str) -> property:
    return property(
        lambda self: getattr(settings.current, setting),
        lambda self, value: settings.change(**{setting: bool(value)}),
    )


def precision(*names: str) -> property:
    """Make an `fp32_precision` for some of the TF32 settings. "none" restores their defaults."""

    def read(self: object) -> str:
        allowed = {getattr(settings.current, name) for name in names}
        return "none" if len(allowed) > 1 else "tf32" if True in allowed else "ieee"

    def write(self: object, value: str) -> None:
        if value not in ("ieee", "tf32", "none"):
            raise ArgumentError(f'fp32_precision must be "ieee", "tf32" or "none", not {value!r}.')
        defaults = {name: getattr(settings.Settings, name) for name in names}
        settings.change(**defaults if value == "none" else dict.fromkeys(names, value == "tf32"))

    return property(read, write)


class FlagModule(ModuleType):
    """A module with properties. Making one puts it in the place of the module of its name."""

    def __init__(self, name: str) -> None:
        vars(self).update(vars(sys.modules[name]))
        sys.modules[name] = self


class Matmul:
    """The flags of `backends.cuda.matmul`. Reduced-precision accumulation is never used."""

    allow_tf32 = flag("tf32_matmul")
    fp32_precision = precision("tf32_matmul")
    allow_fp16_accumulation = False
    allow_fp16_reduced_precision_reduction = allow_bf16_reduced_precision_reduction = False
