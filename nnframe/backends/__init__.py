"""Memory and kernels for each kind of device. Each is imported when a tensor first needs it."""

from nnframe.backends import cuda, cudnn, mps

__all__ = ["cuda", "cudnn", "mps"]
