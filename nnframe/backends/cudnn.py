"""The flags `allow_tf32`, `benchmark` and `deterministic`. `enabled` is accepted and ignored."""

from __future__ import annotations

import sys
from types import ModuleType

from nnframe.backends.flags import flag
from nnframe.core.device import backend_module

enabled = True


def is_available() -> bool:
    return bool(backend_module("cuda").device_count())


class _Flags(ModuleType):
    allow_tf32 = flag("tf32_cudnn")
    benchmark = flag("benchmark")
    deterministic = flag("deterministic")


sys.modules[__name__].__class__ = _Flags
