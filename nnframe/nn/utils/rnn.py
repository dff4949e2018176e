"""Batches of sequences that differ in length: padded, or packed step by step."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnframe._utils.lazy_import import explain_missing
from nnframe.core import dtypes
from nnframe.core.device import CPU
from nnframe.core.dispatch import not_a_tensor
from nnframe.core.modes import is_tracing
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DTypeError, ShapeError, TraceError
from nnframe.ops.creation import iota
from nnframe.ops.indexing.gather_scatter import IndexOptions, put, take
from nnframe.ops.io.interop import as_tensor

__all__ = [
    "PackedSequence", "pack_padded_sequence", "pack_sequence", "pad_packed_sequence",
    "pad_sequence", "unpack_sequence", "unpad_sequence",
]  # fmt: skip
__getattr__ = explain_missing(__name__, __all__)


class PackedSequence(NamedTuple):
    """`data` holds the first elements of all sequences, longest first, then the second ones..."""

    data: Tensor
    batch_sizes: Tensor  # how many sequences reach each step; always on the CPU
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None

    def to(self, *args: Any, **kwargs: Any) -> PackedSequence:
        data = self.data.to(*args, **kwargs)
        orders = (None if order is None else order.to(data.device) for order in self[2:])
        return PackedSequence(data, self.batch_sizes, *orders)

    def cuda(self, device: Any = None) -> PackedSequence:
        return self.to(self.data.cuda(device))

    def cpu(self) -> PackedSequence:
        return self.to("cpu")

    def double(self) -> PackedSequence:
        return self.to(dtypes.float64)

    def float(self) -> PackedSequence:
        return self.to(dtypes.float32)

    def half(self) -> PackedSequence:
        return self.to(dtypes.float16)

    @property
    def is_cuda(self) -> bool:
        return self.data.is_cuda


def _one_each(op: str, lengths: Any, batch: int) -> Tensor:
    values = as_tensor(lengths)
    if values.numel() and values.dtype.kind is not dtypes.Kind.INT:
        raise DTypeError(f"{op}: lengths must be integers, not {values.dtype.name}. Call .long().")
    if values.ndim > 1 or values.numel() != batch:
        raise ShapeError(
            f"{op}: {batch} sequences need {batch} lengths, but lengths has the shape "
            f"{tuple(values.shape)}. Check batch_first."
        )
    return values.long().reshape(batch)


def _in_range(op: str, lengths: Tensor, least: int, steps: int) -> Array:
    values: Array = lengths.cpu().numpy()
    if (bad := np.flatnonzero((values < least) | (values > steps))).size:
        raise ArgumentError(
            f"{op}: sequence {bad[0]} has the length {values[bad[0]]}, but with {steps} steps in "
            f"the input a length must be from {least} to {steps}."
        )
    return values


def checked_lengths(op: str, lengths: Any, x: Tensor) -> Tensor:
    """For an input (T, N, ...), on its device. Values that cannot be read now are checked there."""
    values = _one_each(op, lengths, x.shape[1])
    is_at_hand = values._storage.resident_address and values._storage.segment is None
    if values.device is CPU and not is_tracing() and is_at_hand:
        _in_range(op, values, 0, len(x))
        return values.to(x.device)
    return take(
        iota(len(x) + 1, x.device),
        0,
        values.to(x.device),
        IndexOptions(f"{op}'s lengths, for {len(x)} steps"),
    )


def _refuse_tracing() -> None:
    if is_tracing():
        raise TraceError(
            "a PackedSequence's shape depends on its lengths, so it cannot be traced. Pass the "
            "padded batch to the layer, as in rnn(x, lengths=lengths)."
        )


def _places(batch_sizes: Array, order: Array) -> Array:
    """Return where each row of the packed data lies in the padded (T * N, ...)."""
    steps, ranks = np.nonzero(np.arange(len(order)) < batch_sizes[:, None])
    places: Array = steps * len(order) + order[ranks]
    return places


def pack_padded_sequence(
    input: Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    op = "pack_padded_sequence"
    _refuse_tracing()
    if not isinstance(input, Tensor):
        raise not_a_tensor(op, input)
    if input.ndim < 2 or 0 in input.shape[:2]:
        raise ShapeError(f"{op}: expected some steps and sequences, but got {tuple(input.shape)}.")
    x = input.transpose(0, 1) if batch_first else input
    values = _in_range(op, _one_each(op, as_tensor(lengths).long(), x.shape[1]), 1, len(x))
    if enforce_sorted and (np.diff(values) > 0).any():
        raise ArgumentError(
            f"{op}: the lengths are not in decreasing order. Pass enforce_sorted=False."
        )
    order = np.argsort(-values, kind="stable")
    batch_sizes = len(values) - np.cumsum(np.bincount(values))[:-1]
    data = x.flatten(0, 1)[as_tensor(_places(batch_sizes, order), device=x.device)]
    orders = () if enforce_sorted else (order, np.argsort(order))
    return PackedSequence(
        data, as_tensor(batch_sizes), *(as_tensor(each, device=x.device) for each in orders)
    )


def padded(
    sequence: PackedSequence, value: float = 0, steps: int | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the batch (T, N, ...) in its first order, its lengths, and each packed row's index."""
    _refuse_tracing()
    data, sizes = sequence.data, sequence.batch_sizes.cpu().numpy()
    if not sizes.size or sizes.sum() != len(data) or (np.diff(sizes, append=1) > 0).any():
        raise ShapeError(
            f"a PackedSequence's batch_sizes must be positive, never grow, and add up to the "
            f"{len(data)} rows of its data, but are {sizes}."
        )
    batch, steps, ranking = int(sizes[0]), steps or len(sizes), sequence.sorted_indices
    places = _places(sizes, np.arange(batch) if ranking is None else ranking.cpu().numpy())
    index = as_tensor(places, device=data.device)
    rows = put(
        data.new_full((steps * batch, *data.shape[1:]), value), 0, index, data, IndexOptions("pad")
    )
    return rows.unflatten(0, (steps, batch)), as_tensor(np.bincount(places % batch)), index


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    if not isinstance(sequence, PackedSequence):
        raise DTypeError(
            f"pad_packed_sequence: expected a PackedSequence, not {type(sequence).__name__}."
        )
    if total_length is not None and total_length < len(sequence.batch_sizes):
        raise ArgumentError(
            f"pad_packed_sequence: total_length is {total_length}, but the longest sequence has "
            f"{len(sequence.batch_sizes)} steps."
        )
    x, lengths, _ = padded(sequence, padding_value, total_length)
    return x.transpose(0, 1) if batch_first else x, lengths


def pad_sequence(
    sequences: Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    rows = list(sequences)
    if not all(isinstance(row, Tensor) for row in rows):
        raise not_a_tensor("pad_sequence", *rows)
    if padding_side not in ("left", "right"):
        raise ArgumentError(
            f'pad_sequence: padding_side is "left" or "right", not {padding_side!r}.'
        )
    if len(shapes := {tuple(row.shape[1:]) for row in rows}) != 1:
        raise ShapeError(
            "pad_sequence: expected at least one sequence, all with elements of one shape, "
            f"but their shapes are {sorted(shapes)}."
        )
    steps = max(map(len, rows))
    leading = (len(rows), steps) if batch_first else (steps, len(rows))
    result = rows[0].new_full((*leading, *shapes.pop()), padding_value)
    for i, row in enumerate(rows):
        span = slice(len(row)) if padding_side == "right" else slice(steps - len(row), steps)
        result[(i, span) if batch_first else (span, i)] = row
    return result


def unpad_sequence(
    padded_sequences: Tensor, lengths: Any, batch_first: bool = False
) -> list[Tensor]:
    x, op = padded_sequences if batch_first else padded_sequences.transpose(0, 1), "unpad_sequence"
    values = _in_range(op, _one_each(op, lengths, len(x)), 0, x.shape[1])
    return [row[:length] for row, length in zip(x.unbind(), values.tolist())]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    x = pad_sequence(sequences)
    return pack_padded_sequence(x, list(map(len, sequences)), enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
