"""Worker processes: their start, their end, and their errors."""

import copy
import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time

import pytest

import nnframe as nf
from nnframe.utils import data
from nnframe.utils.data import DataLoader
from tests.utils.data.datasets import Calls, Noisy


def test_worker_info_and_init():
    seen = []

    def item(i):
        info = data.get_worker_info()
        return info.id, info.num_workers, len(info.dataset), nf.get_num_threads(), *seen

    loader = DataLoader(Calls(item, 4), None, num_workers=2, worker_init_fn=seen.append)
    assert list(loader) == [[0, 2, 4, 1, 0], [1, 2, 4, 1, 1]] * 2
    assert data.get_worker_info() is None


def test_persistent_workers_stay_until_the_loader_goes():
    loader = DataLoader(Calls(lambda i: os.getpid()), None, num_workers=2, persistent_workers=True)
    assert set(loader) == set(loader) == {child.pid for child in multiprocessing.active_children()}
    assert len(list(zip(loader, loader, copy.copy(loader)))) == 8
    del loader
    assert not multiprocessing.active_children()


def test_spawned_workers_and_large_messages():
    indices = [list(range(100_000))] * 3
    loader = DataLoader(
        range(100_000), batch_sampler=indices, num_workers=1, multiprocessing_context="spawn"
    )
    assert [batch.tolist() for batch in loader] == indices


class Unpicklable(Exception):
    def __init__(self, a, b):
        super().__init__(f"{a} and {b}")


def throw(error):
    raise error


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        (lambda: {}["label"], KeyError, "(?s)label.*worker 1.*test_data.py"),
        (lambda: throw(Unpicklable(1, 2)), RuntimeError, "Unpicklable: 1 and 2"),
        (lambda: throw(BrokenPipeError("of the data")), BrokenPipeError, "of the data"),
        (lambda: next(iter(())), RuntimeError, "StopIteration"),
        (threading.Lock, TypeError, "cannot pickle"),
        (lambda: sys.exit(3), RuntimeError, "worker 1.*with code 3"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), RuntimeError, "signal 9.*out of memory"),
    ],
)
def test_a_workers_error_reaches_the_user(fault, kind, words):
    batches = iter(DataLoader(Calls(lambda i: fault() if i == 3 else i), None, num_workers=2))
    assert list(itertools.islice(batches, 3)) == [0, 1, 2]
    with pytest.raises(kind, match=words):
        next(batches)
    del batches
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("workers", [0, 2])
def test_an_epoch_goes_on_after_a_bad_item(workers):
    loader = DataLoader(Calls(lambda i: 6 // (i - 1), 4), None, num_workers=workers)
    batches = iter(loader)
    assert (next(batches), len(batches)) == (-6, 4)
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert (next(batches), loader.state_dict()["batches"], list(batches)) == (6, 3, [3])


def test_a_stuck_worker_times_out_and_a_failing_init_is_reported():
    with pytest.raises(RuntimeError, match="timed out"):
        list(DataLoader(Calls(lambda i: time.sleep(600)), num_workers=1, timeout=0.05))
    with pytest.raises(ZeroDivisionError):
        list(DataLoader(Noisy(), num_workers=1, worker_init_fn=lambda i: 1 / i))
    next(iter(DataLoader(Noisy(), num_workers=2)))
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(("end", "code"), [("os.kill(os.getpid(), 9)", -9), ("break", 0)])
def test_workers_end_with_the_program(end, code):
    program = f"""
import os, signal
from nnframe.utils.data import DataLoader
signal.signal(signal.SIGTERM, print)
for batch in (batches := iter(DataLoader(range(99), num_workers=2))):
    {end}
"""  # `run` returns only when no process is left that holds the pipes
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert (result.returncode, result.stderr) == (code, b"")
