"""A PyTorch program, which `test_launcher.py` runs under the launcher."""

import importlib.metadata
import json
import subprocess
import sys
from unittest import mock

import safetensors.torch
import torch
import torch.nn.functional as F
import torchvision.transforms as T
from torch import nn
from torch.nn.utils import weight_norm
from torch.nn.utils.weight_norm import remove_weight_norm

import nnframe as nf
from nnframe.compat.launcher import session

assert torch.Tensor is nf.Tensor and not hasattr(torch, "Trainer") and not hasattr(torch, "npu")
assert remove_weight_norm(torch.nn.utils.weight_norm(nn.Linear(1, 1))) and callable(weight_norm)
assert (str(torch.float32), torch.ones(1).type()) == ("torch.float32", "torch.FloatTensor")
assert T.Normalize([1], [2])(torch.zeros(1, 1, 1)).item() == -0.5

torch.backends.cudnn.benchmark = True
assert nf.backends.cudnn.benchmark and torch.backends.cudnn.benchmark
with mock.patch("torch.nn.functional.relu", lambda x, inplace: -x):
    assert nn.ReLU()(torch.ones(1)).item() == -1
assert nn.ReLU()(torch.ones(1)).item() == 1

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
first = safetensors.torch.load(safetensors.torch.save(model.state_dict()))
x = torch.randn(16, 4)
y = x[:, :1] - x[:, 1:2]
optimizer, losses = torch.optim.SGD(model.parameters(), 0.1, momentum=0.5), []
for _ in range(20):
    optimizer.zero_grad()
    loss = F.mse_loss(model(x), y)
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
torch.save({"first": first, "last": model.state_dict(), "x": x, "y": y}, f"{sys.argv[1]}/model.pt")

child = [sys.executable, "-c", "import torch; print(torch.__version__, end='')"]
versions = torch.__version__, importlib.metadata.version("torch")
report = {
    "versions": [*versions, subprocess.check_output(child, text=True)],
    "losses": losses,
    "replays": sum(program.runs for program in session.capture.cache.every_program()),
}
print(json.dumps(report))
