"""A recurrent layer's weights as other libraries lay them out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnframe.core.modes import using
from nnframe.core.storage import Array
from nnframe.errors import ArgumentError, ShapeError
from nnframe.nn.modules.module import Module
from nnframe.nn.modules.rnn.operands import architecture_of, checked_weights
from nnframe.ops.io.interop import as_tensor
from nnframe.ops.nn.rnn_cells import CELLS

Weights = dict[str, Array]  # by our names

# Which of our gates stands at each place. Each order is its own inverse.
_GATE_ORDERS = {("systemml", "LSTM"): (0, 1, 3, 2), ("keras", "GRU"): (1, 0, 2)}


def _check(rnn: Module, layout: str) -> None:
    name = type(rnn).__name__
    if layout not in ("cudnn", "systemml", "keras"):
        raise ArgumentError(
            f'{name}: the layout is "cudnn", "systemml" or "keras", not {layout!r}.'
        )
    projects = rnn.proj_size > 0
    if (projects and layout != "cudnn") or (layout == "systemml" and rnn.mode != "LSTM"):
        lacking = "projection" if projects else name
        raise ArgumentError(f'{name}: the layout "{layout}" has no {lacking}. Use "cudnn".')


def _cudnn_order(weights: Weights) -> list[str]:
    """List all layers' matrices, and then all their biases."""
    return sorted(weights, key=lambda name: name.startswith("bias"))


def _reordered(rnn: Module, layout: str, array: Array) -> Array:
    """Put the gates along the last axis in the other library's order, or back in ours."""
    gates = np.split(array, CELLS[rnn.mode].gates, axis=-1)
    order = _GATE_ORDERS.get((layout, rnn.mode), range(len(gates)))
    return np.ascontiguousarray(np.concatenate([gates[i] for i in order], axis=-1))


def _ours(rnn: Module) -> Weights:
    form = architecture_of(rnn)
    with using(grad=False):
        weights = (weight for own in checked_weights(rnn, form, rnn.weight_ih_l0) for weight in own)
    names = (name for shapes in form.shapes for name in shapes)
    return {name: weight.detach().cpu().numpy() for name, weight in zip(names, weights)}


def export(rnn: Module, layout: str) -> list[Array]:
    _check(rnn, layout)
    ours = _ours(rnn)
    if layout == "cudnn":
        return [np.concatenate([ours[name].ravel() for name in _cudnn_order(ours)])]
    arrays = []
    for names in architecture_of(rnn).shapes:
        w_ih, w_hh, b_ih, b_hh = (_reordered(rnn, layout, ours[name].T) for name in names)
        if layout == "systemml":
            arrays += [np.concatenate([w_ih, w_hh]), (b_ih + b_hh)[None]]
        else:
            arrays += [w_ih, w_hh, np.stack([b_ih, b_hh]) if CELLS[rnn.mode].apart else b_ih + b_hh]
    return arrays


def _from_arrays(rnn: Module, layout: str, arrays: list[Array]) -> Weights:
    ours = _ours(rnn)
    if layout == "cudnn":
        names = _cudnn_order(ours)
        pieces = np.split(arrays[0], np.cumsum([ours[name].size for name in names]))
        return {name: piece.reshape(ours[name].shape) for name, piece in zip(names, pieces)}
    weights: Weights = {}
    theirs = (_reordered(rnn, layout, array) for array in arrays)
    for shapes in architecture_of(rnn).shapes:
        if layout == "systemml":
            w_ih, w_hh = np.split(next(theirs), [-rnn.hidden_size])
        else:
            w_ih, w_hh = next(theirs), next(theirs)
        biases = np.atleast_2d(next(theirs))
        weights |= zip(shapes, (w_ih.T, w_hh.T, *biases, np.zeros_like(biases[0])))
    return weights


def load(rnn: Module, layout: str, given: Sequence[Any]) -> None:
    name, wanted = type(rnn).__name__, [array.shape for array in export(rnn, layout)]
    listed = given if isinstance(given, list | tuple) else [given]
    arrays = [as_tensor(array).detach().cpu().numpy() for array in listed]
    if (found := [array.shape for array in arrays]) != wanted:
        raise ShapeError(
            f'{name}: in the layout "{layout}" this layer has arrays of the shapes {wanted}, '
            f"but got {found}."
        )
    weights, has = _from_arrays(rnn, layout, arrays), architecture_of(rnn).has
    if any(array.any() for key, array in weights.items() if not has(key)):
        raise ArgumentError(f"{name}: the arrays have biases, but this layer has bias=False.")
    values = {key: as_tensor(array).clone() for key, array in weights.items() if has(key)}
    with using(grad=False):
        for key, value in values.items():
            getattr(rnn, key).copy_(value)
