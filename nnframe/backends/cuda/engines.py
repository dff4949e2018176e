"""One pass of a convolution as a cuDNN graph, and the choice of the engine that runs it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from cupy.cuda import alloc

from nnframe.backends.cuda import cudnn, disk
from nnframe.backends.cuda.cudnn import Descriptor, Type
from nnframe.backends.cuda.graph import Graph, Task
from nnframe.backends.cuda.launch import Launch
from nnframe.backends.cuda.library import LibraryError
from nnframe.backends.cuda.runtime import (
    Event,
    api,
    current_device,
    get_current_stream,
    get_elapsed_time,
    properties,
)
from nnframe.core import dtypes
from nnframe.core.settings import Settings
from nnframe.core.spec import Spec, channels_last, dense_strides
from nnframe.ops.conv import Conv

CANDIDATES = 64  # asked of each heuristic
TIMED = 10  # of them, under `settings.benchmark`
SMALL_WORKSPACE = 1 << 28  # bytes that any engine may use; more only in proportion to its operands

# From cudnn_graph.h: the kinds of descriptor, their attributes, and values.
CONVOLUTION, ENGINE, CONFIG, HEURISTIC, PLAN, GRAPH, PACK, TENSOR = 1, 2, 3, 4, 5, 15, 16, 17
COMPUTE_TYPE, MODE, DILATION, STRIDE, PADDING_AFTER, PADDING_BEFORE, RANK = range(100, 107)
HEURISTIC_MODE, HEURISTIC_GRAPH, HEURISTIC_RESULTS = range(200, 203)
CONFIG_ENGINE, ENGINE_NOTES = 300, 1303
PLAN_HANDLE, PLAN_CONFIG, PLAN_WORKSPACE = range(400, 403)
GRAPH_HANDLE, GRAPH_OPERATIONS = 800, 801
TENSOR_ALIGNMENT, TENSOR_TYPE, TENSOR_SHAPE, TENSOR_STRIDES, TENSOR_ID = 900, 901, 902, 903, 906
PACK_IDS, PACK_POINTERS, PACK_WORKSPACE = 1000, 1001, 1003
CROSS_CORRELATION, INSTANT, FALLBACK = 1, 0, 2
TENSOR_CORE, NARROWS_INPUTS, NARROW_SUMS, NONDETERMINISTIC, MOST_NOTES = 0, 1, 2, 4, 32

_execute = cudnn.declare("cudnnBackendExecute", "ppp")


class Pass(NamedTuple):
    """An operation's kind of descriptor, and its attributes."""

    kind: int
    alpha: int
    beta: int
    convolution: int
    operands: tuple[int, int, int]  # the two inputs in our ops' order, and the output


FORWARD = Pass(10, 700, 701, 702, (704, 703, 705))
INPUT_GRADIENT = Pass(12, 706, 707, 708, (711, 709, 710))
WEIGHT_GRADIENT = Pass(11, 712, 713, 714, (717, 716, 715))


def _tensor(spec: Spec, identity: int) -> Descriptor:
    tensor = Descriptor(TENSOR).set(TENSOR_ID, Type.INT64, identity)
    tensor.set(TENSOR_TYPE, Type.DATA_TYPE, cudnn.TYPES[spec.dtype])
    tensor.set(TENSOR_SHAPE, Type.INT64, *spec.shape)
    tensor.set(TENSOR_STRIDES, Type.INT64, *dense_strides(spec.shape, channels_last(4)))
    return tensor.set(TENSOR_ALIGNMENT, Type.INT64, 16).finalize()


def _graph(which: Pass, conv: Conv, operands: tuple[Spec, ...]) -> Descriptor:
    """cuDNN reads the number of groups off the shapes."""
    compute = operands[0].dtype.compute
    convolution = Descriptor(CONVOLUTION).set(RANK, Type.INT64, 2)
    convolution.set(COMPUTE_TYPE, Type.DATA_TYPE, cudnn.TYPES[compute])
    convolution.set(MODE, Type.CONVOLUTION_MODE, CROSS_CORRELATION)
    convolution.set(STRIDE, Type.INT64, *conv.stride).set(DILATION, Type.INT64, *conv.dilation)
    for side in (PADDING_BEFORE, PADDING_AFTER):
        convolution.set(side, Type.INT64, *conv.padding)

    scalar = Type.DOUBLE if compute is dtypes.float64 else Type.FLOAT
    operation = Descriptor(which.kind).link(which.convolution, convolution.finalize())
    for identity, (attribute, spec) in enumerate(zip(which.operands, operands), 1):
        operation.link(attribute, _tensor(spec, identity))
    operation.set(which.alpha, scalar, 1).set(which.beta, scalar, 0).finalize()
    graph = Descriptor(GRAPH).link(GRAPH_HANDLE, cudnn.handle())
    return graph.link(GRAPH_OPERATIONS, operation).finalize()


def _unless_refused(error: LibraryError) -> None:
    if not cudnn.refused(error):
        raise error


def _configs(which: Pass, conv: Conv, operands: tuple[Spec, ...]) -> Iterator[Descriptor]:
    """The engines' configurations, the most promising first."""
    for mode in (INSTANT, FALLBACK):
        try:
            heuristic = Descriptor(HEURISTIC).link(HEURISTIC_GRAPH, _graph(which, conv, operands))
            heuristic.set(HEURISTIC_MODE, Type.HEURISTIC_MODE, mode).finalize()
            yield from heuristic.descriptors(HEURISTIC_RESULTS, CONFIG, CANDIDATES)
        except LibraryError as error:
            _unless_refused(error)


def _plans(
    which: Pass, conv: Conv, operands: tuple[Spec, ...], settings: Settings
) -> Iterator[tuple[Launch, int]]:
    banned = {NARROWS_INPUTS, NARROW_SUMS}
    if operands[0].dtype is dtypes.float32 and not settings.tf32_cudnn:
        banned.add(TENSOR_CORE)
    if settings.deterministic:
        banned.add(NONDETERMINISTIC)
    room = max(SMALL_WORKSPACE, 4 * sum(spec.nbytes for spec in operands))
    for config in _configs(which, conv, operands):
        try:
            (engine,) = config.descriptors(CONFIG_ENGINE, ENGINE)
            if banned.intersection(engine.numbers(ENGINE_NOTES, Type.NUMERICAL_NOTE, MOST_NOTES)):
                continue
            plan = Descriptor(PLAN).link(PLAN_HANDLE, cudnn.handle()).link(PLAN_CONFIG, config)
            (workspace,) = plan.finalize().numbers(PLAN_WORKSPACE, Type.INT64)
        except LibraryError as error:
            _unless_refused(error)
            continue
        if workspace <= room:
            yield _launch(plan), workspace


def _launch(plan: Descriptor) -> Launch:
    handle = cudnn.handle()

    @lru_cache(maxsize=64)  # a training loop gets the same few addresses again and again
    def pack(a: int, b: int, y: int, workspace: int) -> Descriptor:
        pack = Descriptor(PACK).set(PACK_IDS, Type.INT64, 1, 2, 3)
        pack.set(PACK_POINTERS, Type.POINTER, a, b, y)
        return pack.set(PACK_WORKSPACE, Type.POINTER, workspace).finalize()

    def launch(a: int, b: int, y: int, workspace: int = 0) -> None:
        operands = pack(a, b, y, workspace)
        handle.run(_execute, plan.address, operands.address)

    return launch


def _time(launch: Launch, sizes: list[int]) -> float:
    with suppress(MemoryError):
        stream, buffers = get_current_stream(), [alloc(size) for size in sizes]
        words = [buffer.ptr for buffer in buffers]
        for address, size in zip(words[:2], sizes):
            api.memsetAsync(address, 0, size, stream.ptr)
        launch(*words)  # the first run loads the engine
        # In a graph, as a small convolution takes less time than its launch.
        graph = Graph([Task(lambda: launch(*words), range(i)) for i in range(3)])
        graph.launch(stream.ptr)
        start = stream.record(Event())
        graph.launch(stream.ptr)
        end = stream.record(Event())
        end.synchronize()
        return float(get_elapsed_time(start, end))
    return float("inf")


def choose(
    which: Pass, conv: Conv, operands: tuple[Spec, ...], settings: Settings
) -> tuple[Launch, int] | None:
    """A launch on (a, b, y, workspace), all channels-last, and its workspace, if an engine fits."""
    timed = (
        settings.benchmark
        and not settings.deterministic
        and not get_current_stream().is_capturing()
    )

    def candidates(count: int) -> list[tuple[Launch, int]]:
        with cudnn.handle().lock:
            return list(islice(_plans(which, conv, operands, settings), count))

    def fastest() -> bytes:
        sizes = [spec.nbytes for spec in operands]
        times = [_time(launch, [*sizes, workspace]) for launch, workspace in candidates(TIMED)]
        return bytes([times.index(min(times)) if times else 0])

    rank = 0
    if timed:  # the heuristics' order is fixed for one card and one cuDNN
        machine = (properties(current_device())["name"], cudnn.VERSION)
        (rank,) = disk.cached((machine, which, conv, operands, settings.tf32_cudnn), fastest)
    plans = candidates(rank + 1)
    return plans[-1] if plans else None
