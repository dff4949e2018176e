"""Migrations for objects that earlier releases pickled.

A pickle names each class by the Python module that defined it. For those that have since moved, an
import hook answers with a stand-in that finds the name in its present home.
"""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_LAYERS = """attention containers conv linear loss module norm padding resizing rnn rnn_cells
stateless transformer transformer_layers wrapper"""

MOVED = {f"nnframe.nn.{name}": "nnframe.nn" for name in _LAYERS.split()} | {
    "nnframe.nn.hooks": "nnframe.nn.modules.migration",
}


class _MovedModules:
    """The finder and loader of the stand-ins. It is asked last, so a real module comes first."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        return ModuleSpec(name, self) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        home = import_module(MOVED[module.__name__])
        vars(module)["__getattr__"] = lambda name: getattr(home, name)


def install() -> None:
    sys.meta_path.append(_MovedModules())
