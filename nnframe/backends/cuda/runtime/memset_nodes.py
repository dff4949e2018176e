"""Removes the memsets with which libraries clear a counter in their workspace before a kernel.

Between two kernels of a graph, such a node leaves an H100 idle for 9 µs. If each launch has a
workspace of its own, one memset at the graph's start serves them all.
"""

from __future__ import annotations

import ctypes
from collections.abc import Collection
from ctypes import byref, c_size_t, c_void_p
from typing import Any

from nnframe.backends.cuda.runtime.launch import declare

CU_GRAPH_NODE_TYPE_MEMSET = 2

_nodes = declare("cuGraphGetNodes", "ppp")
_type_of = declare("cuGraphNodeGetType", "pp")
_parameters_of = declare("cuGraphMemsetNodeGetParams", "pp")
_dependencies = declare("cuGraphNodeGetDependencies", "ppp")
_dependents = declare("cuGraphNodeGetDependentNodes", "ppp")
_add_edges = declare("cuGraphAddDependencies", "pppl")
_destroy = declare("cuGraphDestroyNode", "p")


class _Memset(ctypes.Structure):
    _fields_ = (
        ("address", ctypes.c_uint64),
        ("pitch", c_size_t),
        ("value", ctypes.c_uint),
        ("itemsize", ctypes.c_uint),
        ("width", c_size_t),
        ("height", c_size_t),
    )


def _listed(query: Any, subject: int) -> list[int]:
    query(subject, None, byref(count := c_size_t()))
    found = (c_void_p * count.value)()
    if found:
        query(subject, found, byref(count))
    return list(found)


def _clears(node: int, cleared: range) -> bool:
    _type_of(node, byref(kind := ctypes.c_int()))
    if kind.value != CU_GRAPH_NODE_TYPE_MEMSET:
        return False
    _parameters_of(node, byref(memset := _Memset()))
    return not memset.value and memset.height == 1 and memset.address in cleared


def drop_memsets(graph: int, cleared: range, task_ends: Collection[int]) -> None:
    """Drop the memsets of addresses that are `cleared` already, where they begin a task."""
    for node in _listed(_nodes, graph):
        if node in task_ends or not _clears(node, cleared):
            continue
        before = _listed(_dependencies, node)
        if all(earlier in task_ends for earlier in before):
            for later in _listed(_dependents, node):
                for earlier in before:
                    _add_edges(graph, byref(c_void_p(earlier)), byref(c_void_p(later)), 1)
            _destroy(node)
