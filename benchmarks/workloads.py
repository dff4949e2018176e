"""The training steps that are timed. One definition serves nnframe and PyTorch."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

MODELS = Path(__file__).parent.parent / "models"
ARCHITECTURES = [Path(__file__).with_name(name) for name in ("architectures.py", "held_out.py")]


class Workload(NamedTuple):
    model: Callable[[Any], Any]  # from the namespace of models
    inputs: tuple[int, ...]
    classes: int
    tokens: bool = False  # the inputs are class indices, and each has a label
    half: bool = False  # under autocast in bfloat16, which the CPU times only when it is named
    pixels: bool = False  # each pixel has a label
    chaotic: bool = False  # float32's rounding parts the losses within a few steps, in any library

    def batch(self) -> tuple[Any, Any]:
        """Random inputs and labels, the same at every call."""
        rng = np.random.default_rng(0)
        if self.tokens:
            tokens = rng.integers(0, self.classes, self.inputs)
            return tokens, rng.integers(0, self.classes, tokens.size)
        x = rng.standard_normal(self.inputs, np.float32)
        return x, rng.integers(0, self.classes, x[:, 0].shape if self.pixels else len(x))


CLASSIC = {
    "mlp": Workload(lambda m: m.MLP(), (64, 784), 10),
    "cnn": Workload(lambda m: m.ConvNet(), (64, 1, 28, 28), 10),
    "resnet20": Workload(lambda m: m.resnet20(), (64, 3, 32, 32), 10),
    "charlstm": Workload(lambda m: m.LSTMLanguageModel(65), (32, 64), 65, tokens=True),
    "wordlstm": Workload(lambda m: m.LSTMLanguageModel(10_000, 650, 650), (20, 35), 10_000, True),
    "resnet50": Workload(lambda m: m.resnet50(), (128, 3, 224, 224), 1000, half=True),
    # Sizes that fit no vector width and no tile.
    "oddcnn": Workload(
        lambda m: m.ConvNet((3, 38, 45), 7, channels=(21, 50), hidden_size=150), (37, 3, 38, 45), 7
    ),
    "oddlstm": Workload(lambda m: m.LSTMLanguageModel(83, 50, 150), (37, 45), 83, tokens=True),
}


def _built(name: str, *sizes: Any) -> Callable[[Any], Any]:
    return lambda m: m.architectures[name](*sizes)


# These run only when they are named, and JAX has none of them.
MODERN = {
    "babygpt": Workload(_built("GPT", 4, 128, 4, 65, 64), (12, 64), 65, tokens=True),
    "llama": Workload(_built("Llama", 4, 256, 8, 2, 688, 8000, 128), (4, 128), 8000, tokens=True),
    "vit": Workload(_built("ViT", 4, 192, 3, 4, 32, 10), (16, 3, 32, 32), 10),
    "unet": Workload(_built("UNet", (16, 32, 64), 8), (4, 3, 64, 64), 8, pixels=True),
    "mobilenet": Workload(_built("MobileNetV2"), (8, 3, 96, 96), 1000, chaotic=True),
    "gpt2": Workload(
        _built("GPT", 12, 768, 12, 50_257, 1024), (8, 1024), 50_257, tokens=True, half=True
    ),
    "babygpt-gpu": Workload(
        _built("GPT", 6, 384, 6, 65, 256, 0.2), (64, 256), 65, tokens=True, half=True
    ),
    "llama-gpu": Workload(
        _built("Llama", 12, 768, 12, 4, 2048, 32_000, 1024), (8, 1024), 32_000, True, half=True
    ),
    "vit-gpu": Workload(
        _built("ViT", 12, 384, 6, 16, 224, 1000), (128, 3, 224, 224), 1000, half=True
    ),
    "unet-gpu": Workload(
        _built("UNet", (32, 64, 128, 256), 8), (32, 3, 128, 128), 8, half=True, pixels=True
    ),
    "mobilenet-gpu": Workload(_built("MobileNetV2"), (128, 3, 224, 224), 1000, half=True),
    "convnext": Workload(
        _built("ConvNeXt", (96, 192, 384, 768), (3, 3, 9, 3), 1000),
        (64, 3, 224, 224),
        1000,
        half=True,
    ),
    "mixer": Workload(_built("Mixer", 8, 512, 16, 224, 1000), (128, 3, 224, 224), 1000, half=True),
    "bert": Workload(_built("Bert", 12, 768, 12, 30_522, 128), (64, 128), 30_522, True, half=True),
}
HALVED = {f"{name}-bf16": x._replace(half=True) for name, x in MODERN.items() if not x.half}
WORKLOADS = CLASSIC | MODERN | HALVED


def sized(names: list[str], device: str) -> list[str]:
    """On a GPU, a name stands for the workload's larger size, if it has one."""
    return [f"{n}-gpu" if device == "cuda" and f"{n}-gpu" in WORKLOADS else n for n in names]


def usual(device: str, among: dict[str, Workload] = CLASSIC) -> list[str]:
    return [name for name, each in among.items() if device == "cuda" or not each.half]


def models_for(library: str) -> SimpleNamespace:
    """The source in models/ and of the architectures, with nothing changed but the library."""
    names: dict[str, Any] = {}
    for path in sorted(MODELS.glob("[!_]*.py")):
        source = path.read_text(encoding="utf-8").replace("from nnframe ", f"from {library} ")
        exec(compile(source, path, "exec"), names)
    for path in ARCHITECTURES:
        source = path.read_text(encoding="utf-8").replace("nnframe", library)
        exec(compile(source, path, "exec"), names.setdefault("architectures", {}))
    return SimpleNamespace(**names)


class Training:
    """A model with Adam, and one batch of random data."""

    def __init__(self, library: str, workload: Workload, device: str, weights: Any = None) -> None:
        self.lib = lib = importlib.import_module(library)
        self.model = workload.model(models_for(library))
        if weights is not None:
            self.model.load_state_dict({key: lib.tensor(value) for key, value in weights.items()})
        self.model.to(device)
        self.optimizer = lib.optim.Adam(self.model.parameters(), lr=1e-3)
        self.batch = tuple(lib.tensor(x, device=device) for x in workload.batch())
        if workload.half:
            self.loss = lib.autocast(device, lib.bfloat16)(self.loss)

    def weights(self) -> dict[str, Any]:
        return {key: x.cpu().numpy().copy() for key, x in self.model.state_dict().items()}

    def loss(self, x: Any, y: Any) -> Any:
        logits = self.model(x)
        if isinstance(logits, tuple):
            logits = logits[0]
        if logits.ndim == 3:  # one row for each token
            logits = logits.flatten(0, 1)
        return self.lib.nn.functional.cross_entropy(logits, y)

    def step(self, x: Any, y: Any) -> Any:
        self.optimizer.zero_grad()
        loss = self.loss(x, y)
        loss.backward()
        self.optimizer.step()
        return loss


def initial_weights(name: str) -> dict[str, Any]:
    """What every variant of a workload starts from."""
    importlib.import_module("nnframe").manual_seed(0)
    return Training("nnframe", WORKLOADS[name], "cpu").weights()
