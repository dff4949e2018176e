"""What must hold whether the dispatcher is compiled or not."""

import copy
import gc
import os
import pickle
import signal
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import nnframe as nf
from nnframe import nn
from nnframe.core import dispatch
from nnframe.core.caching.call_cache import cached
from nnframe.core.op import OPS, Op
from nnframe.core.runtime.plan import plan_for
from tests.support.paths import ROOT


class Tagged(nf.Tensor):
    def __new__(cls, data, tag=None):
        self = super().__new__(cls, data)
        self.tag = tag
        return self

    def sum(self):
        return ("own", super().sum().item())


def test_the_compiled_modules_are_all_there_and_current_or_none_is():
    installed, types = Path(nf.__file__).parents[1], (ROOT / "nnframe").rglob("*.pxd")
    sources = [installed / path.relative_to(ROOT).with_suffix("") for path in types]
    built = {source: list(source.parent.glob(f"{source.name}.*.so")) for source in sources}
    assert len(sources) > 10 and {bool(files) for files in built.values()} == {
        not dispatch.__file__.endswith(".py")
    }
    if Path(nf.__file__).is_relative_to(ROOT):
        stale = [
            source.name
            for source, files in built.items()
            if files
            and source.with_suffix(".py").stat().st_mtime > max(f.stat().st_mtime for f in files)
        ]
        assert not stale, "run `python setup.py build_ext --inplace`"


def test_a_tensor_can_be_subclassed_referred_to_weakly_and_given_attributes():
    x = Tagged([1.0, 2.0], "a")
    assert [x.sum() for _ in range(3)] == [("own", 3)] * 3 and (x + 1).tolist() == [2, 3]
    for y in (x, nf.ones(2), nf.ones(2) * 2, nn.Parameter(nf.ones(2))):
        y.note = [1]
        for twin in (pickle.loads(pickle.dumps(y)), copy.deepcopy(y)):
            assert (twin.note, twin.tolist()) == ([1], y.tolist())
    reference = weakref.ref(x)
    del x
    assert reference() is None


def test_a_cycle_through_a_tensor_or_its_tape_is_collected():
    x = nf.ones(2, requires_grad=True)
    y = x * x
    x.result = y
    y.register_hook(lambda grad, held=y: grad)
    references = [weakref.ref(x), weakref.ref(y)]
    del x, y
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def on_a_small_stack(function):
    # Python 3.13 frees even its own nested containers 10,000 deep, which takes the usual stack.
    before = threading.stack_size(8 << 20 if sys.version_info[:2] == (3, 13) else 512 << 10)
    try:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(function).result()
    finally:
        threading.stack_size(before)


def test_a_call_with_very_many_arguments_is_forgotten_without_recursion():
    def call_and_forget():
        x, first = nf.ones(1), cached(lambda *args: args[0])
        count = Op("count", lambda attrs, *specs: specs[0], offset=lambda *_: 0)
        del OPS["count"]
        results = first(x, *range(100_000)), dispatch.apply(count, [x] * 100_000)
        nf.set_default_dtype(nf.float64)  # which empties the caches
        return [y.item() for y in results]

    assert on_a_small_stack(call_and_forget) == [1, 1]


def test_a_gradient_can_be_deleted():
    x = nf.ones(1, requires_grad=True)
    x.backward()
    del x.grad
    assert x.grad is None


@pytest.mark.parametrize("name", ["detach", "dim", "numel", "__len__", "item", "mul_"])
@pytest.mark.parametrize("value", [None, 1, (1.5,)])
def test_an_unbound_method_refuses_what_is_no_tensor(name, value):
    with pytest.raises((TypeError, AttributeError)):
        getattr(nf.Tensor, name)(value)


@pytest.mark.parametrize(("name", "count"), [("mul_", 0), ("mul_", 2), ("neg_", 1), ("__ior__", 0)])
def test_an_op_in_place_counts_its_operands(name, count):
    x = nf.tensor([3])
    with pytest.raises(TypeError, match="operand"):
        getattr(x, name)(*[2] * count)
    assert x.item() == 3


def test_compiled_accessors_know_a_sparse_tensor():
    x = nf.eye(2).to_sparse_csr()
    assert nf.numel(x) == 4 and nf.detach(x).to_dense().tolist() == [[1, 0], [0, 1]]
    with pytest.raises(nf.errors.SparseError, match=r"^(this function|stride) takes no sparse"):
        x.stride()


def test_subscripts_in_a_loop_share_their_plans():
    x, row, expected = nf.zeros(60, 2, 4), nf.arange(4.0), np.zeros((60, 2, 4))

    def fill(places):
        for i in places:
            x[i, 0], x[i, 1, i % 4] = row, float(i) / 2
            expected[i, 0], expected[i, 1, i % 4] = range(4), i / 2
            assert x[i, 1, i % 4].item() == i / 2

    fill(np.arange(20))
    made = plan_for.cache_info().misses
    fill(np.arange(20, 60))
    assert (plan_for.cache_info().misses, x.tolist()) == (made, expected.tolist())
    with pytest.raises(nf.errors.ArgumentError, match="does not fit float32"):
        x[3, 0] = 1e300


def test_functions_are_pickled_by_name():
    for module in (nf, nn.functional, nf.linalg, nf.special):
        functions = [f for f in vars(module).values() if hasattr(f, "__wrapped__")]
        assert functions and pickle.loads(pickle.dumps(functions)) == functions


@pytest.mark.parametrize("link", [lambda x: x * 1, lambda x: x.view(1), lambda x: (x * 1).add_(1)])
def test_a_very_long_tape_is_freed_without_recursion(link):
    def build_and_drop():
        x = start = nf.ones(1, requires_grad=True)
        for _ in range(100_000):
            x = link(x)
        x.backward(retain_graph=True)
        return start.grad.item()

    assert on_a_small_stack(build_and_drop) == 1


def test_threads_keep_their_own_modes_and_results():
    def work(n):
        layer, total = nn.Linear(n, 2), 0
        for i in range(400):
            with nf.set_grad_enabled(bool((i + n) % 2)):
                y = nf.cat([nf.full((1, n), float(n))] * 2)
                assert layer(y).requires_grad == bool((i + n) % 2)
                total += y.sum().item()
        return total

    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(work, range(1, 9))) == [800 * n * n for n in range(1, 9)]
    finally:
        sys.setswitchinterval(before)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_uses_the_parents_cached_calls():
    x = nf.ones(3, requires_grad=True)
    for _ in range(3):
        (x * x).sum().backward()
    if (child := os.fork()) == 0:
        try:
            (x * x).sum().backward()
            os._exit(int(x.grad.sum().item()))
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 24


def test_ctrl_c_at_any_moment_leaves_the_dispatcher_working():
    layer, x = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4)), nf.randn(2, 4)
    for _ in range(3):
        layer(x).exp().sum().backward()
    wanted = layer(x).tolist()
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for i in range(200):
            with pytest.raises(KeyboardInterrupt), nf.enable_grad():
                signal.setitimer(signal.ITIMER_REAL, (50 + i) * 1e-6)
                began = time.monotonic()
                while time.monotonic() < began + 0.05:
                    layer(x).exp().sum().backward()
                raise KeyboardInterrupt  # Python drops one that arrives in a finalizer
            y = layer(x)
            assert y.requires_grad and y.tolist() == wanted
    finally:
        signal.signal(signal.SIGALRM, before)


def test_many_ops_leak_nothing():
    """benchmarks/small_calls.py --leaks does this ten million times."""
    layer, x, index = nn.Linear(4, 4), nf.randn(4, 4), nf.tensor([0, 2])

    def blocks_after(steps):
        for i in range(steps):
            y = nf.stack([layer(x)[index], x[1:3] * (i + 0.5)]).relu_()
            (y.sum() + nf.rand(())).backward()
            y[0, 0, 0].item()
        gc.collect()
        return sys.getallocatedblocks()

    before, counts = blocks_after(200), [sys.getrefcount(each) for each in (x, x._spec, None)]
    assert blocks_after(3000) < before + 300
    after = [sys.getrefcount(each) for each in (x, x._spec, None)]
    assert after[:2] == counts[:2] and abs(after[2] - counts[2]) < 300
