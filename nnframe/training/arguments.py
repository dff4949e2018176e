"""Mistakes in setting up a Trainer, found before any work is done."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterable, Mapping
from typing import Any

from nnframe.core import dtypes
from nnframe.errors import ArgumentError, DTypeError
from nnframe.nn.modules.module import Module
from nnframe.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from nnframe.optim.optimizer import Optimizer
from nnframe.training.batches import check_loader


def _is_count(value: Any) -> bool:
    return hasattr(value, "__index__") and value >= 1


def _is_function(value: Any) -> bool:
    return callable(value) and not isinstance(value, type)


def _is_state(value: Any) -> bool:
    return isinstance(value, Mapping) and all(hasattr(x, "load_state_dict") for x in value.values())


_RULES: dict[str, tuple[Any, str]] = {
    "loss": (_is_function, "a function, or an instance such as nn.MSELoss()"),
    "step": (_is_function, "a function of (model, batch)"),
    "optimizer": (lambda x: isinstance(x, Optimizer), "one of nnframe.optim"),
    "scheduler": (lambda x: isinstance(x, LRScheduler), "one of nnframe.optim.lr_scheduler"),
    "accumulate": (_is_count, "a whole number of at least 1"),
    "checkpoint_every": (_is_count, "a whole number of at least 1"),
    "clip": (lambda x: isinstance(x, int | float) and x > 0, "a number above 0"),
    "precision": (lambda x: x in (*dtypes.HALVES, dtypes.float32), "nnframe.bfloat16 or float16"),
    "checkpoint": (lambda x: isinstance(x, str | os.PathLike), "a folder"),
    "callbacks": (lambda x: isinstance(x, Iterable), "a list"),
    "state": (_is_state, "a dict of objects with state_dict and load_state_dict"),
}


def check(model: Any, **given: Any) -> None:
    if not isinstance(model, Module):
        raise DTypeError(f"Trainer: the model must be an nnframe Module, not {model!r:.60}.")
    for name, (holds, rule) in _RULES.items():
        if given[name] is not None and not holds(given[name]):
            raise ArgumentError(f"Trainer: {name} must be {rule}, not {given[name]!r:.60}.")
    optimizer, scheduler = given["optimizer"], given["scheduler"]
    closure = optimizer and inspect.signature(optimizer.step).parameters.get("closure")
    own_updates = given["step"] and not optimizer
    is_plateau = isinstance(scheduler, ReduceLROnPlateau)
    conflicts = {
        "a step takes the place of the loss and the metrics, so pass one or the other": (
            given["step"] and (given["loss"] or given["metrics"])
        ),
        "checkpoint_every needs a checkpoint folder": (
            given["checkpoint_every"] and given["checkpoint"] is None
        ),
        "a step that updates the weights has to accumulate, clip and scale by itself": own_updates
        and (given["accumulate"] != 1 or given["clip"] or given["precision"] is dtypes.float16),
        "the optimizer holds none of the model's parameters. Was it made for another model": (
            optimizer and set(model.parameters()).isdisjoint(optimizer._parameters())
        ),
        "the scheduler was made for another optimizer": (
            scheduler and optimizer and scheduler.optimizer is not optimizer
        ),
        'schedule must be "epoch" or "step"': (
            not is_plateau and given["schedule"] not in (None, "epoch", "step")
        ),
        'name the measure that ReduceLROnPlateau follows, as in schedule="val_accuracy"': (
            is_plateau
            and given["schedule"]
            in (("step",) if scheduler.mode == "min" else (None, "epoch", "step"))
        ),
        "this optimizer needs a closure. Call it in a step of your own, and pass it in `state`": (
            closure and closure.default is closure.empty
        ),
    }
    for message, is_so in conflicts.items():
        if is_so:
            raise ArgumentError(f"Trainer: {message}.")


def check_fit(can_fit: bool, loader: Any, epochs: Any, validation: Any) -> None:
    if not can_fit:
        raise ArgumentError("fit: the Trainer needs a loss and an optimizer, or a step.")
    check_loader(loader)
    if not hasattr(epochs, "__index__") or epochs < 0:
        raise ArgumentError(f"fit: epochs must be a whole number from 0, not {epochs!r:.60}.")
    if validation is not None:
        check_loader(validation)
