"""The choice of the engine that runs a cuDNN graph."""

from __future__ import annotations

import ctypes
import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

from nnframe.backends.cuda.libs.cudnn import api as cudnn
from nnframe.backends.cuda.libs.cudnn.api import Descriptor
from nnframe.backends.cuda.libs.cudnn.enums import Attr, HeurMode, Kind, NumericalNote, Type
from nnframe.backends.cuda.libs.cudnn.graph import (
    FORWARD,
    INPUT_GRADIENT,
    WEIGHT_GRADIENT,
    Operation,
    OperationGraph,
)
from nnframe.backends.cuda.runtime import autotune
from nnframe.backends.cuda.runtime.device import (
    capability,
)
from nnframe.backends.cuda.runtime.launch import Launch, Planned
from nnframe.backends.cuda.runtime.library import LibraryError
from nnframe.core import dtypes
from nnframe.core.settings import Settings
from nnframe.core.spec import Ints, Spec, channels_last, dense_strides
from nnframe.ops.nn.conv import Conv

CANDIDATES = 64  # asked of each heuristic
TIMED = 10  # of them, under `settings.benchmark`
SMALL_WORKSPACE = 1 << 28  # bytes that any engine may use; more only in proportion to its operands
MAX_NOTES = 32  # room for an engine's notes
CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION = 0
# Some engines compile a kernel for each size, in about 0.2 s. A filter gets that for so many sizes.
MAX_COMPILED = 4
_sizes: dict[Hashable, set[Ints]] = defaultdict(set)

# Of convolution engines. The first two lose precision. FFT and Winograd spread a NaN or a huge
# value beyond the filter's reach.
_BANNED_NOTES = (
    NumericalNote.DOWN_CONVERT_INPUTS,
    NumericalNote.REDUCED_PRECISION_REDUCTION,
    NumericalNote.FFT,
    NumericalNote.WINOGRAD,
    NumericalNote.WINOGRAD_TILE_4x4,
    NumericalNote.WINOGRAD_TILE_6x6,
    NumericalNote.WINOGRAD_TILE_13x13,
)


class Erratum(NamedTuple):
    """An engine that is known to be faulty."""

    operation: Operation
    engine: int
    versions: range  # of cuDNN
    capability: int | None = None  # of the only GPUs that are affected


# Those of PyTorch's list that concern convolutions in two dimensions.
_SINCE_9_23 = range(92300, 1 << 31)
ERRATA = (
    Erratum(FORWARD, 5, range(92301, 92400)),  # its results vary: pytorch#188318
    Erratum(FORWARD, 58, _SINCE_9_23, 120),  # illegal memory accesses: pytorch#191701
    Erratum(INPUT_GRADIENT, 63, _SINCE_9_23, 120),
    Erratum(WEIGHT_GRADIENT, 63, _SINCE_9_23, 120),
)


def _unless_refused(error: LibraryError) -> None:
    if not cudnn.refused(error):
        raise error


def _configs(graph: OperationGraph) -> Iterator[Descriptor]:
    """Yield the engine configurations that cuDNN's heuristics offer, the best first."""
    for mode in (HeurMode.INSTANT, HeurMode.FALLBACK):
        try:
            heuristic = Descriptor(Kind.ENGINEHEUR)
            heuristic.link(Attr.ENGINEHEUR_OPERATION_GRAPH, graph.finalize())
            heuristic.set(Attr.ENGINEHEUR_MODE, Type.HEUR_MODE, mode).finalize()
            yield from heuristic.descriptors(Attr.ENGINEHEUR_RESULTS, Kind.ENGINECFG, CANDIDATES)
        except LibraryError as error:
            _unless_refused(error)


def _faulty(which: Operation) -> list[int]:
    """Return the engines that must not run a pass with this cuDNN on this GPU."""
    known = (x for x in ERRATA if x.operation == which and cudnn.VERSION in x.versions)
    return [x.engine for x in known if x.capability in (None, capability())]


def _compiles(engine: Descriptor) -> bool:
    notes = engine.numbers(Attr.ENGINE_BEHAVIOR_NOTE, Type.BEHAVIOR_NOTE, MAX_NOTES)
    return CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION in notes


def _may_compile(which: Operation, conv: Conv, operands: tuple[Spec, ...]) -> bool:
    """Tell whether these sizes are among the first few that a filter meets."""
    weight = operands[2 if which == WEIGHT_GRADIENT else 1]
    seen, sizes = _sizes[which, conv, weight.shape, weight.dtype], operands[0].shape
    if len(seen) < MAX_COMPILED:
        seen.add(sizes)
    return sizes in seen


def _plans(
    graph: OperationGraph,
    settings: Settings,
    banned: Collection[int] = (),
    faulty: Collection[int] = (),
    max_workspace: float = math.inf,
    may_compile: bool = True,
) -> Iterator[Planned]:
    """Yield the plans that have no `banned` numerical note and fit in `max_workspace`.

    An engine that lacks a sub-library is skipped, and its error is raised only if no other works.
    """
    broken, found = None, False
    unwanted = {*banned, NumericalNote.NONDETERMINISTIC} if settings.repeatable else {*banned}
    for config in _configs(graph):
        try:
            (engine,) = config.descriptors(Attr.ENGINECFG_ENGINE, Kind.ENGINE)
            notes = engine.numbers(Attr.ENGINE_NUMERICAL_NOTE, Type.NUMERICAL_NOTE, MAX_NOTES)
            if unwanted.intersection(notes):
                continue
            if not may_compile and _compiles(engine):
                continue
            if faulty and engine.numbers(Attr.ENGINE_GLOBAL_INDEX, Type.INT64)[0] in faulty:
                continue
            plan = Descriptor(Kind.EXECUTION_PLAN).link(Attr.EXECUTION_PLAN_HANDLE, cudnn.handle())
            plan.link(Attr.EXECUTION_PLAN_ENGINE_CONFIG, config)
            (workspace,) = plan.finalize().numbers(Attr.EXECUTION_PLAN_WORKSPACE_SIZE, Type.INT64)
        except LibraryError as error:
            if cudnn.is_broken(error):
                broken = error
            else:
                _unless_refused(error)
            continue
        if workspace <= max_workspace:
            found = True
            yield _launch(graph, plan), workspace
    if broken and not found:
        raise broken


def _launch(graph: OperationGraph, plan: Descriptor) -> Launch:
    handle, count = cudnn.handle(), len(graph.operands)

    def launch(*words: int) -> None:
        pointers = *words[:count], *map(ctypes.addressof, graph.constants.values())
        workspace = words[count] if len(words) > count else 0
        handle.execute(plan, [*graph.operands, *graph.constants], pointers, workspace)

    return launch


def first(graph: OperationGraph, settings: Settings) -> Planned | None:
    with cudnn.handle().lock:
        return next(_plans(graph, settings), None)


def choose(
    which: Operation, conv: Conv, operands: tuple[Spec, ...], settings: Settings
) -> Planned | None:
    """Choose an engine for one pass of a convolution on channels-last (a, b, y), if one fits."""
    graph, order = OperationGraph(), channels_last(4)
    try:
        a, b, y = (graph.operand(x.shape, x.dtype, dense_strides(x.shape, order)) for x in operands)
        graph.convolve(which, conv, a, b, y)
    except LibraryError as error:
        _unless_refused(error)
        return None
    banned, faulty = list(_BANNED_NOTES), _faulty(which)
    if a.dtype is dtypes.float32 and not settings.tf32_cudnn:
        banned.append(NumericalNote.TENSOR_CORE)
    max_workspace = max(SMALL_WORKSPACE, 4 * sum(spec.nbytes for spec in operands))

    may_compile = settings.repeatable or _may_compile(which, conv, operands)

    def candidates(count: int) -> list[Planned]:
        plans = partial(_plans, graph, settings, banned, faulty, max_workspace)
        with cudnn.handle().lock:
            return list(islice(plans(may_compile), count)) or list(islice(plans(), count))

    rank = 0
    if autotune.is_wanted(settings):
        problem = cudnn.VERSION, which, conv, operands, banned, faulty, may_compile
        rank = autotune.fastest(problem, [x.nbytes for x in operands], lambda: candidates(TIMED))
    plans = candidates(rank + 1)
    return plans[-1] if plans else None
