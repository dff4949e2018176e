"""Data-parallel training under `mpiexec` or `srun`, and prediction on Spark."""

from typing import TYPE_CHECKING

from nnframe._utils.lazy_import import import_on_use
from nnframe.distributed.collectives import (
    ReduceOp,
    all_gather,
    all_gather_into_tensor,
    all_gather_object,
    all_reduce,
    barrier,
    broadcast,
    broadcast_object_list,
    gather,
    reduce,
    reduce_scatter_tensor,
    scatter,
)
from nnframe.distributed.launcher import rank, world_size
from nnframe.distributed.parallel import DataParallel
from nnframe.distributed.process_group import (
    destroy_process_group,
    init,
    init_process_group,
    is_available,
    is_initialized,
    local_rank,
)
from nnframe.distributed.sync_batch_norm import SyncBatchNorm

if TYPE_CHECKING:
    from nnframe.distributed import spark

get_rank, get_world_size = rank, world_size

__all__ = [
    "DataParallel", "ReduceOp", "SyncBatchNorm", "all_gather", "all_gather_into_tensor",
    "all_gather_object", "all_reduce", "barrier", "broadcast", "broadcast_object_list",
    "destroy_process_group", "gather", "get_rank", "get_world_size", "init", "init_process_group",
    "is_available", "is_initialized", "local_rank", "rank", "reduce", "reduce_scatter_tensor",
    "scatter", "spark", "world_size",
]  # fmt: skip
__getattr__ = import_on_use(globals())
