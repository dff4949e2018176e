"""The base of a GPU's allocator where nnframe is not compiled. It keeps no blocks.

free_list.pyx takes this module's place otherwise. A finaliser in Python cannot recycle a block
safely, as the garbage collector also runs it on one that another finaliser then keeps alive.
"""

from __future__ import annotations

from collections.abc import Callable

from nnframe.core.runtime.backend import Memory


class FreeList:
    allocate: Callable[[int], Memory]
    cached = 0

    def __init__(self, index: int | None) -> None:
        pass

    def __call__(self, nbytes: int) -> Memory:
        return self.allocate(nbytes)

    def flush(self) -> None:
        pass

    def pause(self) -> None:
        pass
