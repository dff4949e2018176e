"""The collectives that users call, with PyTorch's arguments. None of them is on the tape."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from enum import Enum
from typing import Any, TypeVar

from nnframe.core import dtypes
from nnframe.core.dispatch import copy_in, not_a_tensor
from nnframe.core.modes import flush_deferred
from nnframe.core.spec import row_major
from nnframe.core.tensor import Tensor
from nnframe.distributed.launcher import rank, world_size
from nnframe.distributed.ops import Exchange, communicate
from nnframe.distributed.process_group import current_communicator
from nnframe.errors import ArgumentError, DTypeError, ShapeError, refuse
from nnframe.ops.creation import zeros
from nnframe.ops.shape.join import stack

T = TypeVar("T")


class ReduceOp(Enum):
    SUM = "SUM"
    AVG = "AVG"
    PRODUCT = "PROD"
    MIN = "MIN"
    MAX = "MAX"


ReduceOp.RedOpType = ReduceOp  # type: ignore[attr-defined]  # PyTorch's name for the members' type


class Work:
    """The handle that `async_op=True` returns. Later ops see the result even without `wait`."""

    def wait(self, timeout: object = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True


def _done(async_op: bool) -> Work | None:
    return Work() if async_op else None


def _check(name: str, group: None, *tensors: Tensor, root: int = 0) -> None:
    refuse(name, group=group)
    if not all(isinstance(x, Tensor) for x in tensors):
        raise not_a_tensor(name, *tensors)
    if not isinstance(root, int) or not 0 <= root < world_size():
        raise ArgumentError(f"{name}: there is no rank {root!r} among {world_size()}.")


def _one_each(name: str, entries: Sequence[Any] | None, like: Tensor | None = None) -> list[Any]:
    if not isinstance(entries, list) or len(entries) != world_size():
        found = f"{len(entries)}" if isinstance(entries, list) else type(entries).__name__
        raise ArgumentError(
            f"{name}: expected a list with an entry for each of {world_size()} ranks, not {found}."
        )
    if like is not None:
        _check(name, None, *entries)
        if wrong := [x for x in entries if (x.shape, x.dtype) != (like.shape, like.dtype)]:
            raise ShapeError(f"{name}: all tensors must be {like._spec}, not {wrong[0]._spec}.")
    return entries


def _check_whole(name: str, whole: Tensor, part: Tensor) -> None:
    if whole.numel() != world_size() * part.numel() or whole.dtype is not part.dtype:
        raise ShapeError(f"{name}: {whole._spec} is not {world_size()} times {part._spec}.")


def reduced(x: Tensor, op: ReduceOp, what: str) -> Tensor:
    """Return a new tensor that combines those of all ranks."""
    if not isinstance(op, ReduceOp):
        raise ArgumentError(f"{what}: op must be a ReduceOp, such as ReduceOp.SUM, not {op!r}.")
    if op is ReduceOp.AVG:
        if not x.is_floating_point():
            raise DTypeError(f"{what}: an average needs floats, not {x.dtype.name}.")
        return reduced(x.detach() / world_size(), ReduceOp.SUM, what)
    narrow = x.dtype in (dtypes.bool_, dtypes.int16)  # which NCCL cannot add
    own = copy_in(x.detach(), row_major, dtypes.int32 if narrow else None)
    return communicate(own, Exchange(op.value, f"{what}, {op.name}")).to(x.dtype)


def gathered(x: Tensor, what: str) -> Tensor:
    """Return a new tensor with a row from each rank."""
    rows = x.new_zeros((world_size(), *x.shape))
    rows[rank()] = x.detach()
    return communicate(rows, Exchange("gather", what))


def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: None = None, async_op: bool = False
) -> Work | None:
    """Replace the tensor, on each rank, by the sum or the like of all ranks' tensors."""
    _check("all_reduce", group, tensor)
    tensor.detach().copy_(reduced(tensor, op, "all_reduce"))
    return _done(async_op)


def reduce(
    tensor: Tensor,
    dst: int,
    op: ReduceOp = ReduceOp.SUM,
    group: None = None,
    async_op: bool = False,
) -> Work | None:
    """Do as `all_reduce`, but change only the tensor on rank `dst`."""
    _check("reduce", group, tensor, root=dst)
    result = reduced(tensor, op, f"reduce to rank {dst}")
    if rank() == dst:
        tensor.detach().copy_(result)
    return _done(async_op)


def reduce_scatter_tensor(
    output: Tensor,
    input: Tensor,
    op: ReduceOp = ReduceOp.SUM,
    group: None = None,
    async_op: bool = False,
) -> Work | None:
    """Rank i gets part i of the reduced input."""
    _check("reduce_scatter_tensor", group, output, input)
    _check_whole("reduce_scatter_tensor", input, output)
    rows = reduced(input, op, "reduce_scatter_tensor").view(world_size(), *output.shape)
    output.detach().copy_(rows[rank()])
    return _done(async_op)


def broadcast(tensor: Tensor, src: int, group: None = None, async_op: bool = False) -> Work | None:
    """Replace the tensor by rank `src`'s."""
    _check("broadcast", group, tensor, root=src)
    exchange = Exchange("broadcast", f"broadcast from rank {src}", src)
    result = communicate(copy_in(tensor.detach(), row_major), exchange)
    if rank() != src:
        tensor.detach().copy_(result)
    return _done(async_op)


def scatter(
    tensor: Tensor,
    scatter_list: list[Tensor] | None = None,
    src: int = 0,
    group: None = None,
    async_op: bool = False,
) -> Work | None:
    """Rank i gets entry i of rank `src`'s list."""
    _check("scatter", group, tensor, root=src)
    rows = _one_each("scatter", scatter_list, tensor) if rank() == src else [tensor] * world_size()
    exchange = Exchange("broadcast", f"scatter from rank {src}", src)
    tensor.detach().copy_(communicate(copy_in(stack(rows).detach(), row_major), exchange)[rank()])
    return _done(async_op)


def all_gather(
    tensor_list: list[Tensor], tensor: Tensor, group: None = None, async_op: bool = False
) -> Work | None:
    """Copy rank i's tensor into entry i of the list. All have the same shape."""
    _check("all_gather", group, tensor)
    targets = _one_each("all_gather", tensor_list, tensor)
    for target, row in zip(targets, gathered(tensor, "all_gather")):
        target.detach().copy_(row)
    return _done(async_op)


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: None = None, async_op: bool = False
) -> Work | None:
    """Gather all ranks' tensors into one, joined or stacked along the first dim."""
    _check("all_gather_into_tensor", group, output_tensor, input_tensor)
    _check_whole("all_gather_into_tensor", output_tensor, input_tensor)
    rows = gathered(input_tensor, "all_gather_into_tensor")
    output_tensor.detach().copy_(rows.view(output_tensor.shape))
    return _done(async_op)


def gather(
    tensor: Tensor,
    gather_list: list[Tensor] | None = None,
    dst: int = 0,
    group: None = None,
    async_op: bool = False,
) -> Work | None:
    """As `all_gather`, but only rank `dst` has a list."""
    _check("gather", group, tensor, root=dst)
    targets = _one_each("gather", gather_list, tensor) if rank() == dst else []
    for target, row in zip(targets, gathered(tensor, f"gather to rank {dst}")):
        target.detach().copy_(row)
    return _done(async_op)


def barrier(group: None = None, async_op: bool = False, device_ids: object = None) -> Work | None:
    """Wait until all ranks have come this far."""
    _check("barrier", group)
    communicate(zeros(1, dtype=dtypes.uint8, device="cpu"), Exchange("MAX", "barrier"))
    flush_deferred("the ranks meet at a barrier")
    return _done(async_op)


def gathered_objects(value: T, what: str) -> list[T]:
    """Return each rank's Python value, sent as a pickle."""
    flush_deferred("Python values are sent to other ranks")
    if not (communicator := current_communicator()):
        return [value]
    own = pickle.dumps(value)  # before the meeting, after which nothing may fail
    return list(map(pickle.loads, communicator.run(what, lambda: communicator.comm.allgather(own))))


def all_gather_object(object_list: list[Any], obj: Any, group: None = None) -> None:
    """Put rank i's object in entry i of the list."""
    _check("all_gather_object", group)
    _one_each("all_gather_object", object_list)
    object_list[:] = gathered_objects(obj, "all_gather_object")


def broadcast_object_list(
    object_list: list[Any], src: int = 0, group: None = None, device: object = None
) -> None:
    """Replace the list's entries by those of rank `src`'s."""
    _check("broadcast_object_list", group, root=src)
    own = object_list if rank() == src else None
    object_list[:] = gathered_objects(own, f"broadcast_object_list from rank {src}")[src] or []
