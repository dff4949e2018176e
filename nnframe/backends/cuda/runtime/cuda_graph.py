"""CUDA graphs, captured from launches whose dependencies are given one by one."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Iterable, Sequence
from ctypes import byref, c_size_t, c_void_p
from functools import cache
from typing import NamedTuple

from nnframe.backends.cuda.runtime.device import (
    Stream,
    api,
    capability,
    capture_lock,
    current_device,
    get_current_stream,
)
from nnframe.backends.cuda.runtime.launch import declare
from nnframe.backends.cuda.runtime.library import Resource
from nnframe.backends.cuda.runtime.memset_nodes import drop_memsets
from nnframe.backends.cuda.runtime.routine import Routine, set_programmatic_stream
from nnframe.backends.cuda.runtime.steps import STREAM, c_step

# From cuda.h.
CU_STREAM_CAPTURE_MODE_RELAXED = 2
CU_STREAM_SET_CAPTURE_DEPENDENCIES = 1
_KERNEL_PARAMS, _EXTRA = 5, 6  # fields of a CUDA_KERNEL_NODE_PARAMS, counted in words

_begin = declare("cuStreamBeginCapture_v2", "pi")
_end = declare("cuStreamEndCapture", "pp")
_capture_info = declare("cuStreamGetCaptureInfo_v2", "pppppp")
_set_dependencies = declare("cuStreamUpdateCaptureDependencies", "ppli")
_instantiate = declare("cuGraphInstantiateWithFlags", "ppl")
_destroy, _destroy_executable = declare("cuGraphDestroy", "p"), declare("cuGraphExecDestroy", "p")
_get_parameters = declare("cuGraphKernelNodeGetParams_v2", "pp")
_set_parameters = declare("cuGraphExecKernelNodeSetParams_v2", "ppp")
_launch = declare("cuGraphLaunch", "pp")


class Task(NamedTuple):
    run: Callable[[], object]  # launches on the current stream
    after: Iterable[int]  # earlier tasks


def _transitive_reduction(tasks: Sequence[Task]) -> list[list[int]]:
    """Return each task's dependencies without those that others imply, as each edge costs time."""
    ancestors: list[int] = []  # a bit for each task
    direct: list[list[int]] = []
    for task in tasks:
        kept, implied = [], 0
        for earlier in sorted(task.after, reverse=True):
            if not implied >> earlier & 1:
                kept.append(earlier)
                implied |= ancestors[earlier] | 1 << earlier
        ancestors.append(implied)
        direct.append(kept)
    return direct


@cache
def _capture_stream(index: int) -> Stream:
    return Stream(non_blocking=True)


def _last_nodes(stream: int) -> list[int]:
    nodes, count = ctypes.POINTER(c_void_p)(), c_size_t()
    _capture_info(stream, byref(ctypes.c_int()), None, None, byref(nodes), byref(count))
    return [nodes[i] for i in range(count.value)]


class Graph:
    """A CUDA graph of tasks. Capturing it runs nothing.

    All tasks are captured on one stream, whose dependencies are replaced before each. So libraries
    see only that stream, and the graph still has parallel branches. `cleared` are the addresses of
    workspaces that the first task zeroes, and that serve one task each.
    """

    def __init__(self, tasks: Sequence[Task], cleared: range = range(0)) -> None:
        self._ends: list[list[int]] = []
        stream, current = _capture_stream(current_device()), get_current_stream()
        with capture_lock:
            _begin(stream.ptr, CU_STREAM_CAPTURE_MODE_RELAXED)
            try:
                stream.use()
                if capability() >= 90 and api.driverGetVersion() >= 12030:
                    set_programmatic_stream(stream.ptr)  # see common.cuh
                for task, after in zip(tasks, _transitive_reduction(tasks)):
                    self._wait_for(stream.ptr, after)
                    task.run()
                    self._ends.append(_last_nodes(stream.ptr))
            finally:
                set_programmatic_stream(None)
                current.use()
                self._graph = Resource(lambda out: _end(stream.ptr, out), _destroy)
        if cleared:
            drop_memsets(self._graph.address, cleared, {x for ends in self._ends for x in ends})
        self._executable = Resource(
            lambda out: _instantiate(out, self._graph, 0), _destroy_executable
        )
        self.launch = Routine([c_step(_launch, self._executable.address, STREAM)], 0)

    def _wait_for(self, stream: int, tasks: Iterable[int]) -> None:
        nodes = list({node: None for task in tasks for node in self._ends[task]})
        array = (c_void_p * len(nodes))(*nodes)
        _set_dependencies(stream, array, len(nodes), CU_STREAM_SET_CAPTURE_DEPENDENCIES)

    def patcher(self, task: int, words: Sequence[int]) -> Callable[[list[int]], None]:
        """Return a function that replaces the first words of a task's parameter.

        The task must be one kernel, whose only parameter is `words`. Launches that are already
        queued keep the old values.
        """
        (node,), executable, current = self._ends[task], self._executable, list(words)
        description = (c_void_p * 9)()  # a CUDA_KERNEL_NODE_PARAMS
        _get_parameters(node, description)
        parameter = (ctypes.c_uint64 * len(words))(*words)
        pointers = (c_void_p * 1)(ctypes.addressof(parameter))

        def patch(first: list[int]) -> None:
            if first != current[: len(first)]:
                struct.pack_into(f"{len(first)}Q", parameter, 0, *first)
                description[_KERNEL_PARAMS], description[_EXTRA] = ctypes.addressof(pointers), None
                _set_parameters(executable.address, node, description)
                current[: len(first)] = first

        return patch
