"""Devices, streams, asynchronous copies, and memory that is shared with CuPy."""

import gc
import threading
from types import SimpleNamespace

import pytest

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import cuda
from nnframe.backends import cuda as internals
from nnframe.errors import DeviceError
from tests.support.backends import forget_plans

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("true_float32")]


def keep_busy():
    """Queue some milliseconds of work, so that the host runs ahead of the current stream."""
    x = nf.ones(4096, 4096, device="cuda")
    for _ in range(10):
        x @ x


def test_facts_about_the_device():
    free, total = cuda.mem_get_info()
    card = cuda.get_device_properties("cuda:0")
    assert 0 < free <= total == card.total_memory
    assert (card.name, (card.major, card.minor)) == (
        cuda.get_device_name(0),
        cuda.get_device_capability(),
    )
    with pytest.raises(DeviceError, match="expected a GPU"):
        cuda.synchronize("cpu")


def test_every_gpu_works_from_every_other():
    for current in range(cuda.device_count()):
        for index in range(cuda.device_count()):
            with cuda.device(current):
                x = nf.ones(3, 3, device="cuda").to(f"cuda:{index}")
                assert ((x @ x + 1).sum().item(), x.device.index) == (36, index)
                assert cuda.current_device() == current


def test_the_paths_for_several_gpus_run_on_one(monkeypatch):
    from nnframe.backends.cuda import backend
    from nnframe.backends.cuda.runtime import transfer

    monkeypatch.setattr(backend, "device_count", lambda: 2)
    forget_plans()
    source, target = nf.arange(5, device="cuda:0"), nf.zeros(5, dtype=nf.int64, device="cuda:0")
    transfer._between_gpus(40, 0, 0)(source.data_ptr(), target.data_ptr())
    assert target.tolist() == [0, 1, 2, 3, 4]


def test_threads_launch_at_once():
    x, totals = nf.ones(64, 64, device="cuda"), {}

    def work(i):
        bias = nf.full((64,), float(i), device="cuda")
        totals[i] = sum(F.linear(x, x, bias).mean() for _ in range(50)).item()

    threads = [threading.Thread(target=work, args=(i,)) for i in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert totals == {i: 50 * (64 + i) for i in range(4)}


def test_streams_and_events_order_work():
    side, start, end = cuda.Stream(), cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
    x = nf.zeros(1000, device="cuda")
    side.wait_stream(cuda.current_stream())
    with cuda.stream(side):
        assert cuda.current_stream() == side != cuda.default_stream()
        start.record()
        keep_busy()
        x += 1
        end.record()
    assert cuda.current_stream() == cuda.default_stream()
    cuda.current_stream().wait_event(end)
    assert x.sum().item() == 1000
    assert side.query()
    assert start.elapsed_time(end) > 0


def test_backward_waits_for_a_forward_pass_on_another_stream():
    x, side = nf.ones(1000, device="cuda", requires_grad=True), cuda.Stream()
    for factor in (2, 3, 4):
        x.grad = None
        side.wait_stream(cuda.current_stream())
        with side:
            keep_busy()
            loss = (x * factor).square().sum()
        loss.backward()
        assert x.grad.unique().tolist() == [2 * factor**2]


def test_memory_that_another_stream_reads_is_not_reused():
    side = cuda.Stream()
    for _ in range(2):  # the second round has nothing to prepare, so the host runs ahead
        x = nf.full((1 << 20,), 1.0, device="cuda")
        side.wait_stream(cuda.current_stream())
        with side:
            keep_busy()
            total = x.sum()
        x.record_stream(side)
        del x
        nf.full((1 << 20,), 2.0, device="cuda")
        side.synchronize()
        assert total.item() == 1 << 20


@pytest.mark.parametrize("pinned", [True, False])
def test_the_source_of_an_asynchronous_copy_may_be_dropped(pinned):
    keep_busy()
    copies = []
    for value in range(20):
        source = nf.full((1000,), value)
        source = source.pin_memory() if pinned else source
        copies.append(source[1:].to("cuda", non_blocking=True))
        del source
    assert [copy.sum().item() for copy in copies] == [999 * value for value in range(20)]


def test_a_copy_from_pinned_memory_holds_it_instead_of_waiting():
    source, held = nf.ones(1000).pin_memory(), internals.runtime.device._held
    source[5:].to("cuda", non_blocking=True)
    assert held[-1][1] is source._storage.owner
    cuda.synchronize()
    assert not held


@pytest.mark.parametrize("dtype", [nf.float32, nf.bfloat16, nf.int16])
def test_cupy_and_dlpack_share_memory(dtype):
    import cupy

    x = nf.arange(24, device="cuda").to(dtype).view(4, 6)[1:, ::2]
    for other in (x.cupy(), cupy.from_dlpack(x)):
        assert other.data.ptr == x.data_ptr()
        for back in (nf.as_tensor(other), nf.from_dlpack(other)):
            assert (back.data_ptr(), back.dtype, back.tolist()) == (x.data_ptr(), dtype, x.tolist())


def test_arrays_keep_their_memory_and_may_be_flipped():
    import cupy

    exported = nf.arange(5, device="cuda").cupy()
    gc.collect()
    nf.zeros(5, dtype=nf.int64, device="cuda")
    assert nf.as_tensor(exported[::-1]).tolist() == [4, 3, 2, 1, 0]
    foreign = SimpleNamespace(__cuda_array_interface__=exported.__cuda_array_interface__)
    nf.as_tensor(foreign).add_(1)
    assert cupy.asnumpy(exported).tolist() == [1, 2, 3, 4, 5]
