"""Launches of persistent.cu, whose blocks wait for each other and so must all run at once."""

from __future__ import annotations

from typing import NamedTuple

from nnframe.backends.cuda.ops.rnn import persistent_config
from nnframe.backends.cuda.ops.rnn.persistent_config import Card, LaunchConfig, Problem
from nnframe.backends.cuda.runtime import cooperative, nvrtc
from nnframe.backends.cuda.runtime.device import capability, current_device, properties, sm_count
from nnframe.backends.cuda.runtime.launch import (
    CooperativeLaunch,
    Function,
    Launch,
    bind,
    clear,
    compiled,
)
from nnframe.core import dtypes
from nnframe.core.dtypes import DType
from nnframe.core.spec import Ints
from nnframe.ops.nn.recurrence import Pass

MIN_STEPS = 3  # that repay loading the weights


def card() -> Card:
    shared = properties(current_device())["sharedMemPerBlockOptin"]
    return Card(sm_count(), shared, capability() >= 90)


def has_tensor_cores(how: Pass, dtype: DType) -> bool:
    """Return whether the device, the dtype and the TF32 setting allow tensor cores."""
    return capability() >= 80 and (dtype.itemsize == 2 or (dtype is dtypes.float32 and how.tf32))


def candidates(how: Pass, dtype: DType, sizes: Ints, backward: bool) -> list[LaunchConfig]:
    """Return the launch configurations for `sizes`, (steps, batch, hidden), fastest first."""
    if not has_tensor_cores(how, dtype) or sizes[0] < MIN_STEPS:
        return []
    return persistent_config.candidates(
        Problem(sizes[1], sizes[2], dtype.itemsize, backward), card()
    )


def function_for(how: Pass, dtype: DType, config: LaunchConfig) -> Function:
    name = "persistent_backward" if config.problem.backward else "persistent_forward"
    kernel = f"{name}<{dtype.name}, nf::{how.cell.name}, {config.template_argument()}>"
    return compiled(nvrtc.read("persistent.cu"), kernel, nvrtc.FAST_DIVISION)


def _cooperative_launch(config: LaunchConfig) -> CooperativeLaunch:
    if config.clustered:
        return cooperative.in_clusters(config.shared_bytes, config.blocks)
    return cooperative.in_one_grid(config.shared_bytes)


def max_active_groups(config: LaunchConfig, function: Function) -> int:
    """Ask the driver how many groups of blocks of this configuration can run at once."""
    if config.clustered:
        return cooperative.resident_clusters(function, config.shared_bytes, config.blocks)
    return cooperative.resident_blocks(function, config.shared_bytes) // config.blocks


class Persistent(NamedTuple):
    config: LaunchConfig
    launch: Launch  # on all the operands of recurrence.cuh, and the workspace
    workspace: int


def plan(
    how: Pass, dtype: DType, sizes: Ints, config: LaunchConfig, words: int
) -> Persistent | None:
    function = function_for(how, dtype, config)
    if not (count := min(config.groups_needed, max_active_groups(config, function))):
        return None
    run = bind(
        function,
        count * config.blocks,
        words + 1,
        *sizes,
        how.reverse,
        cooperative=_cooperative_launch(config),
    )
    if not (nbytes := count * config.workspace_bytes):
        return Persistent(config, run, 0)

    def launch(*words: int) -> None:
        clear(words[-1], nbytes)
        run(*words)

    return Persistent(config, launch, nbytes)
