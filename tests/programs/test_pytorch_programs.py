"""PyTorch programs, with their imports changed, train as they do in PyTorch."""

import functools
import re
from pathlib import Path

import numpy as np
import pytest
import torch

SOURCE = Path(__file__).with_name("pytorch_programs.py")
NAMES = "gan vae seq2seq language_model reinforce unet vit text_classifier"


@functools.cache
def programs(library):
    text = SOURCE.read_text(encoding="utf-8").replace("import torch\n", "import torch as torch\n")
    text = re.sub(r"^(import|from) torch", rf"\1 {library}", text, flags=re.M)
    exec(compile(text, SOURCE, "exec"), scope := {"__name__": f"programs_for_{library}"})
    return scope


def losses(step):
    np.random.seed(0)
    return [step() for _ in range(3)]


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize("name", NAMES.split())
def test_losses_and_weights_follow_pytorch(name):
    torch.manual_seed(0)
    (ours, our_step), (theirs, their_step) = (programs(x)[name]() for x in ("nnframe", "torch"))
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict(theirs.state_dict())
    np.testing.assert_allclose(losses(our_step), losses(their_step), rtol=1e-4)
    for key, value in theirs.state_dict().items():
        np.testing.assert_allclose(ours.state_dict()[key], value, atol=1e-4, err_msg=key)
