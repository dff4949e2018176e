"""Eviction from a full device: on a stand-in with little memory, and on a GPU."""

import contextlib
import gc
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import cuda, nn, optim
from nnframe.core.runtime.backend import backend_of
from tests.support import small_device
from tests.support.backends import GPU

pytestmark = pytest.mark.filterwarnings("ignore:.*is full")
MIB = 1 << 20


@pytest.fixture(params=["small", GPU])
def place(request):
    with (
        small_device.plugged_in() if request.param == "small" else contextlib.nullcontext() as name
    ):
        gc.collect()
        backend_of(nf.empty(0, device=name or "cuda:0").device).allocator._warned = False
        cuda.reset_accumulated_memory_stats(name or "cuda:0")
        yield name or "cuda:0"
        cuda.set_memory_limit(None, name or "cuda:0")
        cuda.set_memory_caching(True, name or "cuda:0")


def allow(place, nbytes):
    """So many bytes beyond what the device holds now."""
    cuda.set_memory_caching(True, place)  # which empties the cache
    cuda.set_memory_limit(cuda.memory_reserved(place) + nbytes, place)


def mebibyte(place, value=0.0):
    return nf.full((MIB // 4,), float(value), device=place)


def is_out(x):
    return x._storage.evicted is not None


def test_figures(place):
    before = cuda.memory_allocated(place)
    cuda.reset_peak_memory_stats(place)
    x = mebibyte(place)
    x + x
    assert cuda.memory_allocated(place) - before == MIB
    assert cuda.max_memory_allocated(place) - before == 2 * MIB
    assert cuda.max_memory_reserved(place) >= cuda.memory_reserved(place) >= before + 2 * MIB
    cuda.reset_peak_memory_stats(place)
    assert cuda.max_memory_allocated(place) - before == MIB
    cuda.set_memory_caching(False, place)
    reserved = cuda.memory_reserved(place)
    nf.empty(64 * MIB, dtype=nf.uint8, device=place)
    assert cuda.memory_reserved(place) == reserved


def test_bad_arguments(place):
    with pytest.raises(ValueError, match="expected a GPU"):
        cuda.memory_allocated("cpu")
    with pytest.raises(ValueError, match="bytes above 0"):
        cuda.set_memory_limit("2GB", place)
    with pytest.raises(ValueError, match="at most 1"):
        cuda.set_per_process_memory_fraction(50, place)


def test_a_program_may_ask_for_figures_where_there_is_no_gpu(monkeypatch):
    monkeypatch.setattr("nnframe.cuda.memory.backends", {})
    cuda.reset_peak_memory_stats()
    assert cuda.max_memory_allocated() == 0


def trained(place, rows=4096, compile=False):
    nf.manual_seed(0)
    layers = [(nn.Linear(32, 32), nn.GELU(), nn.Dropout(0.1)) for _ in range(6)]
    model = nn.Sequential(*(x for stage in layers for x in stage)).to(place)
    optimizer, x = optim.Adam(model.parameters()), nf.randn(rows, 32).to(place)

    def step():
        optimizer.zero_grad()
        F.mse_loss(model(x), x).backward()
        optimizer.step()

    run = nf.compile(step, disable=not compile)
    run(), run()
    return [p.detach().cpu().numpy().tobytes() for p in model.parameters()]


def test_a_run_that_needs_twice_the_limit_gives_the_same_bits(place):
    before = cuda.memory_allocated(place)
    cuda.reset_peak_memory_stats(place)
    expected = trained(place)
    allow(place, (cuda.max_memory_allocated(place) - before) // 2)
    with pytest.warns(RuntimeWarning, match="is full, so tensors move") as notices:
        assert trained(place) == expected
    assert len(notices) == 1 and cuda.memory_stats(place)["num_evictions"] > 10
    cuda.reset_accumulated_memory_stats(place)
    assert cuda.memory_stats(place)["evicted_bytes"] == 0


def test_saved_activations_go_first_and_then_the_least_recently_used(place):
    old, used, weight = (mebibyte(place, i) for i in range(3))
    activation = weight.requires_grad_().exp()
    allow(place, MIB // 2)
    first = mebibyte(place)
    assert [is_out(x) for x in (old, used, weight, activation)] == [False, False, False, True]
    for x in (old, weight, first, used):
        x.add_(0) if not x.requires_grad else x.data.add_(0)
    second = mebibyte(place)
    assert [is_out(x) for x in (old, used, weight, first, second)] == [True] + [False] * 4
    assert activation[0].item() == pytest.approx(np.exp(2)) and not is_out(activation)


def test_what_others_hold_stays_and_a_programs_input_comes_back(place):
    exported, captured, free = (mebibyte(place, i) for i in range(3))
    exported._storage.shared = True
    program = nf.compile(lambda: captured[:2] + 1)
    program()
    allow(place, MIB // 2)
    kept = [mebibyte(place)]
    while not is_out(kept[0]):  # what earlier tests have left on a GPU goes first
        kept.append(mebibyte(place))
    assert is_out(free) and is_out(captured) and not is_out(exported)
    assert program().tolist() == [2, 2]


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from("+=vd"), *[st.integers(0, 7)] * 3), max_size=30))
def test_any_program_gives_its_results_in_little_memory(steps):
    def run(device):
        xs = [nf.full((1000,), float(i), device=device) for i in range(8)]
        for kind, i, j, k in steps:
            if kind == "+":
                xs[i] = xs[j] + xs[k]
            elif kind == "=":
                xs[i].sub_(xs[j].flip(0))
            else:
                xs[i] = xs[j].view(-1) if kind == "v" else F.silu(xs[j]).round()
        return [x.tolist() for x in xs]

    with small_device.plugged_in() as device:
        cuda.set_memory_limit(20_500, device)
        assert run(device) == run("cpu")


def test_threads_share_a_full_device():
    def work(i):
        xs = [nf.full((1000,), float(i + k), device=device) for k in range(6)]
        for _ in range(4):
            xs = [x + 1 for x in xs]
        results[i] = [x.max().item() for x in xs]

    results = {}
    with small_device.plugged_in() as device:
        cuda.set_memory_limit(40_000, device)
        threads = [threading.Thread(target=work, args=[i]) for i in range(3)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert results == {i: [i + k + 4 for k in range(6)] for i in range(3)}


def test_when_nothing_helps_the_error_names_the_largest_and_a_smaller_batch_works(place):
    model = nn.Sequential(nn.Linear(256, 2048), nn.Tanh(), nn.Linear(2048, 2)).to(place)
    weights = model.state_dict(copy=True)["0.weight"].cpu()
    allow(place, 9 * MIB)
    with pytest.raises(cuda.OutOfMemoryError) as caught:
        model(nf.ones(1024, 256, device=place))
    message = str(caught.value)
    for words in ("8,388,608 bytes", "The limit is", "[1024, 2048]", "0.weight", "In 1 (Tanh)"):
        assert words in message
    del caught
    assert cuda.memory_stats(place)["num_ooms"] == 1
    model(nf.ones(8, 256, device=place)).sum().backward()
    assert nf.equal(model[0].weight.cpu(), weights)


@pytest.mark.filterwarnings("ignore:.*is full, so tensors move")
def test_a_compiled_step_that_cannot_fit_runs_op_by_op(place):
    cuda.reset_peak_memory_stats(place)
    before, expected = cuda.memory_allocated(place), trained(place)
    allow(place, (cuda.max_memory_allocated(place) - before) // 3)
    assert trained(place, compile=True) == expected


def test_an_absurd_size_moves_nothing(place):
    x = mebibyte(place)
    for device in place, "cpu":
        with pytest.raises(MemoryError):
            nf.empty(1 << 50, device=device)
    assert not is_out(x)


def test_the_trainer_takes_batches_to_the_models_device(place):
    model = nn.Linear(3, 2).to(place)
    trainer = nf.Trainer(
        model, F.cross_entropy, optim.SGD(model.parameters(), 1), metrics="accuracy"
    )
    batches = [(nf.eye(3), nf.tensor([0, 1, 0]))]
    assert trainer.fit(batches, 9, batches)["val_accuracy"][-1] == 1
    assert trainer.predict(batches).argmax(1).tolist() == [0, 1, 0]
