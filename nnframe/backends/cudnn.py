"""The flags `allow_tf32`, `benchmark`, `deterministic` and `force_rnn`. `enabled` is ignored."""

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
    force_rnn = flag("cudnn_rnn")


sys.modules[__name__].__class__ = _Flags
