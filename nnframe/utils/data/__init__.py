"""Data sets and their loaders."""

from nnframe._utils.lazy_import import explain_missing
from nnframe.utils.data.collate import default_collate, default_convert
from nnframe.utils.data.csv.reader import read_csv
from nnframe.utils.data.csv.writer import write_csv
from nnframe.utils.data.dataloader import DataLoader
from nnframe.utils.data.dataset import (
    ChainDataset,
    ConcatDataset,
    Dataset,
    IterableDataset,
    StackDataset,
    Subset,
    TensorDataset,
    random_split,
)
from nnframe.utils.data.distributed import DistributedSampler
from nnframe.utils.data.idx import read_idx, read_idx_folder
from nnframe.utils.data.sampler import (
    BatchSampler,
    LengthBatchSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)
from nnframe.utils.data.text import read_text
from nnframe.utils.data.workers import get_worker_info

__all__ = [
    "BatchSampler", "ChainDataset", "ConcatDataset", "DataLoader", "Dataset", "DistributedSampler",
    "IterableDataset", "LengthBatchSampler", "RandomSampler", "Sampler", "SequentialSampler",
    "StackDataset", "Subset", "SubsetRandomSampler", "TensorDataset", "WeightedRandomSampler",
    "default_collate", "default_convert", "get_worker_info", "random_split", "read_csv", "read_idx",
    "read_idx_folder", "read_text", "write_csv",
]  # fmt: skip
__getattr__ = explain_missing(__name__, __all__)
