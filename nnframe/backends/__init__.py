"""Memory and kernels for each kind of device. Each is imported when a tensor first needs it."""

from nnframe.backends import cuda, cudnn, flags, mps

__all__ = ["cuda", "cudnn", "mps"]


class _Flags(flags.FlagModule):
    fp32_precision = flags.precision("tf32_matmul", "tf32_cudnn")


_Flags(__name__)
