"""Module, and the layers that are built on it."""

from nnframe.core.missing import import_on_use

__all__ = ["Module", "batchnorm", "loss", "module", "utils"]
__getattr__ = import_on_use(globals(), {"module": "Module"})
