"""The CPU back end: C++ kernels on one thread pool, with NumPy as the fallback."""

from nnframe.backends.cpu.isa import available, create, load
from nnframe.backends.cpu.threads import default_threads

__all__ = ["available", "create", "default_threads", "load"]
