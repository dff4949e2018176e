"""Models with public weights, from Hugging Face or from a folder laid out as there."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import nnframe as nf
from nnframe import Tensor, nn
from nnframe._utils.atomic_files import PathLike
from nnframe._utils.lazy_import import extra
from nnframe.errors import ArgumentError, Error
from nnframe.models.gpt2 import GPT2, Attention
from nnframe.models.resnet import resnet18, resnet34, resnet50
from nnframe.ops.checks import check_counts
from nnframe.serialization.shards import shard_names

Config = dict[str, Any]
Weights = dict[str, Tensor]

_WEIGHTS = [
    name + index
    for name in ("model.safetensors", "pytorch_model.bin")
    for index in ("", ".index.json")
]
_GPT2_FIXED = {
    "activation_function": "gelu_new",
    "add_cross_attention": False,
    "scale_attn_by_inverse_layer_idx": False,
    "scale_attn_weights": True,
    "tie_word_embeddings": True,
}


def _expect(config: Config, key: str, value: object, reason: str) -> None:
    if config.get(key, value) != value:
        raise ArgumentError(f"{key} is {config[key]!r}, but {reason} {value!r}.")


def _fraction(config: Config, key: str, usual: float) -> float:
    if not isinstance(value := config.get(key, usual), int | float) or not 0 <= value < 1:
        raise ArgumentError(f"{key} must be from 0 to 1, not {value!r}.")
    return value


def _rows(weights: Weights, key: str) -> int:
    if key not in weights or weights[key].ndim != 2:
        raise ArgumentError(f"the weights have no matrix {key}.")
    return len(weights[key])


def _resnet(build: Callable[[int], nn.Module], config: Config, weights: Weights) -> nn.Module:
    _expect(config, "global_pool", "avg", "nnframe only has")
    _expect(config, "model_args", {}, "nnframe only has")
    _expect(config, "num_classes", classes := _rows(weights, "fc.weight"), "the weights have")
    model = build(classes)
    model.load_state_dict(weights)
    return model


def _gpt2(config: Config, weights: Weights) -> nn.Module:
    """Checkpoints come with and without the prefix and the tied head. Old ones hold masks too."""
    own = {
        key.removeprefix("transformer."): x
        for key, x in weights.items()
        if not key.endswith((".attn.bias", ".attn.masked_bias", "lm_head.weight"))
    }
    sizes = {
        "vocab_size": _rows(own, "wte.weight"),
        "n_positions": _rows(own, "wpe.weight"),
        "n_embd": own["wte.weight"].shape[1],
        "n_layer": sum(key.endswith(".ln_1.weight") for key in own),
    }
    for key, size in sizes.items():
        _expect(config, key, size, "the weights have")
    for key, value in _GPT2_FIXED.items():
        _expect(config, key, value, "nnframe only has")
    residual, embedding, attention = (
        _fraction(config, f"{place}_pdrop", 0.1) for place in ("resid", "embd", "attn")
    )
    eps = _fraction(config, "layer_norm_epsilon", 1e-5)
    model = GPT2(**sizes, n_head=config.get("n_head", 12), dropout=residual, layer_norm_epsilon=eps)
    model.transformer.drop.p = embedding
    for module in model.modules():
        if isinstance(module, Attention):
            module.dropout = attention
    model.transformer.load_state_dict(own)
    return model


# Each with the name of its head.
_ARCHITECTURES: dict[str, tuple[Callable[[Config, Weights], nn.Module], str]] = {
    "gpt2": (_gpt2, "lm_head"),
    "resnet18": (partial(_resnet, resnet18), "fc"),
    "resnet34": (partial(_resnet, resnet34), "fc"),
    "resnet50": (partial(_resnet, resnet50), "fc"),
}


def _file(source: PathLike, name: str, revision: str | None) -> Path:
    if os.path.isdir(source):
        if not (path := Path(source, name)).is_file():
            raise FileNotFoundError(f"from_pretrained: the folder {source} has no {name}.")
        return path
    if not isinstance(source, str) or os.path.exists(source) or source.startswith((".", "/", "~")):
        raise FileNotFoundError(
            f"from_pretrained: {source} is no folder. Pass one that holds config.json and "
            "model.safetensors, or a name on Hugging Face."
        )
    hub = extra("huggingface_hub", "hub")
    try:
        return Path(hub.hf_hub_download(source, name, revision=revision))
    except (OSError, ValueError, hub.errors.EntryNotFoundError) as error:
        raise FileNotFoundError(
            f"from_pretrained: {source} is no folder, and Hugging Face gave no {name} for that "
            f"name: {error}"
        ) from error


def _read_config(path: Path) -> Config:
    try:
        config = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"from_pretrained: {path} is not valid JSON: {error}.") from None
    if not isinstance(config, dict):
        raise ArgumentError(f"from_pretrained: {path} must hold a JSON object.")
    return config


def _read_weights(source: PathLike, revision: str | None) -> Weights:
    """Read the first of the usual files that is there. An index needs its shards beside it."""
    missing = []
    for name in _WEIGHTS:
        try:
            path = _file(source, name, revision)
        except FileNotFoundError as error:
            missing.append(error)
            continue
        if path.suffix == ".json" and not os.path.isdir(source):
            for shard in shard_names(_read_config(path)):
                _file(source, shard, revision)
        weights = nf.load(path, map_location="cpu")
        if not isinstance(weights, dict) or not all(
            isinstance(x, Tensor) for x in weights.values()
        ):
            raise ArgumentError(f"from_pretrained: {path} must hold a flat dict of tensors.")
        return weights
    raise missing[0]


def from_pretrained(
    name_or_folder: PathLike, *, num_classes: int | None = None, revision: str | None = None
) -> nn.Module:
    """Load a pretrained model in eval mode. With `num_classes`, its head is a new linear layer."""
    if num_classes is not None:
        check_counts("from_pretrained", num_classes=num_classes)
    config = _read_config(_file(name_or_folder, "config.json", revision))
    architecture = str(config.get("architecture", config.get("model_type")))
    if architecture not in _ARCHITECTURES:
        raise ArgumentError(
            f"from_pretrained: the config.json of {name_or_folder} gives {architecture} as its "
            f'"architecture" or "model_type". nnframe has {", ".join(_ARCHITECTURES)}; '
            "nnframe.onnx.load runs other models."
        )
    build, head = _ARCHITECTURES[architecture]
    weights = _read_weights(name_or_folder, revision)
    try:
        model = build(config, weights)
    except Error as error:
        raise ArgumentError(
            f"from_pretrained: {name_or_folder} does not hold a {architecture}: {error}"
        ) from None
    if num_classes is not None:
        setattr(model, head, nn.Linear(getattr(model, head).in_features, num_classes))
    return model.eval()
