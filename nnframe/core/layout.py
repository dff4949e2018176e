"""Whether a tensor stores all its elements, or how it says which."""

from enum import Enum


class Layout(Enum):
    strided = 0
    sparse_coo = 1  # only the gradient of an embedding with sparse=True
    sparse_csr = 2

    def __repr__(self) -> str:
        return f"nnframe.{self.name}"

    __str__ = __repr__


class MemoryFormat(Enum):
    CONTIGUOUS = "contiguous"
    CHANNELS_LAST = "channels_last"
    PRESERVE = "preserve"
