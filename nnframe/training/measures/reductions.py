"""Tracking the reductions in a loss or a metric, to learn what it sums and divides by.

The tracker reads shapes and never values, so it does not wait for a GPU.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum
from functools import reduce
from numbers import Integral
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

from nnframe.compiler.recorded import Recorded
from nnframe.core.dispatch import apply
from nnframe.core.modes import Interceptor, thread, using
from nnframe.core.op import Op
from nnframe.core.spec import Ints
from nnframe.core.storage import Storage
from nnframe.core.tensor import Tensor
from nnframe.training.measures.divisors import Divisors, Verdict, as_count, is_whole, judged
from nnframe.training.measures.terms import FUNCTIONS, MAX_TERMS, Count, Formula, Measure, Term

_CLASS_LOSSES = ("cross_entropy", "nll_loss")
_SCALED_SUMS = {
    ("div", ("sum", "constant")),
    ("mul", ("sum", "constant")),
    ("mul", ("constant", "sum")),
}


class Doubt(IntEnum):
    """How far a number's formula is from certain."""

    NONE = 0
    SLIGHT = 1  # it is as written, unless a loop or a batch of one item has misled the tracker
    COUPLED = 2  # the items have met, so the batches' terms may not add up to the whole's
    GUESSED = 3  # it could as well be a sum as a mean


class Classification(NamedTuple):
    """The operands of one cross-entropy or NLL loss: a row of scores for each label."""

    scores: Tensor
    labels: Tensor
    ignore_index: int


def _number(x: Tensor) -> Any:
    """Return the Python number that an operand stands for, or else the tensor."""
    return x._storage.owner if x._spec.immediate else x


@Recorded
def _count_labels(labels: Tensor, ignore_index: int) -> Tensor:
    return (labels != ignore_index).sum()


def _is_number(x: Tensor) -> bool:
    """Return whether a tensor has one element, and is not a part of a larger one."""
    return x._storage.nbytes == x._spec.nbytes and x._spec.numel == 1


def _has_maximum(measure: Measure) -> bool:
    return any(term.kind == "max" for term in measure.terms)


def _rebound(measure: Measure, value: Tensor) -> Measure:
    """Return the same measure for a copy of its value."""
    return measure if isinstance(measure, Formula) else replace(measure, value=value)


def _could_be(measure: Measure, x: Tensor, value: float) -> bool:
    """Whether a Python number that equals `x` was read from it. A mean can equal its own sum."""
    if isinstance(value, Integral):
        return not x.is_floating_point()
    if not isinstance(measure, Term) or measure.kind != "sum":
        return True
    return not value.is_integer() and min(measure.shape[:2], default=1) > 1


class ReductionTracker:
    """An interceptor that gives each number computed from the batch its `Measure`.

    `items` is the count of a number about which the ops tell nothing.
    """

    def __init__(self, batch: Sequence[Tensor], items: int, divisors: Divisors) -> None:
        self.items, self._divisors, self._scalings = items, divisors, 0
        self._scaled: tuple[Storage, str, float] | None = None  # the latest tensor times a number
        self._lengths = {x.shape[0] for x in batch if x.ndim}
        self._doubts = WeakKeyDictionary[Storage, Doubt]()
        self._doubt = Doubt.NONE  # about the result of the op at hand
        self.has_undivided_sum = False  # whether a mean may hide a sum along dim 1
        self._operands: dict[Storage, list[Storage]] = {}  # the numbers behind each result
        self.latest: Measure | None = None  # of the newest number that is on the tape
        self.ops: set[str] = set()
        self.classifications: list[Classification] = []
        self.exclusions: list[tuple[Tensor, int]] = []  # each `labels != number`
        self._from_batch = WeakSet(x._storage for x in batch if not x._is_wrapper)
        self._numbers: dict[Storage, tuple[Tensor, Measure]] = {}
        self._stacks: dict[Storage, list[Measure]] = {}
        # Numbers that are not from the batch, such as a generator's loss, by whether they are sums.
        self._unrelated = WeakKeyDictionary[Storage, bool]()
        self._statistics = deque[Tensor](maxlen=MAX_TERMS)  # the latest ones that a tensor gave
        # Tensors that have been reduced along dim 0, with their divisors; a sum has none.
        self._reduced: WeakKeyDictionary[Storage, Count | None] = WeakKeyDictionary()

    def __enter__(self) -> ReductionTracker:
        self._block = using(Interceptor(self._intercept, sees_fused_ops=False))
        self._block.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self._block.__exit__()
        del self._block

    def _intercept(self, op: Op, inputs: Sequence[Tensor], attrs: Any, into: Tensor | None) -> Any:
        if thread.scope is not None and thread.scope.kind == "backward" and not thread.grad:
            return apply(op, inputs, attrs, into)
        if into is not None and _is_number(into) and self._is_in_use(into._storage, inputs):
            return self._overwrite(op, inputs, attrs, into)
        result = apply(op, inputs, attrs, into)
        self._note(op, inputs, attrs, result)
        return result

    def _is_in_use(self, storage: Storage, inputs: Sequence[Tensor]) -> bool:
        """Return whether a number's old value matters. One that is being filled has none."""
        terms = (term for _, known in self._numbers.values() for term in known.terms)
        held = [*inputs, *(x for term in terms for x in vars(term).values())]
        is_held = any(isinstance(x, Tensor) and x._storage is storage for x in held)
        return is_held or storage in self._from_batch

    def _overwrite(self, op: Op, inputs: Sequence[Tensor], attrs: Any, into: Tensor) -> Any:
        """Run an op such as `loss += more`, after giving the terms a copy of the old value."""
        storage = into._storage
        with using(grad=into.requires_grad):
            old = into.clone()
        if storage in self._numbers:
            self._numbers[old._storage] = old, self._numbers.pop(storage)[1]
        if storage in self._from_batch:
            self._from_batch.add(old._storage)
            self._doubts[old._storage] = self._doubt_about(into)
        self._operands[old._storage] = self._operands.pop(storage, [])
        for term in (term for _, known in self._numbers.values() for term in known.terms):
            for field, x in vars(term).items():
                if isinstance(x, Tensor) and x._storage is storage:
                    setattr(term, field, old if x.requires_grad else old.detach())
        result = apply(op, inputs, attrs, into)
        self._note(op, [old if x._storage is storage else x for x in inputs], attrs, result)
        return result

    def _note(self, op: Op, inputs: Sequence[Tensor], attrs: Any, result: Any) -> None:
        outputs = [result] if isinstance(result, Tensor) else result
        if outputs[0].is_sparse_csr or outputs[0].is_sparse:
            return
        if op.name == "reduce" and self._is_handmade(inputs[0]):
            self._from_batch.add(inputs[0]._storage)
            self._doubts[inputs[0]._storage] = Doubt.GUESSED
        data = [x for x in inputs if not x._is_wrapper and x._storage in self._from_batch]
        if not data:
            self._note_unrelated(op.name, inputs, outputs[0])
            return
        self.ops.add(op.name)
        self._note_labels(op.name, inputs, attrs)
        output = outputs[0]
        if output._storage is data[0]._storage and op.name not in FUNCTIONS:
            return  # a view
        self._from_batch.update(x._storage for x in outputs)
        self._doubt = max(map(self._doubt_about, data))
        if not all(self._is_pooled(x) or x._storage in self._stacks for x in data):
            self._doubt = min(self._doubt, Doubt.COUPLED)  # the result has the items again
        if behind := [x._storage for x in data if x._storage in self._operands]:
            self._operands[output._storage] = behind
        if _is_number(output) and (measure := self._derive(op.name, inputs, attrs, output)):
            self._numbers[output._storage] = output, measure
            self._operands.setdefault(output._storage, [])
            self.latest = measure if output.requires_grad else self.latest
        else:
            self._note_tensor(op.name, inputs, data, attrs, output)
        if self._doubt:
            self._doubts.update({x._storage: self._doubt for x in outputs})

    def _is_handmade(self, x: Tensor) -> bool:
        """Return whether this is `tensor(number)`, whose `.mean()` or `.sum()` says what it is."""
        is_plain = type(x) is Tensor and not x.ndim and not x.requires_grad and _is_number(x)
        return is_plain and x._storage not in self._from_batch and x._storage not in self._unrelated

    def _note_unrelated(self, name: str, inputs: Sequence[Tensor], output: Tensor) -> None:
        if thread.recorder or output._is_wrapper or not _is_number(output):
            return
        sources = [x for x in inputs if not x._is_wrapper]
        if any(x._storage is output._storage for x in sources):
            return  # a view
        if any(x.numel() > 1 or x._storage in self._unrelated for x in sources):
            self._unrelated[output._storage] = name == "reduce" and inputs[0].numel() > 1
            self._statistics.append(output)
        elif name not in ("copy", "transfer"):
            self._unrelated[output._storage] = False

    def _doubt_about(self, x: Tensor) -> Doubt:
        return self._doubts.get(x._storage, Doubt.NONE)

    def _suspect(self, doubt: Doubt, condition: bool = True) -> None:
        if condition:
            self._doubt = max(self._doubt, doubt)

    def _is_pooled(self, x: Tensor) -> bool:
        return x._storage in self._numbers or x._storage in self._reduced

    def doubt(self, value: Any) -> Doubt:
        """Return how far a result's measure rests on guesses, which only a trial can confirm."""
        x = self._source(value)
        if x is None and isinstance(value, float) and not thread.recorder:
            x = next((x for x in reversed(self._statistics) if x.item() == value), None)
        if x is None:
            return Doubt.GUESSED
        if x._storage not in self._from_batch:
            if x is value and x.requires_grad:
                return Doubt.NONE
            return Doubt.GUESSED if self._unrelated.get(x._storage, True) else Doubt.SLIGHT
        if x._storage not in self._numbers:
            return Doubt.GUESSED if self._doubt_about(x) or not x.requires_grad else Doubt.NONE
        doubt = self._doubt_about(x)
        return Doubt.GUESSED if doubt and self._has_a_term_for_each_item(x) else doubt

    def _has_a_term_for_each_item(self, x: Tensor) -> bool:
        """The first batch with so many terms decides, as a short one may match by chance."""
        terms = sum(term.kind != "constant" for term in self.measure(x).terms)
        now = Verdict(terms, terms > 1 and terms in self._lengths, is_certain=False)
        return self._divisors.setdefault(("terms", terms), now).is_count

    def is_part(self, value: Any, loss: Tensor) -> bool:
        """Return whether the loss has been computed from this result."""
        x, waiting, seen = self._source(value), [loss._storage], set[Storage]()
        while waiting:
            if (storage := waiting.pop()) not in seen:
                seen.add(storage)
                waiting += self._operands.get(storage, ())
        return x is not None and x._storage in seen

    def _note_labels(self, name: str, inputs: Sequence[Tensor], attrs: Any) -> None:
        if name == "cross_entropy":
            self.classifications.append(Classification(inputs[0], inputs[1], attrs.ignore_index))
        elif name == "ne" and inputs[1]._spec.immediate:
            self.exclusions.append((inputs[0], _number(inputs[1])))
        elif name == "gather" and attrs.name in _CLASS_LOSSES and self.exclusions:
            self.classifications.append(
                Classification(inputs[0].flatten(1), *self.exclusions.pop())
            )

    def _note_tensor(
        self, name: str, inputs: Sequence[Tensor], data: list[Tensor], attrs: Any, output: Tensor
    ) -> None:
        """Follow a sum or a mean that takes several ops, such as `x.mean(0).sum()`."""
        pooled = [x for x in data if self._is_pooled(x)]
        is_stack = name == "cat" and all(x._storage in self._numbers for x in inputs)
        mixes_items = 0 in getattr(attrs, "dims", ())
        if name == "matmul" and len(data) == output.ndim == 2 and len(output):  # as in a covariance
            inner = inputs[0].numel() // len(output)
            mixes_items = inner in self._lengths and len(output) not in self._lengths
        self.has_undivided_sum |= name == "reduce" and 1 in attrs.dims
        self._suspect(Doubt.SLIGHT, is_stack or _is_number(output))
        self._suspect(Doubt.COUPLED, bool(pooled) and not is_stack)
        self._suspect(Doubt.COUPLED, getattr(attrs, "dim", None) == 0)
        self._suspect(Doubt.COUPLED, "sort" in name or name.startswith("cum"))
        self._suspect(Doubt.GUESSED, mixes_items)
        if name in ("mul", "div") and (numbers := [x for x in inputs if x._spec.immediate]):
            self._scaled = output._storage, name, _number(numbers[0])
        if is_stack:
            self._stacks[output._storage] = [self.measure(x) for x in inputs]
        elif len(pooled) == len(data):
            count = next((n for x in data if (n := self._divisor(x)) is not None), None)
            if name == "div" and count is None:
                divisor = _number(inputs[1])
                count = divisor if is_whole(divisor) else self.items
            self._reduced[output._storage] = count
        elif mixes_items:
            self._reduced[output._storage] = None if name == "reduce" else self.items
        elif name == "div" and inputs[1]._storage in self._numbers:
            count = as_count(self.measure(inputs[1]))
            self._reduced[output._storage] = self.items if count is None else count

    def _divisor(self, x: Tensor) -> Count | None:
        if x._storage not in self._numbers:
            return self._reduced[x._storage]
        measure = self._numbers[x._storage][1]
        return None if measure.kind == "sum" else measure.terms[0].count

    def _derive(
        self, name: str, inputs: Sequence[Tensor], attrs: Any, output: Tensor
    ) -> Measure | None:
        """Return the measure of an op's one number, or None if that is a batch's only item."""
        first = inputs[0]
        if name == "cross_entropy" and attrs.reduction != "none":
            if attrs.reduction == "sum":
                return Term("sum", output, shape=inputs[1].shape)
            return Term("mean", output, _count_labels(inputs[1], attrs.ignore_index))
        if name == "extreme" and not output.ndim and first.ndim and len(first) in self._lengths:
            self._suspect(Doubt.SLIGHT, len(first) == 1)  # it may be one item's
            if attrs.kind == "max":
                return Term("max", output)
            return Formula("neg", [Term("max", -output)])
        if name == "reduce" and attrs.kind == "sum" and not output.ndim:
            return self._sum_of(first, output)
        if not any(x._storage in self._numbers for x in inputs):
            return None
        operands = [self.measure(x) for x in inputs]
        if name == "copy":
            return _rebound(operands[0], output)
        if name == "log_to_base":
            base = Term("constant", math.log(attrs[0]), self.items)
            return Formula("div", [Formula("log", operands), base])
        return self._combine(name, operands, output) if name in FUNCTIONS else None

    def _sum_of(self, x: Tensor, output: Tensor) -> Measure:
        """Return the measure of the sum of all elements of `x`."""
        if len(stack := self._stacks.get(x._storage, [])) == x.numel() > 0:
            if any(map(_has_maximum, stack)):  # each item's, from a loop
                self._suspect(Doubt.GUESSED)
                return Term("sum", output, shape=x.shape)
            if len(stack) > MAX_TERMS or all(each.kind == "sum" for each in stack):
                return Term("sum", output) if stack[0].kind == "sum" else self._guess(output)
            formula = reduce(lambda a, b: Formula("add", [a, b]), stack)
            return formula if len(formula.terms) <= MAX_TERMS else self._guess(output)
        if not x.ndim and (self._doubt or _has_maximum(self.measure(x))):
            self._doubt = Doubt.NONE  # `.mean()` of one number asks for its mean over the batches
            return Term("sum", output)
        if x._storage in self._numbers and x.numel() == 1:
            return _rebound(self.measure(x), output)
        count = self._reduced.get(x._storage)
        if count is None and self._scaled and self._scaled[0] is x._storage:
            count = self._count_in(*self._scaled[1:], x.shape, is_usual=False)
        if count is None:
            return Term("sum", output, shape=x.shape)
        return Term("mean", output, count)

    def _combine(self, name: str, operands: list[Measure], output: Tensor) -> Measure:
        """Return one term where that is exact, as accumulation then needs only one pass."""
        kinds = tuple(x.kind for x in operands)
        varying = [x for x in operands if x.kind != "constant"]
        top = operands[0]
        self._suspect(Doubt.SLIGHT, name == "add" and top.kind == "constant")  # as a loop begins
        numbers = [
            x.value for x in operands if isinstance(x, Term) and not isinstance(x.value, Tensor)
        ]
        if numbers and (name, kinds) in _SCALED_SUMS and isinstance(total := varying[0], Term):
            divisor = self._count_in(name, numbers[0], total.shape, is_usual=name == "div")
            if divisor is None:
                return Term("sum", output, shape=total.shape)
            return Term("mean", output, divisor, total.value if name == "div" else None)
        if name == "div" and isinstance(top, Term):
            count = as_count(operands[1])
            if top.kind == "sum" and count is not None:
                return Term("mean", output, count, top.value)
            if top.kind == "mean" and count is not None and is_whole(count):
                if self._doubt and is_whole(top.count) and top.count == self.items:
                    return Term("mean", output, self.items)  # which has counted everything
                return Term("mean", output, top.count * count)  # as in `sum / 2 / len(x)`
        is_loop = self._doubt and name == "add" and top.kind in ("constant", "sum")
        if is_loop and _has_maximum(operands[1]):  # which is then one item's
            self._suspect(Doubt.GUESSED)
            return Term("sum", output)
        if name in ("add", "sub") and kinds == ("sum", "sum"):
            return Term("sum", output)
        if len(varying) == 1 and isinstance(term := varying[0], Term) and term.kind != "max":
            scales = name in ("mul", "neg") or (name == "div" and term is top)
            is_mean = term.kind == "mean" and self._doubt < Doubt.GUESSED  # or else it may be a sum
            if scales or (name in ("add", "sub") and is_mean):
                return Term(term.kind, output, term.count)
        formula = Formula(name, operands)
        if len(formula.terms) <= MAX_TERMS:
            return formula
        return self._guess(output)

    def _count_in(self, name: str, number: float, shape: Ints, is_usual: bool) -> float | None:
        """Return the count in a scaled sum, or None where the number only scales it.

        The first batch decides, as a short one may match by chance.
        """
        now = judged(name, number, shape, self._lengths, is_usual)
        first = self._divisors.setdefault((name, self._scalings), now)
        self._scalings += 1
        is_count = first.is_count or (is_usual and now.divisor != first.divisor)
        self.has_undivided_sum |= is_count and now.divisor != math.prod(shape)
        is_size, is_new = (
            now.divisor in (*shape[:1], math.prod(shape)),
            now.divisor != first.divisor,
        )
        is_open = not first.is_certain or is_count != first.is_count
        is_open |= is_new and not (now.is_certain or is_size)  # as in another branch of the loss
        is_as_written = is_size if is_count else not is_new
        self._suspect(Doubt.SLIGHT if is_as_written else Doubt.GUESSED, is_open)
        return now.divisor if is_count and is_whole(now.divisor) else None

    def _guess(self, value: Any) -> Term:
        self._suspect(Doubt.GUESSED)
        return Term("mean", value, self.items)

    def _source(self, value: Any) -> Tensor | None:
        """Return a result's tensor, which for a Python number is the one that `item()` has read."""
        if isinstance(value, Tensor):
            return value
        recent = [] if thread.recorder else list(self._numbers.values())[-MAX_TERMS:]
        fitting = (x for x, measure in reversed(recent) if _could_be(measure, x, value))
        return next((x for x in fitting if x.item() == value), None)

    def measure(self, value: Any) -> Measure:
        """Return the measure of an operand or a result, which may have been read by `item()`."""
        if not isinstance(value, Tensor):
            return self._guess(value) if (x := self._source(value)) is None else self.measure(x)
        if value._storage not in self._from_batch:
            return Term("constant", _number(value), self.items)
        if value._storage not in self._numbers:
            return self._guess(value)
        made, measure = self._numbers[value._storage]
        if value.requires_grad == made.requires_grad:
            return measure
        if not value.requires_grad:
            return measure.detached()
        if isinstance(measure, Term):  # a custom Function has put it on the tape
            return Term(measure.kind, value, measure.count)
        return self._guess(value)
