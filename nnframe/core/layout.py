"""The counterparts of `torch.layout` and `torch.memory_format`."""

from enum import Enum

from nnframe.core.dtypes import DType
from nnframe.core.spec import Ints, channels_last, dense_strides


class Layout(Enum):
    strided = 0
    sparse_coo = 1
    sparse_csr = 2

    def __repr__(self) -> str:
        return f"{DType.package}.{self.name}"

    __str__ = __repr__


class MemoryFormat(Enum):
    CONTIGUOUS = "contiguous"
    CHANNELS_LAST = "channels_last"
    PRESERVE = "preserve"
    CHANNELS_LAST_3D = "channels_last_3d"

    def strides(self, shape: Ints) -> Ints | None:
        """Return the strides of a dense tensor, or None if the format has no such rank."""
        if self is MemoryFormat.CONTIGUOUS:
            return dense_strides(shape)
        rank = {MemoryFormat.CHANNELS_LAST: 4, MemoryFormat.CHANNELS_LAST_3D: 5}.get(self)
        return dense_strides(shape, channels_last(rank)) if rank == len(shape) else None
