"""Writes names.md, the list of what nnframe exports. A test checks that it is current."""

import inspect
import sys
import textwrap
from collections import defaultdict
from importlib import import_module
from pathlib import Path

import nnframe as nf

PAGE = Path(__file__).with_name("names.md")
SPACES = """
linalg special nn nn.functional nn.init nn.utils nn.utils.parametrizations nn.utils.parametrize
nn.utils.rnn autograd autograd.functional optim
optim.lr_scheduler optim.swa_utils
distributed distributions sparse cuda amp training utils.data
vision.datasets vision.transforms vision.transforms.functional"""


def _section(title, names):
    return f"## {title}\n\n{textwrap.fill(', '.join(f'`{name}`' for name in sorted(names)), 100)}\n"


def text():
    families = defaultdict(list)
    for name in nf.__all__:
        if inspect.isfunction(value := getattr(nf, name)):
            families[value.__module__].append(name)
    parts = [
        "# Names\n",
        "Made by `docs/names.py`. First comes `nnframe` itself, whose ops take `out=`.\n",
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


if __name__ == "__main__":
    PAGE.write_text(text(), encoding="utf-8")
