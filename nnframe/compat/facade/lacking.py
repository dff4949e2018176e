"""Names that libraries import or test with `isinstance`, and that raise when they are used."""

from __future__ import annotations

from typing import Any, NoReturn

FEATURES = {
    "ahead_of_time": "torch.export and the internals of PyTorch's compiler",
    "cuda_graphs": "CUDA graphs that the program captures. It makes its own of training steps",
    "datapipes": "DataPipes. Use an IterableDataset",
    "detection": "torchvision's detection and segmentation ops",
    "dispatch": "PyTorch's dispatcher, and modes on it",
    "elastic": "torchrun. Start the ranks with mpiexec -n N nnframe run SCRIPT",
    "extensions": "libtorch, on which compiled extensions are built",
    "flex": "FlexAttention. Use scaled_dot_product_attention",
    "fx": "fx tracing",
    "groups": "process groups other than the default one, and their stores",
    "narrow": "floats of 8 bits or fewer, and integers of less than a byte",
    "other_devices": "devices other than the CPU and NVIDIA GPUs",
    "quantization": "quantised tensors",
    "sharding": "sharded models: DTensor, FSDP, and their checkpoints",
    "symbolic": "symbolic shapes",
    "this": "it",
    "torchscript": "TorchScript",
    "vision": "it. Install torchvision, with pip install --no-deps torchvision",
}


class ImportOnly(type):
    """The type of such names. They are classes, so they serve in annotations and as bases."""

    reason: str

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(cls.reason)

    def __getattr__(cls, name: str) -> NoReturn:
        raise AttributeError(f"{cls.reason} So it has no attribute {name!r}.")

    def __getitem__(cls, parameters: object) -> ImportOnly:
        return cls

    def __repr__(cls) -> str:
        return f"<{cls.__module__}.{cls.__name__}, which nnframe lacks>"


def import_only(module: str, name: str, feature: str) -> ImportOnly:
    reason = f"{module}.{name} cannot be used: nnframe lacks {FEATURES[feature]}."
    return ImportOnly(name, (), {"__module__": module, "reason": reason})
