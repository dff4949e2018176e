"""The dispatch mode of `vmap`, which stands below the tape and below views.

The function sees tensors of one sample's shape. A storage whose values differ between samples has
no memory, but `Samples`, which tell where the copies are. So views, writes and gradient rules
need no batching rules, and a storage becomes batched when something batched is written to it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from nnframe._utils.pytree import tree_leaves, tree_map, tree_map_only
from nnframe.core.caching.call_cache import CallCache
from nnframe.core.caching.effect_cache import deferral_of
from nnframe.core.dispatch import allocate, apply, submit
from nnframe.core.level import Level, Samples, owns, stacked
from nnframe.core.modes import Autocast, Interceptor, current_thread, using
from nnframe.core.node import Node, next_serial
from nnframe.core.op import Op
from nnframe.core.runtime.plan import Plan
from nnframe.core.runtime.segment import is_blank, placeholder, vacate
from nnframe.core.spec import Spec, dense, same_strides
from nnframe.core.storage import Storage
from nnframe.core.tensor import Tensor, wrap
from nnframe.core.writes import copy_into, write
from nnframe.errors import TraceError, WriteError
from nnframe.ops import batching_rules as rules
from nnframe.ops.assertion import ASSERT
from nnframe.ops.fused import FUSED
from nnframe.ops.indexing.gather_scatter import SCATTER
from nnframe.ops.random import UNIFORM
from nnframe.ops.shape.views import as_shape

T = TypeVar("T")
_calls = CallCache(None)


class VmapInfo(NamedTuple):
    batch_size: int
    randomness: str


@lru_cache(maxsize=1 << 12)
def _map_attrs(plan: Plan, size: int) -> tuple[Any, Spec]:
    """Return the `FUSED` op that computes what the plan does, whatever its operands' dims."""
    assert plan.call.op.lower is not None
    one = plan.outputs[0].like()
    return plan.call.op.lower(plan.call), stacked(one, size, one.numel, True, 0)


@lru_cache(maxsize=1 << 12)
def _fills(spec: Spec, nbytes: int) -> bool:
    return spec.nbytes == nbytes and spec.is_dense()


class _Outside:
    """Swaps the whole stack of modes. It runs at each launch, where a generator costs too much."""

    def __init__(self, stack: tuple[Any, ...]) -> None:
        self.stack = stack

    def __enter__(self) -> None:
        state = self.state = current_thread()
        self.before, state.grad = (state.stack, state.grad), False
        state.set_stack(self.stack)

    def __exit__(self, *error: object) -> None:
        stack, self.state.grad = self.before
        self.state.set_stack(stack)


class Batching(Level):
    """Makes each launch for all samples of a level."""

    def __init__(self, size: int, randomness: str, first_states: dict[Storage, Any]) -> None:
        super().__init__(size, randomness)
        self.first_states = first_states  # of the generators, which each chunk starts from
        self.waiting: dict[Storage, list[Samples]] | None = None  # those pending, by what they read

    def run(self, function: Callable[..., T], *args: Any, is_lazy: bool = False) -> T:
        """Call a function while the level is active."""
        state, start = current_thread(), next_serial()
        self.outer = tuple([mode for mode in state.stack if not isinstance(mode, Autocast)])
        self.below, self.waiting = state.recorder, defaultdict(list) if is_lazy else None
        self.deferral = None if is_lazy else deferral_of(state)
        self.spans.append((start, 1 << 62))
        try:
            with using(self, without=Interceptor):
                return function(*args)
        finally:
            self.spans[-1], self.waiting, self.deferral = (start, next_serial()), None, None

    def outside(self) -> _Outside:
        """Run ops on whole batches, off the tape."""
        return _Outside(self.outer)

    def sum_of(self, x: Tensor) -> Tensor:
        """Return the sum over the samples, which is one GEMM for the gradient of a weight."""
        if (samples := self.samples_of(x)) is None:
            return x * self.size
        if samples.pending is None:
            return self.batch_of(x).sum(0)
        plan, operands = samples.pending
        total = as_shape(
            rules.SUMS[plan.call.op](plan.call.attrs, *operands), plan.outputs[0].shape
        )
        if not same_strides(total.shape, total._spec.strides, plan.outputs[0].strides):
            total = copy_into(allocate(plan.outputs[0].like()), total)
        return wrap(total._storage, x._spec, total._offset + x._offset)

    def home_of(self, samples: Samples) -> Tensor:
        if samples.pending is not None:
            (plan, operands), samples.pending = samples.pending, None
            samples.home = self._laid_out(self._compute(plan, operands)[0], plan.outputs[0])
        assert samples.home is not None
        return samples.home

    def _laid_out(self, result: Tensor, one: Spec) -> Tensor:
        """Return a rule's result with each sample in the layout of `one`."""
        if result._spec is (wanted := stacked(one, self.size, one.numel, True, 0)):
            return result
        result = as_shape(result, wanted.shape)
        if same_strides(wanted.shape, wanted.strides, result._spec.strides):
            return wrap(result._storage, wanted.but(aligned=result._spec.aligned), result._offset)
        return copy_into(allocate(wanted), result)

    # The recorder

    def is_trace(self) -> bool:
        return self.below is not None and self.below.is_trace()

    def enters(self, module: Any) -> None:
        if self.below is not None:
            self.below.enters(module)

    def allocate(self, spec: Spec) -> Storage:
        below = self.below
        storage = placeholder(spec, spec.nbytes) if below is None else below.allocate(spec)
        storage.born = next_serial()
        return storage

    def launch(self, plan: Plan, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        op, output = plan.call.op, outputs[0]
        with self.outside():
            if op is UNIFORM and self._draws_apart(inputs[0]):
                spec = stacked(output._spec, self.size, output._spec.numel, True, 0)
                self._store(output, apply(UNIFORM, inputs, spec))
            elif not any(map(self.samples_of, (*inputs, output))):
                self._compute_readers_of(output._storage)
                submit(plan, list(inputs), list(outputs))
            elif op.lower:
                self._map(plan, inputs, output)
            elif op is ASSERT:
                apply(ASSERT, [self.batch_of(inputs[0])], plan.call.attrs)
            elif not self._put_off(plan, inputs, output):
                self._by_rule(plan, inputs, outputs)

    def _draws_apart(self, state: Tensor) -> bool:
        if self.randomness == "error":
            raise TraceError(
                'vmap: the function draws random numbers. Pass randomness="different" for new '
                'ones in each sample, or randomness="same".'
            )
        if self.randomness == "same" and state._storage not in self.first_states:
            self.first_states[state._storage] = state, state.clone()
        return self.randomness == "different"

    def _map(self, plan: Plan, inputs: Sequence[Tensor], output: Tensor) -> None:
        attrs, one = _map_attrs(plan, self.size), output._spec
        target, ndim = None if self._is_replaced(output) else self._writable(output), len(one.shape)
        operands = [self.batch_of(x, ndim) if self.samples_of(x) else x for x in inputs]
        if target is None:
            home = self._laid_out(apply(FUSED, operands, attrs), one)
            self._bind(output._storage, Samples(self, home))
        else:
            write(target, FUSED, operands, attrs)

    def _by_rule(self, plan: Plan, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        if plan.call.op is SCATTER:  # in place, as the target may be far larger than the change
            target = self._writable(outputs[0])
            rules.scatter_into(plan.call.attrs, target, *map(self.batch_of, inputs[1:]))
            return
        for output, result in zip(outputs, self._compute(plan, [*map(self.batch_of, inputs)])):
            self._store(output, result)

    def _compute(self, plan: Plan, operands: list[Tensor]) -> Sequence[Tensor]:
        if not self.size:
            return [allocate(stacked(spec, 0, 0, True, 0)) for spec in plan.outputs]
        results = _calls.call_with(
            lambda *operands: rules.batched(plan, *operands), plan, 1, [], tuple(operands), {}
        )
        return results  # type: ignore[no-any-return]

    def _put_off(self, plan: Plan, inputs: Sequence[Tensor], output: Tensor) -> bool:
        """Leave a result pending, if a backward pass may need only its sum over the samples."""
        if self.waiting is None or plan.call.op not in rules.SUMS or not self._is_replaced(output):
            return False
        operands = [*map(self.batch_of, inputs)]
        if self.size < 2 or not rules.has_sum(plan.call.op, plan.call.attrs, *operands):
            return False
        samples = Samples(self, None)
        samples.pending = (
            plan,
            [x.clone() if x._storage is output._storage else x for x in operands],
        )
        for x in samples.pending[1]:
            self.waiting[x._storage].append(samples)
        self._bind(output._storage, samples)
        return True

    def _compute_readers_of(self, written: Storage) -> None:
        for samples in self.waiting.pop(written, ()) if self.waiting else ():
            self.home_of(samples)

    def _is_replaced(self, output: Tensor) -> bool:
        return self.samples_of(output) is None and _fills(output._spec, output._storage.nbytes)

    def _store(self, output: Tensor, result: Tensor) -> None:
        if self._is_replaced(output):
            self._bind(output._storage, Samples(self, self._laid_out(result, output._spec)))
        else:
            copy_into(target := self._writable(output), as_shape(result, target.shape))

    def _writable(self, x: Tensor) -> Tensor:
        """Return all samples of `x`, after giving each a copy of its storage if they shared it."""
        if self.samples_of(x) is None:
            storage, (dtype, device) = x._storage, (x._spec.dtype, x._spec.device)
            flat = dense((storage.nbytes // dtype.itemsize,), dtype, device)
            home = allocate(dense((self.size, *flat.shape), dtype, device))
            if not is_blank(storage):
                copy_into(home, wrap(storage, flat))
            self._bind(storage, Samples(self, home))
        self._compute_readers_of((batch := self.batch_of(x))._storage)
        return batch

    def _bind(self, storage: Storage, samples: Samples) -> None:
        if storage.shared or not self.was_active_at(storage.born):
            raise WriteError(
                "vmap: values that differ between samples are written into a tensor that all "
                "samples share. Pass that tensor with a batch dim, write to a .clone(), or for "
                "batch norm use model.eval() or func.replace_all_batch_norm_modules_."
            )
        self._compute_readers_of(storage)
        vacate(storage, samples)

    def decomposes(self, op: Op, attrs: Any, operands: Sequence[Tensor]) -> bool:
        batched = [*map(self.samples_of, operands)]
        if any(batched) and not rules.keeps_kernel(op, attrs, [*map(bool, batched)]):
            return True
        if self.below is None:
            return False
        with self.outside():
            homes = [
                self.home_of(samples) if samples else x for x, samples in zip(operands, batched)
            ]
            return self.below.decomposes(op, attrs, homes)

    def call(self, function: Any, args: tuple[Any, ...]) -> Any:
        dims = tree_map(lambda x: 0 if isinstance(x, Tensor) and self.samples_of(x) else None, args)
        with self.outside():
            if 0 not in tree_leaves(dims):
                return self.below.call(function, args) if self.below else function.forward(*args)
            given = tree_map_only(
                Tensor, lambda x: self.batch_of(x) if self.samples_of(x) else x, args
            )
            result, placed = function.vmap(VmapInfo(self.size, self.randomness), dims, *given)
            values = result if isinstance(result, tuple) else (result,)
            places = placed if isinstance(placed, tuple) else [placed] * len(values)
            samples = [
                y if dim is None else self.sample_of(y.movedim(dim, 0))
                for y, dim in zip(values, places, strict=True)
            ]
        return tuple(samples) if isinstance(result, tuple) else samples[0]

    # The tape

    def taped(self, node: Node, output: Tensor) -> None:
        if not self.samples_of(output) and not any(e and owns(self, e[0]) for e in node.edges):
            self.shared.add(node.serial)
            if self.below is not None:
                self.below.taped(node, output)
