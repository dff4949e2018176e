"""The interface of `torch.profiler`."""

import gzip
import json
import time

import pytest
import torch

import nnframe as nf
from nnframe import profiler
from nnframe.core import modes
from nnframe.profiler import legacy, profile, ranges, record_function


@pytest.mark.parametrize(
    "more", [{}, {"repeat": 2, "skip_first": 3}, {"skip_first": 1, "skip_first_wait": 1}]
)
def test_schedules_are_pytorchs(more):
    ours, theirs = (
        x.schedule(wait=2, warmup=1, active=2, **more) for x in (profiler, torch.profiler)
    )
    assert [ours(i).name for i in range(20)] == [theirs(i).name for i in range(20)]


def test_ranges_hold_their_launches(maybe_compile):
    @record_function("inner")
    def inner(x):
        time.sleep(0.002)
        return x @ nf.ones(x.shape[1], 5)

    step = maybe_compile(lambda x: inner(x).sum())
    step(nf.ones(2, 3))
    options = {"record_shapes": True, "with_flops": True, "profile_memory": True}
    with profile(**options) as run, record_function("outer"):
        step(nf.ones(2, 3)), step(nf.ones(2, 4))
    rows = {row.key: row for row in run.key_averages()}
    outer, within, product = rows["outer"], rows["inner"], rows["matmul"]
    assert (outer.count, within.count, product.count, product.flops) == (1, 2, 2, 140)
    assert outer.cpu_time_total > within.cpu_time_total > 4000 + product.cpu_time_total
    assert run.key_averages().self_cpu_time_total == pytest.approx(outer.cpu_time_total)
    assert outer.cpu_memory_usage > within.cpu_memory_usage >= product.self_cpu_memory_usage == 80
    by_shape = run.key_averages(group_by_input_shape=True)
    assert "[[2, 4], [4, 5]]" in by_shape.table(sort_by="self_cuda_time_total")
    lines = by_shape.table(sort_by="cpu_time_total", row_limit=2).splitlines()
    assert [line.split()[0] for line in lines] == ["Name", "outer", "inner", "Self"]
    with pytest.raises(ValueError, match="sort_by"):
        by_shape.table(sort_by="speed")


def test_each_cycle_writes_its_own_trace(tmp_path):
    schedule = profiler.schedule(wait=1, warmup=1, active=2, repeat=2)
    handler = profiler.tensorboard_trace_handler(tmp_path, use_gzip=True)
    with profile(schedule=schedule, on_trace_ready=handler, record_shapes=True) as run:
        with pytest.raises(ValueError, match="no step has been recorded"):
            run.events()
        for i in range(10):
            nf.ones(i + 1).exp()
            run.step()
    assert not modes.observers and not ranges.listeners
    texts = [gzip.decompress(path.read_bytes()) for path in sorted(tmp_path.iterdir())]
    traces = [json.loads(text)["traceEvents"] for text in texts]
    shapes = [[x["args"]["Input Dims"] for x in trace if x["name"] == "exp"] for trace in traces]
    assert shapes == [[[[3]], [[4]]], [[[7]], [[8]]]]
    assert {row.key: row.count for row in run.key_averages()}["ProfilerStep*"] == 2


def test_the_older_interface():
    with legacy.profile(use_cuda=False, record_shapes=True) as run, legacy.profile(False) as off:
        nf.ones(3).exp()
    assert off is None and "[[3]]" in str(run) and not modes.observers
    assert run.function_events[-1].name == "exp" and run.self_cpu_time_total > 0
