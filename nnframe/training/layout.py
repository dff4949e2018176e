"""Finding the dim that counts the items in a batch and in the model's outputs.

Shapes cannot tell (time, batch) from (batch, time), but the model can. It treats each item by
itself, so repeating an item in the input repeats it in the output, and changes nothing else.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice, product
from typing import Any, NamedTuple

from nnframe._utils.pytree import children, tree_flatten, tree_leaves, tree_unflatten
from nnframe.amp.casting import autocast
from nnframe.core.device import CPU
from nnframe.core.dtypes import DType
from nnframe.core.modes import using
from nnframe.core.tensor import Tensor
from nnframe.distributed import DataParallel, world_size
from nnframe.errors import ArgumentError
from nnframe.nn.modes import in_mode
from nnframe.nn.modules.module import Module
from nnframe.ops.io.interop import tensor
from nnframe.training import batches
from nnframe.training.bookmark import bookmark
from nnframe.training.joining import Dims, chained, chained_parts, columns_of, fit_together, on_host
from nnframe.training.steps import device_of
from nnframe.utils.data import DataLoader, default_collate

MAX_READINGS = 8  # that are tried for each dim of the first input
HOW_TO_TELL = "Set model.batch_first to True if dim 0 has the items, or to False if dim 1 has."


class Reading(NamedTuple):
    """One way to read a batch: the items' dim in each tensor, or None for an output without."""

    inputs: Dims
    targets: Dims
    outputs: list[int | None]


class Lists(NamedTuple):
    """How a pass's batches may hold their items in lists, with an entry for each."""

    is_whole: bool  # whether the batch is such a list, or else its parts are
    is_certain: bool  # or else the entries may be inputs, such as views, that each have all items

    def length(self, batch: Any) -> int:
        return len(batch) if self.is_whole else batches.list_length(batch)

    def joined(self, group: Sequence[Any]) -> Any:
        return (chained if self.is_whole else chained_parts)(group, [*map(self.length, group)])


def _dims_of_size(x: Tensor, size: int) -> list[int]:
    return [dim for dim, n in enumerate(x.shape[:2]) if n == size]


class Layout:
    """The layout of one pass's batches. The model is asked only where shapes leave it open."""

    def __init__(self, model: Module, loader: Any = None, precision: DType | None = None) -> None:
        self.model = model.module if isinstance(model, DataParallel) else model
        self.loader, self.precision = loader, precision
        self.is_collated = (
            isinstance(loader, DataLoader)
            and bool(loader._batches)
            and loader.collate_fn is default_collate
        )
        self._sample: Any = None
        self._has_target = True
        self._lists: list[Lists | None] = []  # what the first batch has shown

    def see(self, batch: Any, has_target: bool = True) -> None:
        """Keep the pass's first batch, to ask the model about it."""
        if self._sample is None:
            self._sample, self._has_target = batch, has_target

    @cached_property
    def _has_time_major_layer(self) -> bool:
        return any(getattr(x, "batch_first", None) is False for x in self.model.modules())

    @property
    def _declared_dim(self) -> int | None:
        is_first = getattr(self.model, "batch_first", None)
        return int(not is_first) if isinstance(is_first, bool) else None

    @property
    def _input_dim(self) -> int | None:
        """The items' dim in the first input, if the loader or `batch_first` tells it."""
        if self.is_collated:
            return 0
        if self._declared_dim is not None:
            return self._declared_dim
        if not isinstance(self.loader, DataLoader) or world_size() > 1:
            return None
        first = next((x for x in tree_leaves(self._sample, Tensor) if x.ndim), None)
        dims = [] if first is None else _dims_of_size(first, self.loader.batch_size or -1)
        return dims[0] if len(dims) == 1 else None

    @property
    def _output_dim(self) -> int | None:
        """Outputs lie as the input does, unless a time-major layer may have turned them."""
        may_turn = self._has_time_major_layer and self._input_dim != self._declared_dim
        return None if may_turn else self._input_dim

    def _could_count_items(self, x: Tensor) -> bool:
        """Return whether dim 1 has a size that the number of items in the first batch may have."""
        shape = next((x.shape for x in tree_leaves(self._sample, Tensor) if x.ndim), ())
        return x.ndim > 1 and x.shape[1] in shape[: 1 if self.is_collated else 2]

    def lists(self, batch: Any) -> Lists | None:
        """Return how the batches may list their items. The pass's first batch decides."""
        if not self._lists:
            self._lists.append(None if self.is_collated else self._lists_in(batch))
        return self._lists[0]

    @property
    def has_lists(self) -> bool:
        """Whether the items are known to lie in lists."""
        return any(lists and lists.is_certain for lists in self._lists)

    def listed(self, batch: Any) -> int:
        """Return the number of items if they are known to lie in lists, or else 0."""
        return lists.length(batch) if (lists := self.lists(batch)) and lists.is_certain else 0

    def _lists_in(self, batch: Any) -> Lists | None:
        size = isinstance(self.loader, DataLoader) and self.loader.batch_size
        told = {size, size // world_size(), -(-size // world_size())} if size else set()
        shapes = [x.shape[:2] for x in tree_leaves(batch, Tensor) if x.ndim]
        shared = {n for n in told.union(*shapes) if all(n in shape for shape in shapes)}
        is_ragged = self._declared_dim != 1 and len({shape[0] for shape in shapes}) > 1
        length = batches.list_length(batch)
        if length in told and (is_ragged or not shared & told):
            return Lists(False, is_certain=True)
        if shared & told:
            return None
        if batches.may_list_items(batch) and len(batch) in told:
            return Lists(True, is_certain=is_ragged or len(batch) > 2)  # or it may be a pair
        others = [x for x in (children(batch) or {}).values() if isinstance(x, Tensor) and x.ndim]
        if not length or any(len(x) != length for x in others):
            may_be_whole = is_ragged and type(batch) is list and batches.may_list_items(batch)
            return Lists(True, is_certain=False) if may_be_whole and not told else None
        if is_ragged or not shared:
            return Lists(False, is_certain=True)
        return Lists(False, is_certain=False) if self._declared_dim is None else None

    def of_batches(self, group: Sequence[Any]) -> list[Dims]:
        """Return each way in which the items may lie in these batches."""
        is_open = not self.is_collated and batches.has_two_leading_dims(group[0])
        if is_open and (found := self._reading):
            inputs, targets = (tree_leaves(x, Tensor) for x in self._parts)
            dims = dict(zip(map(id, inputs + targets), found.inputs + found.targets))
            return [[dims[id(x)] for x in tree_leaves(self._sample, Tensor)]]
        return self._possible(group, is_open, self._input_dim)

    def of_results(self, pairs: Sequence[Any]) -> list[Dims]:
        """Return each way in which the items may lie in these pairs of output and target."""
        is_open = any(self._could_count_items(x) for x in tree_leaves(pairs, Tensor))
        if is_open and (found := self._reading):
            return [[dim or 0 for dim in found.outputs] + found.targets]
        return self._possible(pairs, is_open, self._output_dim)

    def _possible(self, group: Sequence[Any], is_open: bool, told: int | None) -> list[Dims]:
        """Return the layouts that the shapes allow, or just the one that has been told."""
        columns = columns_of(group)
        first, second = [0] * len(columns), [int(column[0].ndim > 1) for column in columns]
        is_ragged = not self.is_collated and not all(fit_together(x, 0) for x in columns)
        if not (is_open or (is_ragged and all(second))):
            return [first]
        return [first, second] if told is None else [second if told else first]

    def of_output(self, index: int, column: Sequence[Tensor], counts: list[int]) -> int:
        """Return the items' dim in one output of `predict`. `counts` has the inputs' lengths."""
        fitting = [dim for dim in (0, 1) if fit_together(column, dim)]
        loader = self.loader
        if not self.is_collated:
            counts = []
            if isinstance(loader, DataLoader) and loader.batch_size and not loader._is_stream():
                size, total = loader.batch_size, len(loader.sampler)
                counts = [min(size, total - i * size) for i in range(len(column))]
        matching = [dim for dim in fitting if [x.shape[dim] for x in column] == counts]
        if len(matching) == 1 or len(column) == 1:
            return min(matching, default=0)
        is_open = self._could_count_items(column[0])
        found = self._reading.outputs[index] if is_open and self._reading else None
        may_be_second = self._has_time_major_layer or (1 in fitting and not self._reading)
        if found is None and (not (is_open and may_be_second) or self._output_dim == 0):
            found = 0
        if found is None or found not in fitting:
            raise ArgumentError(
                f"predict: outputs of the shapes {sorted({tuple(x.shape) for x in column})[:3]} do "
                "not tell which dim has the items. Pass dim=0, or dim=1 where time comes first. "
                "The other dims must be the same in all batches."
            )
        return found

    @cached_property
    def _parts(self) -> tuple[Any, Any]:
        """The first batch's inputs and target. A user's step may have a batch without a target."""
        with suppress(ArgumentError):
            if self._has_target:
                return batches.split(self._sample)
        return [self._sample] if isinstance(self._sample, Tensor) else self._sample, None

    @cached_property
    def _reading(self) -> Reading | None:
        """The one reading that the model bears out. `batch_first` or `batch_size` breaks a tie."""
        if len(found := self._tested()) > 1:
            found = [x for x in found if x.inputs[0] == self._input_dim]
        return found[0] if len(found) == 1 else None

    def _tested(self) -> list[Reading]:
        """Return each reading by which a repeated item only repeats its outputs."""
        inputs, target = self._parts
        tensors, structure = tree_flatten(inputs, Tensor)
        device, undo = tensors[0].device if tensors else CPU, bookmark([self.model])

        def run(given: list[Tensor]) -> list[Tensor]:
            try:
                result = batches.call(self.model, tree_unflatten(given, structure))
                return tree_leaves(on_host(result), Tensor)
            except Exception:  # it takes no such shapes, or a step calls it otherwise
                return []
            finally:
                undo()

        found: list[Reading] = []
        casting = autocast(device.type, self.precision, enabled=bool(self.precision))
        with in_mode(self.model, training=False), using(grad=False), casting:
            usual = run([x.clone() for x in tensors])
            for size, dims in self._candidates(tensors) if usual and tensors else ():
                order = tensor([0, *range(size)], device=device)
                longer = [x.index_select(d, order) for x, d in zip(tensors, dims)]
                outputs = self._repeated(usual, run(longer), order.cpu(), tensors[0], dims[0])
                if outputs is not None:
                    targets = [
                        self._target_dim(x, size, dims[0], usual, outputs)
                        for x in tree_leaves(target, Tensor)
                    ]
                    found.append(Reading(dims, targets, outputs))
        return found

    def _candidates(self, inputs: list[Tensor]) -> Iterator[tuple[int, Dims]]:
        """Yield a number of items, with a dim of that size in each input."""
        if not all(x.ndim and x.numel() and not (x.is_sparse or x.is_sparse_csr) for x in inputs):
            return
        for dim, size in enumerate(inputs[0].shape[: 1 if self.is_collated else 2]):
            others = [[0] if self.is_collated else _dims_of_size(x, size) for x in inputs[1:]]
            for dims in islice(product(*others), MAX_READINGS):
                yield size, [dim, *dims]

    def _repeated(
        self, usual: list[Tensor], longer: list[Tensor], order: Tensor, first: Tensor, dim: int
    ) -> list[int | None] | None:
        """Return the dims along which the outputs repeat the item, or None if they have changed."""
        dims: list[int | None] = []
        has_grown, grid = False, [n + (d == dim) for d, n in enumerate(first.shape[:2])]
        for a, b in zip(usual, longer):
            lengths = (*a.shape[:1], *b.shape[:1])
            is_flat = lengths == (math.prod(first.shape[:2]), math.prod(grid)) and min(grid) > 1
            if is_flat := is_flat and len(grid) == 2:  # time and items share a dim
                a = a.unflatten(0, first.shape[:2])
                b = b.unflatten(0, grid)
            grown = [d for d, (m, n) in enumerate(zip(a.shape, b.shape)) if m != n]
            if grown and not self._are_close(a.index_select(grown[0], order), b):
                return None
            has_grown |= bool(grown)
            dims.append(grown[0] if grown and not is_flat else None)
        return dims if has_grown else None

    def _are_close(self, a: Tensor, b: Tensor) -> bool:
        is_half = self.precision or a.element_size() == 2
        tolerance = 3e-2 if is_half else 1e-4 if device_of(self.model) is CPU else 3e-3
        a, b = (x.double().nan_to_num(0, 0, 0) for x in (a, b))
        return a.shape == b.shape and bool(((a - b).abs() <= tolerance * a.abs().max()).all())

    def _target_dim(
        self, x: Tensor, size: int, first: int, outputs: list[Tensor], dims: list[int | None]
    ) -> int:
        """A square target lies as the output of its shape does, or else as the first input."""
        if self.is_collated or len(possible := _dims_of_size(x, size)) < 2:
            return 0 if self.is_collated else min(possible, default=0)
        alike = (d for y, d in zip(outputs, dims) if y.shape[:2] == x.shape[:2] and d in possible)
        return next(alike, first) or 0
