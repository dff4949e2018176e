"""Data-parallel training on the processes that `mpiexec` or `srun` starts."""

from nnframe.core.missing import import_on_use
from nnframe.distributed.world import init, is_initialized, rank, world_size

__all__ = ["init", "is_initialized", "rank", "world_size"]
__getattr__ = import_on_use(globals())
