"""A body's instructions for all steps at once, by the batching rules of `vmap`."""

from __future__ import annotations

from collections.abc import Mapping

from nnframe.compiler.ir import Instruction, Ref
from nnframe.compiler.passes.patterns import renamed
from nnframe.compiler.recorder import Trace, ref
from nnframe.core.dispatch import apply
from nnframe.core.loop_nest import LOOP, is_position
from nnframe.core.op import MAP
from nnframe.core.spec import broadcast_strides, same_strides, strided
from nnframe.core.storage import Storage
from nnframe.core.tensor import Tensor, wrap
from nnframe.ops.batching_rules import RULES, SUMS
from nnframe.ops.nn.layer_norm import LAYER_NORM
from nnframe.ops.reduce.reduction import REDUCE
from nnframe.ops.shape.views import as_shape


class Batch(Trace):
    """A trace in which a body's storage has a copy for each step, `strides` bytes apart."""

    def __init__(self, strides: Mapping[Storage, int], steps: int) -> None:
        super().__init__()
        self.strides, self.steps = strides, steps
        self.homes: dict[Storage, Storage] = {}

    def home(self, storage: Storage) -> Storage:
        if storage not in self.homes:
            more = (self.steps - 1) * self.strides.get(storage, 0)
            self.homes[storage] = self.placeholder(storage.nbytes + more)
        return self.homes[storage]

    def _moved(self, x: Ref) -> Ref:
        return x if x.spec.immediate else x._replace(storage=self.home(x.storage))

    def _stacked(self, x: Ref, ndim: int = 0) -> Ref:
        """Return an operand with a first axis of steps, whose size is 1 if they all share it."""
        spec, stride = x.spec, self.strides.get(x.storage, 0)
        if spec.immediate and not is_position(spec):
            return x
        shape = (*[1] * (ndim - spec.ndim), *spec.shape)
        strides = (stride // spec.dtype.itemsize, *broadcast_strides(spec, shape))
        shape = (self.steps if stride else 1, *shape)
        rest = spec.dtype, spec.device, spec.aligned, spec.immediate
        return self._moved(x)._replace(spec=strided(shape, strides, strides, *rest))

    def tensor(self, x: Ref) -> Tensor:
        storage, offset, spec = self._stacked(x)
        return wrap(storage, spec, offset)

    def add_once(self, step: Instruction) -> None:
        inputs, outputs = (tuple(map(self._moved, refs)) for refs in (step.inputs, step.outputs))
        self.add(step._replace(inputs=inputs, outputs=outputs))

    def add_for_all(self, step: Instruction) -> None:
        attrs = step.attrs
        if step.op is LOOP:
            attrs = attrs._replace(
                shape=(self.steps, *attrs.shape), batches=attrs.batches * self.steps
            )
        elif step.op is LAYER_NORM:
            x, *weights = map(self.tensor, step.inputs)
            return self._store(step, apply(step.op, [x, *(w[0] for w in weights)], attrs))
        elif step.op is not MAP:
            return self._store(step, RULES[step.op](attrs, *map(self.tensor, step.inputs)))
        ndim = step.outputs[0].spec.ndim
        inputs = tuple(self._stacked(x, ndim) for x in step.inputs)
        return self.add(
            Instruction(step.op, attrs, inputs, tuple(map(self._stacked, step.outputs)))
        )

    def add_sum(self, step: Instruction) -> None:
        """Add what gives the sum of all steps' results. A map's inputs are such sums already."""
        if step.op is MAP:
            return self.add_once(step)
        operands = list(map(self.tensor, step.inputs))
        if step.op is not REDUCE:
            return self._store(step, SUMS[step.op](step.attrs, *operands))
        how = step.attrs._replace(dims=(0, *(dim + 1 for dim in step.attrs.dims)))
        return self._store(step, apply(REDUCE, operands, how))

    def _store(self, step: Instruction, result: Tensor) -> None:
        """Make a rule's result the instruction's output, without a copy if their layouts agree."""
        target = self.tensor(step.outputs[0])
        result = as_shape(result, (-1, *target.shape[1:]))
        is_alike = result.shape == target.shape and same_strides(
            target._spec.shape, target._spec.strides, result._spec.strides
        )
        if is_alike and ref(result).is_whole and ref(target).is_whole:
            names = {result._storage: target._storage}
            self.instructions[:] = [renamed(each, names) for each in self.instructions]
        else:
            target.copy_(result)
