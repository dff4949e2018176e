"""Tensors that several processes share, and `spawn`."""

import gc
import os
import pickle
import signal
import time
from multiprocessing.reduction import ForkingPickler

import pytest

import nnframe as nf
from nnframe import multiprocessing as mp
from nnframe import nn
from nnframe.errors import DeviceError
from tests.multiprocessing import workers

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def forked(function, *args, **options):
    return mp.start_processes(function, args, start_method="fork", **options)


@pytest.mark.parametrize(("method", "count"), [("fork", 2), ("spawn", 1)])
def test_hogwild_trains_the_parents_weights(method, count):
    model, ranks = nn.Linear(1, 1, bias=False).share_memory(), nf.zeros(count).share_memory_()
    assert abs(model(nf.ones(1)).item()) < 1
    mp.spawn(workers.train, (model, ranks), count, start_method=method)
    assert ranks.tolist() == [1, 2][:count]
    assert model(nf.ones(1)).item() == pytest.approx(3, abs=1e-4)


def test_compiled_steps_see_and_make_shared_writes():
    x = nf.zeros(3)
    step = nf.compile(lambda: x.add_(1) * 2)
    for _ in range(3):
        step()
    x.share_memory_()
    forked(lambda rank: [step() for _ in range(3)])
    assert step().tolist() == [14] * 3


def test_views_move_along_and_earlier_arrays_stay_valid():
    array, view = (x := nf.arange(4.0)).numpy(), x[2:]
    assert not view.is_shared() and x.share_memory_() is x and view.is_shared()
    forked(lambda rank: view.numpy().fill(9))
    assert x.tolist() == [0, 1, 9, 9] and array.tolist() == [0, 1, 2, 3]
    del array
    assert x._storage.shared and not pickle.loads(pickle.dumps(x)).is_shared()


def test_a_queue_shares_what_it_carries():
    context = mp.get_context("fork")
    down, up = context.Queue(), context.SimpleQueue()

    def child(rank):
        image, row = down.get()
        row.zero_()
        up.put(image.sum().item())

    running = forked(child, join=False)
    image = nn.Conv2d(1, 2, 1)(nf.randn(1, 1, 2, 2)).detach()  # channels-last inside
    expected = image[0, 0].sum().item()
    down.put((image.share_memory_(), image[0, 1]))
    assert running.join(30) and up.get() == pytest.approx(expected, abs=1e-5)
    assert not image[0, 1].any() and image.is_contiguous()


def test_sending_keeps_a_parameter_and_frees_its_descriptor():
    def round_trip():
        (x := nn.Parameter(nf.ones(2, 3).t())).note = "a"
        y = pickle.loads(ForkingPickler.dumps(x))
        assert type(y) is nn.Parameter and y.requires_grad and y.note == "a"
        assert (y.data_ptr(), y.stride()) == (x.data_ptr(), (1, 3))
        return x._storage.owner.fd, os.fstat(x._storage.owner.fd)

    fd, status = round_trip()
    gc.collect(1)
    assert not os.path.exists(f"/dev/fd/{fd}") or not os.path.samestat(os.fstat(fd), status)


def test_what_cannot_be_shared_is_refused():
    for x in nf.ones(1, device="meta"), nf.eye(2).to_sparse():
        with pytest.raises((DeviceError, TypeError), match=r"dense"):
            x.share_memory_()
    with pytest.raises(RuntimeError, match="detach"):
        ForkingPickler.dumps(nf.ones(1, requires_grad=True) * 2)


def long_error():
    raise KeyError("x" * 200_000)


@pytest.mark.parametrize(
    ("fail", "error", "words"),
    [
        (long_error, mp.ProcessRaisedException, r"(?s)in long_error.*KeyError"),
        (lambda: os._exit(3), mp.ProcessExitedException, "exit code 3"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), mp.ProcessExitedException, "SIGKILL"),
    ],
)
def test_the_first_failure_ends_the_others(fail, error, words):
    running = forked(lambda rank: fail() if rank else time.sleep(60), nprocs=2, join=False)
    with pytest.raises(error, match=words) as caught:
        running.join()
    assert pickle.loads(pickle.dumps(caught.value)).error_index == 1
    assert running.processes[0].exitcode == -signal.SIGTERM


@pytest.mark.parametrize("is_part", [False, True])
def test_views_of_the_hidden_layout_stay_tied_when_it_is_shared(is_part):
    image = nn.Conv2d(2, 3, 1)(nf.randn(2, 2, 4, 5)).detach()  # channels-last inside
    expected = image.contiguous().numpy().copy()
    row, flat, moved = image[1, 2], image.view(2, -1), image[1] if is_part else image
    assert moved.share_memory_() is moved and moved.stride()[-3:] == (20, 5, 1)
    assert all(x.is_shared() for x in (image, row, flat))
    moved.add_(1), row.mul_(2), flat[:, :45].neg_()
    expected[int(is_part) :] += 1
    expected[1, 2] *= 2
    expected.reshape(2, -1)[:, :45] *= -1
    assert moved.tolist() == (expected[1] if is_part else expected).tolist()
    assert row.tolist() == expected[1, 2].tolist()
    assert flat.tolist() == expected.reshape(2, -1).tolist()
