"""Small data sets, and helpers, that the loader's tests share."""

import random

import numpy as np
import torch

import nnframe as nf
from nnframe.utils import data
from nnframe.utils.data import TensorDataset


def plain(value):
    """Batches of either framework, in a form that `==` compares."""
    if isinstance(value, nf.Tensor | torch.Tensor):
        return str(value.dtype).split(".")[1], tuple(value.shape), value.tolist()
    if isinstance(value, dict):
        return type(value), {key: plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return type(value), [plain(part) for part in value]
    return value


def epoch(loader):
    return [plain(batch) for batch in loader]


def draws():
    return nf.rand((), dtype=nf.float64), np.random.random(), random.random()


class Noisy(data.Dataset):
    def __len__(self):
        return 11

    def __getitem__(self, i):
        return i, *draws()


class Stream(data.IterableDataset):
    """Worker 0 ends sooner than the others."""

    def __iter__(self):
        info = data.get_worker_info()
        for i in range(3 + 4 * info.id if info else 11):
            yield i, *draws()


class Calls(data.Dataset):
    def __init__(self, function, length=8):
        self.function, self.length = function, length

    def __len__(self):
        return self.length

    def __getitem__(self, i):
        return self.function(i)


def numbers(count=11):
    return TensorDataset(nf.arange(count))


def seed_foreign(seed):
    np.random.seed(seed), random.seed(seed)
