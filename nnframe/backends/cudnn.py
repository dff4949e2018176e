"""cuDNN's flags: `enabled`, `allow_tf32`, `benchmark`, `deterministic` and `force_rnn`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from nnframe.backends import cuda
from nnframe.backends.flags import FlagModule, flag, precision
from nnframe.core import settings


def is_available() -> bool:
    return cuda.device_count() > 0


def version() -> int | None:
    """Return cuDNN's version, as in 91900 for 9.19.0, or None without a GPU."""
    if not is_available():
        return None
    from nnframe.backends.cuda.libs.cudnn.api import VERSION

    return VERSION


@contextmanager
def flags(
    enabled: bool = False,
    benchmark: bool = False,
    *,
    deterministic: bool = False,
    allow_tf32: bool = True,
) -> Iterator[None]:
    """Set all four flags inside a `with` block. The defaults are PyTorch's."""
    names, before = ("cudnn", "benchmark", "cudnn_deterministic", "tf32_cudnn"), settings.current
    values = map(bool, (enabled, benchmark, deterministic, allow_tf32))
    settings.change(**dict(zip(names, values)))
    try:
        yield
    finally:
        settings.change(**{name: getattr(before, name) for name in names})


class _Flags(FlagModule):
    enabled = flag("cudnn")
    allow_tf32 = flag("tf32_cudnn")
    fp32_precision = precision("tf32_cudnn")
    benchmark = flag("benchmark")
    deterministic = flag("cudnn_deterministic")
    force_rnn = flag("cudnn_rnn")


_Flags(__name__)
