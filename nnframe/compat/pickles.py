"""Migrations for objects that earlier releases pickled.

A pickle names each class by the Python module that defined it. For those that have since moved, an
import hook answers with a stand-in that finds the name in its present home.
"""

from __future__ import annotations

import sys
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Former modules, by the module in which their names can be found.
_FORMER = {
    "nnframe.nn": """nn.containers nn.conv nn.linear nn.loss nn.module nn.norm
        nn.padding nn.resizing nn.rnn nn.rnn_cells nn.stateless nn.transformer
        nn.transformer_layers nn.wrapper""",
    "nnframe.nn.functional": """ops.join ops.norm ops.softmax ops.unary nn.functional.activations
        nn.functional.bags nn.functional.classification nn.functional.ctc nn.functional.distances
        nn.functional.dropping nn.functional.grids nn.functional.likelihoods nn.functional.lookup
        nn.functional.losses nn.functional.margins nn.functional.multihead nn.functional.patches
        nn.functional.resampling nn.functional.unpooling""",
    "nnframe.nn.modules.migration": "nn.hooks",
    "nnframe.ops.io.pickling": "ops.pickling",
    "nnframe.ops.linalg.matrix_functions": "ops.matrices",
    "nnframe.ops.linalg.solvers": "ops.solvers",
    "nnframe.ops.nn.rnn_cells": "ops.cells",
    "nnframe.ops.reduce.reduction": "ops.reduction",
    "nnframe.ops.reduce.statistics": "ops.statistics",
    "nnframe.compat.legacy": "ops.legacy",
    "nnframe.autograd": "autograd.variable",
    "nnframe.compiler.capture.compiled": "compiler.compiled",
    "nnframe.distributed.sync_batch_norm": "distributed.norm",
    "nnframe.distributed": "distributed.place distributed.world",
    "nnframe.training": "training.logs training.metrics",
    "nnframe.utils.data.csv.reader": "utils.data.csv_reader",
    "nnframe.utils.data.csv.writer": "utils.data.csv_writer",
    "nnframe.utils.data.csv.columns": "utils.data.columns",
}
MOVED = {f"nnframe.{old}": home for home, names in _FORMER.items() for old in names.split()}


def _find(home: str, name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(import_module(home), name)


class _MovedModules:
    """The finder and loader of the stand-ins. It is asked last, so a real module comes first."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        return ModuleSpec(name, self) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_find, MOVED[module.__name__])


def install() -> None:
    sys.meta_path.append(_MovedModules())
    linalg = import_module("nnframe.ops.linalg")  # which was a module, with `linear` in it
    vars(linalg)["linear"] = import_module("nnframe.ops.linalg.matmul").linear
