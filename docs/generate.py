"""Writes names.md and reference.md from the code. A test checks that they are current."""

import inspect
import sys
import textwrap
from collections import defaultdict
from importlib import import_module
from operator import attrgetter
from pathlib import Path

import nnframe as nf

SPACES = """
linalg special nn nn.functional nn.init nn.utils nn.utils.parametrizations nn.utils.parametrize
nn.utils.rnn autograd autograd.functional optim
optim.lr_scheduler optim.swa_utils
distributed distributions sparse cuda amp training utils.data utils.checkpoint
vision.datasets vision.transforms vision.transforms.functional models onnx testing"""
OURS = """
compile scan custom_op set_tf32 save load Trainer training.Callback training.EarlyStopping
training.BestWeights training.CSVLog training.TensorBoardLog training.accuracy
summary profile detect_anomaly describe track_tensors debug_mode draw cuda.memory_stats
cuda.set_memory_limit cuda.set_memory_caching utils.data.LengthBatchSampler utils.data.read_csv
utils.data.write_csv utils.data.read_idx utils.data.read_text onnx.export onnx.load
distributed.init distributed.DataParallel distributed.spark.predict"""


def _section(title, names):
    return f"## {title}\n\n{textwrap.fill(', '.join(f'`{name}`' for name in sorted(names)), 100)}\n"


def names():
    families = defaultdict(list)
    for name in nf.__all__:
        if inspect.isfunction(value := getattr(nf, name)):
            families[value.__module__].append(name)
    parts = [
        "# Names\n",
        "Made by `docs/generate.py`. First comes `nnframe` itself, whose ops take `out=`.\n",
    ]
    for module, names in sorted(families.items()):
        summary = inspect.getdoc(sys.modules[module]).splitlines()[0]
        parts.append(_section(summary.split(". ")[0].rstrip("."), names))
    parts.append(_section("`Tensor`", (name for name in dir(nf.Tensor) if name[0] != "_")))
    parts += (
        _section(f"`{space}`", import_module(f"nnframe.{space}").__all__)
        for space in SPACES.split()
    )
    return "\n".join(parts)


def _signature(function):
    """Without annotations, and without `self`."""
    signature = inspect.signature(function)
    own = [x.replace(annotation=x.empty) for x in signature.parameters.values() if x.name != "self"]
    return str(signature.replace(parameters=own, return_annotation=signature.empty))


def _entry(name):
    value = attrgetter(name)(nf)
    parts = [f"## `{name}`", f"`{name}{_signature(value)}`", inspect.getdoc(value)]
    for key, method in vars(value).items() if inspect.isclass(value) else ():
        if key[0] != "_" and inspect.isfunction(method) and method.__doc__:
            parts.append(f"- `.{key}{_signature(method)}`: {' '.join(method.__doc__.split())}")
    return "\n\n".join(parts) + "\n"


def reference():
    import_module("nnframe.distributed.spark")
    head = (
        "# Reference\n\nWhat nnframe adds to PyTorch's interface, made from the docstrings by "
        "`docs/generate.py`. [All other names](names.md) mean what they do in PyTorch.\n"
    )
    return "\n".join([head, *map(_entry, OURS.split())])


PAGES = {Path(__file__).parent / f"guide/{make.__name__}.md": make for make in (names, reference)}

if __name__ == "__main__":
    for page, make in PAGES.items():
        page.write_text(make(), encoding="utf-8")
