"""PyTorch's wrappers for data parallelism."""

from typing import TYPE_CHECKING

from nnframe._utils.lazy_import import import_on_use
from nnframe.nn.parallel.data_parallel import DataParallel

if TYPE_CHECKING:
    from nnframe.distributed import DataParallel as DistributedDataParallel

__all__ = ["DataParallel", "DistributedDataParallel", "distributed"]
__getattr__ = import_on_use(globals(), {"distributed": "DistributedDataParallel"})
