"""Launching persistent.cu, whose blocks wait for each other and so must all be running at once."""

from __future__ import annotations

import ctypes
import struct
from ctypes import byref
from typing import NamedTuple

from nnframe.backends.cuda.ops.rnn import persistent_config
from nnframe.backends.cuda.ops.rnn.persistent_config import Card, Problem, Team
from nnframe.backends.cuda.runtime import nvrtc
from nnframe.backends.cuda.runtime.device import (
    api,
    capability,
    current_device,
    get_current_stream,
    processors,
    properties,
)
from nnframe.backends.cuda.runtime.launch import Function, Launch, Together, bind, compiled, declare
from nnframe.backends.cuda.runtime.library import LibraryError
from nnframe.core import dtypes
from nnframe.core.dtypes import DType
from nnframe.core.spec import Ints
from nnframe.ops.nn.recurrence import Pass

FEWEST_STEPS = 3  # that repay loading the weights

# From cuda.h.
CU_LAUNCH_ATTRIBUTE_COOPERATIVE = 2
CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION = 4
CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 14

_set_attribute = declare("cuFuncSetAttribute", "pii")
_count_blocks = declare("cuOccupancyMaxActiveBlocksPerMultiprocessor", "ppil")
_count_clusters = declare("cuOccupancyMaxActiveClusters", "ppp")


def card() -> Card:
    shared = properties(current_device())["sharedMemPerBlockOptin"]
    return Card(processors(), shared, capability() >= 90)


def has_tensor_cores(how: Pass, dtype: DType) -> bool:
    """Whether they may do the products."""
    return capability() >= 80 and (dtype.itemsize == 2 or (dtype is dtypes.float32 and how.tf32))


def candidates(how: Pass, dtype: DType, sizes: Ints, backward: bool) -> list[Team]:
    """For (steps, batch, hidden)."""
    if not has_tensor_cores(how, dtype) or sizes[0] < FEWEST_STEPS:
        return []
    return persistent_config.candidates(
        Problem(sizes[1], sizes[2], dtype.itemsize, backward), card()
    )


def function_for(how: Pass, dtype: DType, team: Team) -> Function:
    name = "resident_backward" if team.problem.backward else "resident_forward"
    kernel = f"{name}<{dtype.name}, nf::{how.cell.name}, {team.spelled()}>"
    return compiled(nvrtc.read("persistent.cu"), kernel, "--prec-div=false")


def _together(team: Team) -> Together:
    if team.clustered:
        attribute = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, team.blocks, 1, 1
    else:
        attribute = CU_LAUNCH_ATTRIBUTE_COOPERATIVE, 1, 0, 0
    return Together(
        team.shared_bytes, ctypes.create_string_buffer(struct.pack("q3I52x", *attribute))
    )


def room_for(team: Team, function: Function) -> int:
    """How many such teams the driver says that the GPU runs at once."""
    count, together = ctypes.c_int(), _together(team)
    _set_attribute(
        function.address, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, team.shared_bytes
    )
    if not team.clustered:
        _count_blocks(byref(count), function.address, nvrtc.THREADS, team.shared_bytes)
        return count.value * processors() // team.blocks
    _set_attribute(function.address, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)
    config = together.geometry(team.blocks) + struct.pack("Q", 0) + together.attributes()
    try:
        _count_clusters(byref(count), function.address, config)
    except LibraryError:  # a size of cluster that this card does not have
        return 0
    return count.value


class Resident(NamedTuple):
    team: Team
    launch: Launch  # on all the operands of recurrence.cuh, and the workspace
    workspace: int


def plan(how: Pass, dtype: DType, sizes: Ints, team: Team, words: int) -> Resident | None:
    function = function_for(how, dtype, team)
    if not (count := min(team.needed, room_for(team, function))):
        return None
    run = bind(
        function, count * team.blocks, words + 1, *sizes, how.reverse, together=_together(team)
    )
    if not (nbytes := count * team.mail_bytes):
        return Resident(team, run, 0)

    def launch(*words: int) -> None:
        api.memsetAsync(words[-1], 0, nbytes, get_current_stream().ptr)
        run(*words)

    return Resident(team, launch, nbytes)
