"""Event files for TensorBoard. This needs the extra `[tensorboard]`."""

from nnframe.utils.tensorboard.writer import SummaryWriter

__all__ = ["SummaryWriter"]
