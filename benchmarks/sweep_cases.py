"""Unusual models and sizes. `m` holds the models, and the library's `nn`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from workloads import WORKLOADS, Workload


def library(m: Any) -> Any:
    return sys.modules[m.nn.__name__.removesuffix(".nn")]


def module(m: Any, forward: Callable[..., Any], **layers: Any) -> Any:
    """`forward` gets the library, the input, and the layers by name."""
    lib, holder = library(m), m.nn.ModuleDict(layers)
    holder.forward = lambda x: forward(lib, x, **layers)
    return holder


def classifier(m: Any, channels: int, *layers: Any) -> Any:
    mean = module(m, lambda lib, x: x.mean(tuple(range(2, x.ndim))))
    return m.nn.Sequential(*layers, mean, m.nn.Linear(channels, 10))


def normed(m: Any, inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> Any:
    conv = m.nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return m.nn.Sequential(conv, m.nn.BatchNorm2d(outputs), m.nn.ReLU6())


def converted(dtype: str, workload: Workload) -> Workload:
    """The same case with weights and activations of another dtype, and a float32 loss."""

    def forward(lib: Any, x: Any, inner: Any) -> Any:
        return inner(x if workload.tokens else x.to(getattr(lib, dtype))).float()

    def model(m: Any) -> Any:
        return module(m, forward, inner=workload.model(m)).to(getattr(library(m), dtype))

    return workload._replace(model=model)


def language_model(name: str, *sizes: int, words: int, batch: tuple[int, int]) -> Workload:
    return Workload(lambda m: m.architectures[name](*sizes, words, batch[1]), batch, words, True)


def tabular(m: Any) -> Any:
    nn, layers = m.nn, []
    for inputs in 54, 200, 200:
        layers += nn.Linear(inputs, 200), nn.BatchNorm1d(200), nn.SiLU(), nn.Dropout(0.05)
    return nn.Sequential(*layers, nn.Linear(200, 7))


def depthwise(m: Any) -> Any:
    layers = [normed(m, 3, 24, 3, 2)]
    for inputs, outputs, stride in (24, 24, 1), (24, 40, 2), (40, 40, 1), (40, 80, 2):
        wide = 4 * inputs
        layers += normed(m, inputs, wide, 1), normed(m, wide, wide, 3, stride, wide)
        layers += [normed(m, wide, outputs, 1)]
    return classifier(m, 80, *layers)


def grouped(m: Any) -> Any:
    stages = (normed(m, 128, 128, 3, stride, groups) for stride, groups in ((1, 32), (2, 16)))
    return classifier(m, 128, normed(m, 3, 128, 3), *stages)


def convnext(m: Any) -> Any:
    def forward(lib: Any, x: Any, spatial: Any, mix: Any) -> Any:
        return x + mix(spatial(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)

    def block() -> Any:
        mix = nn.Sequential(nn.LayerNorm(72), nn.Linear(72, 288), nn.GELU(), nn.Linear(288, 72))
        return module(m, forward, spatial=nn.Conv2d(72, 72, 7, padding=3, groups=72), mix=mix)

    nn = m.nn
    return classifier(m, 72, nn.Conv2d(3, 72, 4, 4), block(), block())


def unet(m: Any) -> Any:
    def stage(inputs: int, outputs: int) -> Any:
        conv = nn.Conv2d(inputs, outputs, 3, padding=1)
        return nn.Sequential(conv, nn.GroupNorm(4, outputs), nn.SiLU())

    def skipping(*layers: Any) -> Any:
        inner = nn.Sequential(nn.MaxPool2d(2), *layers)
        return module(m, lambda lib, x, inner: lib.cat([x, inner(x)], 1), inner=inner)

    nn = m.nn
    low = skipping(stage(40, 80), nn.ConvTranspose2d(80, 40, 4, 2, 1))
    high = skipping(stage(20, 40), low, stage(80, 20), nn.Upsample(scale_factor=2, mode="bilinear"))
    return classifier(m, 20, stage(3, 20), high, stage(40, 20))


def few_channels(m: Any) -> Any:
    first, second, third = (m.nn.Conv2d(*pair, 3, padding=1) for pair in ((1, 8), (8, 4), (4, 1)))
    return classifier(m, 1, first, m.nn.ReLU(), second, m.nn.ReLU(), third)


def upscaler(m: Any) -> Any:
    nn = m.nn
    first = nn.ReflectionPad2d(4), nn.Conv2d(3, 32, 9), nn.InstanceNorm2d(32), nn.PReLU(32)
    second = nn.ReflectionPad2d(1), nn.Conv2d(32, 128, 3), nn.PixelShuffle(2)
    return classifier(m, 32, *first, *second, nn.Upsample(scale_factor=2))


def points(m: Any) -> Any:
    nn = m.nn
    layers = nn.Conv1d(3, 64, 1), nn.BatchNorm1d(64), nn.ReLU(), nn.Conv1d(64, 256, 1)
    return nn.Sequential(*layers, module(m, lambda lib, x: x.max(2)[0]), nn.Linear(256, 10))


def signals(m: Any) -> Any:
    layers = [m.nn.Conv1d(2, 48, 15, 2)]
    for dilation in 1, 4, 16:
        layers += m.nn.LeakyReLU(), m.nn.Conv1d(48, 48, 3, padding=dilation, dilation=dilation)
    return classifier(m, 48, *layers)


def volumes(m: Any) -> Any:
    first, second = m.nn.Conv3d(1, 12, 3, padding=1), m.nn.Conv3d(12, 24, 3, padding=1)
    return classifier(m, 24, first, m.nn.ReLU(), m.nn.MaxPool3d(2), second)


def separable_volumes(m: Any) -> Any:
    nn = m.nn
    spatial = nn.Conv3d(30, 30, 5, padding=2, groups=30), nn.GroupNorm(30, 30)
    return classifier(m, 60, nn.Conv3d(1, 30, 1), *spatial, nn.Conv3d(30, 60, 1), nn.GELU())


def generator(m: Any) -> Any:
    nn, layers = m.nn, [m.nn.ConvTranspose2d(100, 120, 4)]
    for inputs, outputs in (120, 60), (60, 30), (30, 3):
        layers += nn.BatchNorm2d(inputs), nn.ReLU(), nn.ConvTranspose2d(inputs, outputs, 4, 2, 1)
    return classifier(m, 3, *layers, nn.Tanh())


def recurrent(kind: str, inputs: int, hidden: int, m: Any, **options: Any) -> Any:
    rnn = getattr(m.nn, kind)(inputs, hidden, batch_first=True, **options)
    head = m.nn.Linear(hidden * (1 + rnn.bidirectional), 10)
    return module(m, lambda lib, x, rnn, head: head(rnn(x)[0].mean(1)), rnn=rnn, head=head)


def cell_loop(m: Any) -> Any:
    def forward(lib: Any, x: Any, cell: Any, head: Any) -> Any:
        state, outputs = None, []
        for step in x.unbind(1):
            state = cell(step, state)
            outputs.append(state[0])
        return head(lib.stack(outputs).mean(0))

    return module(m, forward, cell=m.nn.LSTMCell(40, 200), head=m.nn.Linear(200, 10))


def transformer(width: int, heads: int, dropout: float, m: Any, causal: bool = False) -> Any:
    def forward(lib: Any, tokens: Any, embed: Any, encoder: Any, head: Any) -> Any:
        future = nn.Transformer.generate_square_subsequent_mask
        mask = future(tokens.shape[1], tokens.device) if causal else None
        return head(encoder(embed(tokens), mask, is_causal=causal)).flatten(0, 1)

    nn = m.nn
    layer = nn.TransformerEncoderLayer(width, heads, 4 * width, dropout, "gelu", batch_first=True)
    encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
    embed, head = nn.Embedding(500, width), nn.Linear(width, 500)
    return module(m, forward, embed=embed, encoder=encoder, head=head)


ODD_GPT = language_model("GPT", 2, 100, 5, words=5003, batch=(3, 77))
TOKEN = language_model("GPT", 2, 768, 12, words=8001, batch=(1, 1))

TRAINING = {
    "tiny-mlp": Workload(lambda m: m.MLP((13, 30, 3)), (9, 13), 3),
    "odd-mlp": Workload(lambda m: m.MLP((301, 517, 93, 7)), (37, 301), 7),
    "large-mlp": Workload(lambda m: m.MLP((784, 2560, 1280, 10)), (640, 784), 10),
    "online-mlp": Workload(lambda m: m.MLP((784, 1000, 1000, 10)), (1, 784), 10),
    "tabular": Workload(tabular, (500, 54), 7),
    "odd-cnn": WORKLOADS["oddcnn"],
    "large-images": Workload(lambda m: m.resnet20(), (3, 3, 150, 210), 10),
    "small-images": Workload(lambda m: m.resnet18(num_classes=10), (9, 3, 32, 32), 10),
    "online-resnet": Workload(lambda m: m.resnet18(num_classes=10), (1, 3, 64, 64), 10),
    "few-channels": Workload(few_channels, (8, 1, 128, 128), 10),
    "depthwise": Workload(depthwise, (13, 3, 76, 100), 10),
    "grouped": Workload(grouped, (12, 3, 30, 26), 10),
    "convnext": Workload(convnext, (11, 3, 80, 112), 10),
    "unet": Workload(unet, (5, 3, 72, 88), 10),
    "upscaler": Workload(upscaler, (2, 3, 64, 80), 10),
    "generator": Workload(generator, (30, 100, 1, 1), 10),
    "points": Workload(points, (16, 3, 1000), 10),
    "conv1d": Workload(signals, (15, 2, 2000), 10),
    "conv3d": Workload(volumes, (3, 1, 20, 36, 28), 10),
    "depthwise3d": Workload(separable_volumes, (1, 1, 22, 24, 26), 10),
    "odd-lstm": WORKLOADS["oddlstm"],
    "bilstm": Workload(
        partial(recurrent, "LSTM", 40, 100, num_layers=2, bidirectional=True), (19, 50, 40), 10
    ),
    "gru": Workload(partial(recurrent, "GRU", 70, 300), (23, 40, 70), 10),
    "long-rnn": Workload(partial(recurrent, "RNN", 5, 60), (3, 700, 5), 10),
    "large-lstm": Workload(partial(recurrent, "LSTM", 300, 1100), (24, 12, 300), 10),
    "cell-loop": Workload(cell_loop, (21, 30, 40), 10),
    "transformer": Workload(partial(transformer, 96, 4, 0.1), (13, 50), 500, tokens=True),
    "odd-gpt": ODD_GPT,
    "float64-gpt": converted("float64", ODD_GPT),
    "bfloat16-gpt": converted("bfloat16", ODD_GPT),
    "odd-llama": language_model("Llama", 2, 120, 6, 2, 333, words=1001, batch=(3, 50)),
    "odd-mixer": Workload(
        lambda m: m.architectures["Mixer"](2, 90, 4, 28, 10), (11, 3, 28, 28), 10
    ),
    "long-causal": Workload(partial(transformer, 128, 4, 0, causal=True), (1, 2000), 500, True),
    "half-causal": Workload(
        partial(transformer, 512, 8, 0, causal=True), (8, 1024), 500, tokens=True, half=True
    ),
}

INFERENCE = {
    "one-mlp": Workload(lambda m: m.MLP(), (1, 784), 10),
    "one-resnet": Workload(lambda m: m.resnet20(), (1, 3, 32, 32), 10),
    "one-thumbnail": Workload(lambda m: m.resnet18(num_classes=10), (1, 3, 64, 64), 10),
    "one-depthwise": Workload(depthwise, (1, 3, 160, 224), 10),
    "one-lstm": Workload(lambda m: m.LSTMLanguageModel(65), (1, 50), 65, tokens=True),
    "one-transformer": Workload(partial(transformer, 256, 4, 0.1), (1, 40), 500, tokens=True),
    "one-token": TOKEN,
    "one-float16-token": converted("float16", TOKEN),
}
