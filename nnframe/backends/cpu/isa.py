"""Selects the CPU back end by the processor's instruction set, or by NNFRAME_CPU."""

from __future__ import annotations

import os
import warnings
from functools import cache
from importlib import import_module
from importlib.util import find_spec

from nnframe.backends.common.reference import Reference
from nnframe.core.device import Device
from nnframe.core.runtime.backend import Backend
from nnframe.errors import DeviceError

VARIABLE = "NNFRAME_CPU"
NAMES = ("avx512", "avx2", "baseline", "blas", "reference")


def _instruction_sets() -> list[str]:
    """Return the instruction sets that this processor has and that were built, best first."""
    try:
        runtime = import_module(f"{__package__}._runtime")
    except ImportError:
        return []
    return [name for name in runtime.instruction_sets() if find_spec(f"{__package__}._{name}")]


def available() -> list[str]:
    """Return the names of the back ends that can run here, best first."""
    native = _instruction_sets()
    return [*native, "blas", "reference"] if native else ["reference"]


@cache
def create(name: str) -> Backend:
    if name not in available():
        reason = (
            "this processor or this build lacks it" if name in NAMES else "there is no such name"
        )
        raise DeviceError(
            f"cannot use the CPU back end {name!r}: {reason}. "
            f"Set {VARIABLE} to one of {', '.join(available())}, or leave it unset."
        )
    if name == "reference":
        return Reference()

    from nnframe.backends.cpu.backend import Native  # needs the extension

    return Native(name, _instruction_sets()[0] if name == "blas" else name)


def load(device: Device) -> Backend:
    if forced := os.environ.get(VARIABLE):
        return create(forced)
    best = available()[0]
    if best == "reference":
        warnings.warn(
            "nnframe's CPU kernels are not built, so it runs on NumPy, many times slower. "
            "Install a C++17 compiler (GCC or Clang) and Python's headers, then reinstall nnframe.",
            RuntimeWarning,
            stacklevel=2,
        )
    return create(best)
