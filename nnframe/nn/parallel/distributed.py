"""PyTorch's name for `nnframe.distributed.DataParallel`, which is built on `nn`."""

from importlib import import_module

DistributedDataParallel = import_module("nnframe.distributed").DataParallel
