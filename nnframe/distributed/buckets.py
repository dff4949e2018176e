"""Bucketed collectives: the broadcast of weights, and an all-reduce that overlaps backward."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from nnframe.compiler.recorded import Recorded
from nnframe.core.node import Node
from nnframe.core.spec import Ints, Spec
from nnframe.core.tensor import Tensor
from nnframe.distributed.launcher import rank, world_size
from nnframe.distributed.ops import Exchange, buffer_for, communicate, pack, parts, unpack, wait
from nnframe.ops.creation import zeros_like

MIB = 1 << 20

_weight = ContextVar[Callable[[], Tensor] | None]("weight", default=None)


@contextmanager
def weighted_by(weight: Callable[[], Tensor] | None) -> Iterator[None]:
    """Inside, each backward calls `weight` for this rank's factor in the average."""
    token = _weight.set(weight)
    try:
        yield
    finally:
        _weight.reset(token)


def buckets(tensors: Iterable[Tensor], first: float, limit: float) -> list[list[Tensor]]:
    """Group tensors by dtype and device. A bucket closes at `limit` bytes, the first at `first`."""
    closed: list[list[Tensor]] = []
    filling: dict[object, tuple[list[Tensor], int]] = {}
    for x in tensors:
        if x._is_wrapper or not x.numel():
            continue
        bucket, nbytes = filling.pop(kind := (x.dtype, x.device), ([], 0))
        bucket.append(x)
        if (nbytes := nbytes + x.nbytes) >= (limit if closed else first):
            closed.append(bucket)
        else:
            filling[kind] = bucket, nbytes
    return closed + [bucket for bucket, _ in filling.values()]


def _shapes(bucket: Sequence[Tensor]) -> tuple[Ints, ...]:
    return tuple([x._spec.shape for x in bucket])


def copy_from_rank_0(tensors: Iterable[Tensor], limit: float, what: str) -> None:
    for bucket in buckets(tensors, limit, limit):
        flat = communicate(pack(*bucket), Exchange("broadcast", f"the broadcast of {what}"))
        if rank():
            unpack(flat, _shapes(bucket), *(x.detach() for x in bucket))


@Recorded
def _shares(
    like: Spec, shapes: tuple[Ints, ...], weight: Tensor | int, *grads: Tensor | None
) -> Tensor:
    """Pack this rank's part of the averages, followed by a 1 for each gradient that it has."""
    shapes = (*shapes, (len(grads),))
    flat = buffer_for(like, shapes)
    *places, present = parts(flat, shapes)
    present.fill_(1)
    for i, (place, grad) in enumerate(zip(places, grads)):
        place.copy_(0 if grad is None else grad * weight / world_size())
        if grad is None:
            present[i] = 0
    return flat


class Reducer:
    """The all-reduce of one backward pass. All ranks send full buckets in the same order.

    A parameter that only some ranks have used counts as zeros on the others, and one that none has
    used gets no gradient. A trace cannot wait to hear which it is, so such a step runs eagerly.
    """

    def __init__(
        self,
        buckets: list[list[Tensor]],
        leaves: Collection[Node] | None,
        key: int,
        then: Callable[[], None],
    ) -> None:
        """`key` tells models apart. Without the `leaves` to expect, all waits for the end."""
        self.key, self.then = key, then
        self.weight = weight() if (weight := _weight.get()) else 1
        self.unsent = deque(buckets)
        self.sent: list[tuple[list[Tensor], Tensor, bool]] = []  # and whether it lacks a gradient
        self.due = deque[set[Node]]()  # what each unsent bucket still waits for
        if leaves is not None:
            self.due.extend({_leaf(p) for p in bucket}.intersection(leaves) for bucket in buckets)
        self.grads: dict[Node, Tensor] = {}

    def arrived(self, leaf: Node, grad: Tensor) -> None:
        self.grads[leaf] = grad
        for due in self.due:
            due.discard(leaf)
        while self.due and not self.due[0]:
            self.due.popleft()
            self._send([self._total(p) for p in self.unsent[0]])

    def _total(self, parameter: Tensor) -> Tensor | None:
        """Return what `.grad` will be once this backward has accumulated into it."""
        held, new = parameter.grad, self.grads.pop(_leaf(parameter), None)
        return new if held is None else held if new is None else held + new

    def _send(self, grads: list[Tensor | None]) -> None:
        bucket, number = self.unsent.popleft(), len(self.sent)
        grads = [None if grad is None else grad.to_dense() for grad in grads]
        flat = _shares(bucket[0]._spec, _shapes(bucket), self.weight, *grads)
        what = f"backward, with bucket {number} of the gradients"
        communicate(flat, Exchange("SUM", what, key=(self.key, number)))
        self.sent.append((bucket, flat, any(grad is None for grad in grads)))

    def finish(self) -> None:
        while self.unsent:
            self._send([p.grad for p in self.unsent[0]])
        for number, (bucket, flat, lacks) in enumerate(self.sent):
            wait(flat, (self.key, number))
            for p in (p for p in bucket if p.grad is not None and p.grad.is_sparse):
                p.grad = zeros_like(p)  # each rank has other rows, so the average is dense
            if lacks:
                votes = flat[-len(bucket) :]
                for p, used in zip(bucket, votes.tolist()):
                    if used and p.grad is None:
                        p.grad = zeros_like(p)
            unpack(flat, _shapes(bucket), *(p.grad for p in bucket))
        self.then()


def _leaf(parameter: Tensor) -> Node:
    assert parameter._edge is not None
    return parameter._edge[0]
