"""Recorded launches and the free lists, on a mock GPU that notes what the driver is given."""

import ctypes
import gc
import struct
import sys
import threading

import pytest

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import cuda
from nnframe.core import dispatch
from nnframe.core.runtime.plan import find_plan
from nnframe.ops.random import UNIFORM
from tests.backends.cuda.mock_gpu import H100, T4, Machine, cell, isolated
from tests.backends.cuda.test_mock_gpus import WithEngines

compiled_only = pytest.mark.skipif(dispatch.__file__.endswith(".py"), reason="nothing is compiled")
MIB = 1 << 20


def address(x):
    return x._storage.address


def empty(*shape, **options):
    return nf.empty(shape, **{"device": "cuda"} | options)


@isolated
def test_a_recorded_launch_gets_each_calls_words_stream_and_device():
    machine = Machine(H100, 2)
    side, _ = cuda.Stream("cuda:1"), empty(1)
    for stream in None, None, side, None:
        x = empty(8, device="cuda:1")
        with cuda.stream(stream):
            y = x * -2.5
        launched = machine.launches[-1]
        bits = int.from_bytes(struct.pack("d", -2.5), "little")
        assert launched.words[:3] == [address(x), bits, address(y)]
        assert launched[:3] == (side.cuda_stream if stream else 0, 1, 0)
    assert machine.device() == cuda.current_device() == 0


@isolated
def test_the_launches_of_one_kernel_share_its_workspace():
    machine = Machine(H100)
    for _ in range(3):
        x = empty(1 << 22)
        total = x.sum()
        first, second = (launched.words for launched in machine.launches[-2:])
        assert (first[0], first[1], second[1]) == (address(x), second[0], address(total))


@isolated
def test_small_calls_are_one_launch_with_short_parameters():
    machine = Machine(H100)
    x = empty(8, 8)
    calls = x.mean, lambda: x.max(1), lambda: nf.rand_like(x), lambda: nf.stack(x.unbind())
    for call in calls:
        call(), machine.launches.clear(), call()
        assert [len(launched.words) < 64 for launched in machine.launches] == [True]


@isolated
def test_a_kernel_is_the_same_key_after_its_first_launch():
    Machine(H100)
    x = empty(8)
    kernel = find_plan(UNIFORM, x._spec, None, [empty(2, dtype=nf.int64)]).kernel
    known = {kernel}
    kernel.launch(address(x), address(x))
    assert kernel in known


@isolated
def test_only_a_graph_uses_programmatic_launch():
    machine = Machine(H100)
    x, step = empty(8), nf.compile(lambda x: x.sin().cumsum(0))
    x.sin().cumsum(0)
    for _ in range(5):
        step(x)
    x.sin()
    assert machine.calls["cuGraphLaunch"]
    assert {(bool(each.stream), each.attributes) for each in machine.launches} == {(0, 0), (1, 1)}


@isolated
def test_the_libraries_get_each_calls_operands():
    machine, seen = WithEngines(T4), {}
    x, w, images, filters = empty(4, 8), empty(8, 8), empty(2, 1, 5, 5), empty(1, 1, 3, 3)
    F.conv2d(images, filters), F.linear(x, w, w[0])

    def note(descriptor, attribute, type, count, data):
        seen[attribute] = (ctypes.c_uint64 * count).from_address(data)[:]

    machine.cudnnBackendSetAttribute = note
    machine.cublasLtMatmulDescSetAttribute = lambda *a: seen.update(bias=cell(a[2]).value)
    machine.cublasLtMatmul = lambda *a: seen.update(gemm=(a[3], a[5], a[10]))
    machine.calls.clear()
    for bias in empty(8), empty(8):
        y = F.linear(x, w, bias)
        assert (seen["gemm"], seen["bias"]) == (tuple(map(address, (w, x, y))), address(bias))
        y = F.conv2d(images, filters)
        assert list(map(address, (images, filters, y))) in seen.values()
    steps = "CreateDescriptor", "Execute", "DestroyDescriptor"
    assert [machine.calls[f"cudnnBackend{step}"] for step in steps] == [2, 2, 2]

    machine.cublasLtMatmul = lambda *_: 13
    with pytest.raises(RuntimeError, match="cublasLtMatmul failed: status 13"):
        F.linear(x, w, bias)
    del machine.cublasLtMatmul
    F.linear(x, w, bias)  # the lock is free


@isolated
def test_item_reads_an_element_and_raises_a_device_assert():
    machine = Machine(H100)
    x, sources = empty(4), []
    x[nf.zeros(1, dtype=nf.int64, device="cuda")]

    def copy(target, source, nbytes, stream):
        sources.append(source)
        ctypes.memmove(target, struct.pack("f", 1.5), nbytes)

    machine.cuMemcpyDtoHAsync_v2 = copy
    assert (x[2].item(), sources) == (1.5, [address(x) + 8])
    cuda.streams.runtime.device_assert._flags[0].report[:] = 1, 7, 4
    with pytest.raises(IndexError, match="index 7"):
        x[2].item()
    assert x[2].item() == 1.5


@compiled_only
@isolated
def test_a_small_call_runs_no_python_of_the_back_end():
    WithEngines(H100)
    x, images, filters, files = empty(8, 8), empty(2, 2, 5, 5), empty(2, 1, 3, 3), set()
    for profile in *[None] * 4, lambda frame, *_: files.add(frame.f_code.co_filename):
        sys.setprofile(profile)
        x + x, x @ x, x.softmax(1), F.layer_norm(x, (8,)), F.conv2d(images, filters, groups=2)
    sys.setprofile(None)
    assert files and not [name for name in files if "nnframe/backends" in name]


@compiled_only
@isolated
def test_a_block_is_reused_only_on_its_stream_and_from_the_default_pool():
    machine = Machine(H100)
    first = address(empty(100))
    with cuda.Stream():
        assert address(empty(100)) != first
    assert address(empty(1000)) != first
    usual, machine.malloc = machine.malloc, "a private pool's"
    assert address(empty(100)) != first
    machine.malloc = usual
    assert address(empty(101)) == first
    found = []
    worker = threading.Thread(target=lambda: found.append(address(empty(100))))
    worker.start()
    worker.join()
    assert found == [first]


@isolated
def test_a_block_that_another_stream_uses_is_not_reused():
    machine = Machine(H100)
    x, side = empty(100), cuda.Stream()
    machine.is_idle = False
    x.record_stream(side)
    x.cycle, used = x, address(x)
    del x
    gc.collect()
    assert address(empty(100)) != used


@isolated
def test_listed_blocks_count_as_reserved_and_not_as_allocated():
    machine = Machine(H100)
    for count in 3, 2, 5:
        cuda.reset_peak_memory_stats()
        [empty(MIB // 4) for _ in range(count)]
        assert (cuda.memory_allocated(), cuda.max_memory_allocated()) == (0, count * MIB)
    assert cuda.memory_reserved() == machine.pooled
    cuda.empty_cache()
    assert (machine.pooled, cuda.max_memory_reserved()) == (0, 5 * MIB)

    [empty(MIB // 4) for _ in range(200)]
    assert machine.pooled <= 64 * MIB
    x = empty(10)
    cuda.set_memory_caching(False)
    del x
    empty(10)
    assert machine.pooled == 0


@isolated
def test_listed_blocks_are_given_up_before_a_tensor_is_evicted():
    Machine(T4._replace(memory=32 * MIB))
    kept = empty(MIB // 4)
    [empty(MIB // 4) for _ in range(30)]
    large = empty(30 * MIB // 4)
    assert cuda.memory_stats()["num_evictions"] == 0
    with pytest.warns(RuntimeWarning, match="is full"):
        more = [empty(MIB // 4) for _ in range(4)]
    assert cuda.memory_allocated() == sum(x.nbytes for x in (kept, large, *more) if not is_out(x))


def is_out(x):
    return x._storage.evicted is not None
