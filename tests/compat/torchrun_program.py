"""A program as it is written for torchrun."""

import os
import sys

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

rank, local_rank, size = (int(os.environ[x]) for x in ("RANK", "LOCAL_RANK", "WORLD_SIZE"))
dist.init_process_group("gloo", init_method="env://", rank=rank, world_size=size)
model = DistributedDataParallel(torch.nn.Linear(1, 1))
model(torch.tensor([rank + 1.0])).backward()
dist.barrier(group=dist.group.WORLD)
sys.stdout.write(f"{dist.get_rank()} {local_rank} {size} {model.module.weight.grad.item()}\n")
dist.destroy_process_group()
