"""The call cache: what makes a hit, and that a hit does what the function would."""

import gc
import warnings
import weakref
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnframe as nf
from nnframe.backends import cpu
from nnframe.core.caching import call_cache
from nnframe.core.caching.call_cache import cached, opaque
from nnframe.core.caching.trie import Trie
from nnframe.core.dispatch import apply
from nnframe.core.modes import Interceptor, using
from nnframe.nn import functional as F


def counted(function):
    """Return the function behind a cache, and a list that grows whenever its Python runs."""
    runs = []
    return cached(lambda *args, **options: runs.append(0) or function(*args, **options)), runs


def thrice(function, *args, **options):
    return [function(*args, **options) for _ in range(3)][-1]


def test_the_python_runs_twice_for_a_signature_and_then_no_more():
    square, runs = counted(lambda x, shift=0: (x * x + shift).t())
    for i in range(5):
        assert square(nf.full((1, 2), float(i)), shift=1).tolist() == [[i * i + 1.0]] * 2
    assert len(runs) == 2


@pytest.mark.parametrize(
    "values", [(1, 1.0, True), (0.0, -0.0), ([1], (1,)), (np.float32(2), 2.0), (None, "None")]
)
def test_arguments_that_are_equal_but_not_the_same_have_their_own_entries(values):
    function, runs = counted(lambda x, value: x + 1)
    for value in values:
        thrice(function, nf.ones(1), value)
    assert len(runs) == 2 * len(values)


def test_a_number_beside_a_tensor_may_change_at_each_call():
    x = nf.tensor([2.0, -3.0])
    for number in (1, 2, 2, 2, -0.0, 0.5, -7, 2**40, float("inf")):
        assert (x * number).tolist() == [2.0 * number, -3.0 * number]
        assert (number - x).tolist() == pytest.approx([number - 2.0, number + 3.0])
    whole = nf.tensor([2], dtype=nf.uint8)
    assert [(whole * n).dtype for n in (2, 2, 2, 2.0)] == [nf.uint8] * 3 + [nf.float32]


@pytest.mark.parametrize("dtype", [nf.float32, nf.bfloat16], ids=str)
@pytest.mark.parametrize(
    "function",
    [lambda x, y: F.gelu(x.t()), lambda x, y: F.elu(x[:, 1:], 0.3), nf.logaddexp],
    ids=["transposed", "sliced", "broadcast"],
)
def test_a_formula_as_one_launch_has_the_bits_of_its_replay(function, dtype, device):
    fast, runs = counted(function)
    for _ in range(4):
        x, y = (nf.randn(n, 5, device=device).to(dtype).requires_grad_() for n in (3, 1))
        found = fast(x, y)
        with using(Interceptor(apply)):  # which passes the cache by
            expected = function(x, y)
        assert nf.equal(found, expected) and found.stride() == expected.stride()
        assert nf.equal(*(nf.autograd.grad(z.sum(), x)[0] for z in (found, expected)))
    assert len(runs) == 2


@pytest.mark.parametrize("dtype", [nf.float32, nf.float16, nf.int8, nf.bool], ids=str)
@pytest.mark.parametrize("bounds", [(-1, 1), (-0.3, 2), (2, 1), (0.0, float("nan"))], ids=str)
def test_a_cached_clamp_is_its_two_sides(bounds, dtype, device):
    x = nf.tensor([[-3.0, -0.0, 0.5], [1.5, 7.0, -0.31]], device=device).to(dtype).t()
    found, expected = thrice(nf.clamp, x, *bounds), x.clamp(min=bounds[0]).clamp(max=bounds[1])
    assert (repr(found.tolist()), found.dtype) == (repr(expected.tolist()), expected.dtype)


def test_the_same_tensor_twice_is_not_two_tensors():
    x, y = nf.tensor([1.0]), nf.tensor([5.0])
    subtract = cached(lambda a, b: a - b)
    assert thrice(subtract, x, x).item() == 0 and thrice(subtract, x, y).item() == -4


def test_gradients_modes_and_settings_are_part_of_the_signature():
    x, w = nf.ones(2, 2), nf.ones(2, 2, requires_grad=True)
    assert not thrice(F.linear, x, x).requires_grad and thrice(F.linear, x, w).requires_grad
    with nf.no_grad():
        assert not thrice(F.linear, x, w).requires_grad
    with nf.autocast("cpu", nf.bfloat16):
        assert thrice(F.linear, x, w).dtype is nf.bfloat16
    assert thrice(F.linear, x, w).dtype is thrice(nf.zeros, 2).dtype is nf.float32
    nf.set_default_dtype(nf.float64)
    assert nf.zeros(2).dtype is nf.float64


def test_a_function_that_reads_values_runs_every_time():
    function, runs = counted(lambda x: x * 2 if x.sum() > 0 else x * 3)
    assert [function(nf.tensor(v)).item() for v in (1.0, 1.0, 1.0, -1.0)] == [2, 2, 2, -3]
    assert len(runs) == 4


def test_a_function_that_uses_another_tensor_runs_every_time():
    outer = [nf.tensor(1.0)]
    function = cached(lambda x: x + outer[0])
    assert thrice(function, nf.tensor(1.0)).item() == 2
    outer[0] = nf.tensor(5.0)
    assert function(nf.tensor(1.0)).item() == 6


def test_an_opaque_part_runs_again_at_each_hit():
    counter = iter(range(10))
    draw = opaque(lambda x: nf.full_like(x, next(counter)))
    function, runs = counted(lambda x: draw(x) + x)
    assert [function(nf.ones(())).item() for _ in range(5)] == [1, 2, 3, 4, 5] and len(runs) == 2


def test_each_hit_makes_new_tensors_and_new_draws():
    zeros = [nf.zeros(2) for _ in range(4)]
    zeros[-1].add_(1)
    assert [x.tolist() for x in zeros] == [[0, 0]] * 3 + [[1, 1]] and nf.zeros(2).sum() == 0
    draws = []
    for _ in range(2):
        nf.manual_seed(3)
        draws.append([(nf.rand(2).tolist(), F.dropout(nf.ones(64)).tolist()) for _ in range(5)])
    assert draws[0] == draws[1] and len({str(each) for each in draws[0]}) == 5


def test_a_hit_returns_its_argument_and_views_as_the_function_does():
    for _ in range(4):
        x = nf.zeros(2, 3)
        assert x.contiguous() is x and x.float() is x and x.add_(1) is x
        x.t()[0].mul_(5)
        assert x.tolist() == [[5, 1, 1]] * 2
        assert x.max(1).values.tolist() == [5, 5]


def test_a_hit_still_checks_values_and_writes():
    x, leaf = nf.arange(3.0), nf.ones(3, requires_grad=True)
    thrice(x.__getitem__, nf.tensor([1]))
    with pytest.raises(IndexError, match="index 7 is out of range"):
        x[nf.tensor([7])]
    thrice((leaf * 1).add_, 1.0)
    with pytest.raises(nf.errors.WriteError, match="leaf"):
        leaf.add_(1.0)


@pytest.mark.parametrize("name", ["sum", "__mul__", "detach"])
@pytest.mark.parametrize("on_class", [True, False])
def test_a_patched_method_leaves_nothing_in_the_cache(name, on_class):
    function, x = cached(lambda x: (x.detach() + x.sum()) * x), nf.ones(2)
    with mock.patch.object(nf.Tensor if on_class else x, name, lambda *_: nf.zeros(2)):
        thrice(function, x)
    assert function(x).tolist() == [3, 3]


def test_a_subclass_is_cached_unless_it_overrides_a_method():
    class Plain(nf.nn.Parameter):
        def __repr__(self):
            return "plain"

    class Scaled(Plain):
        def sum(self):
            return super().sum() * self.scale

    function, runs = counted(lambda x: x.sum())
    for scale in range(5):
        x = Scaled(nf.ones(2))
        x.scale = scale
        assert function(x).item() == 2 * scale and function(Plain(nf.ones(2))).item() == 2
    assert len(runs) == 5 + 2


@pytest.mark.parametrize("data", [[0.5] * 9, [[1, 2]], tuple(range(100))])
def test_data_is_no_part_of_a_signature(data):
    function, runs = counted(lambda x, data: x + 1)
    thrice(function, nf.ones(1), data)
    assert len(runs) == 3


def test_the_cache_keeps_no_tensor_alive():
    x = nf.ones(2, 2)
    storages = [weakref.ref(y._storage) for y in (x, thrice(F.layer_norm, x, (2,)))]
    del x
    assert [storage() for storage in storages] == [None, None]


def test_a_warning_names_the_users_line():
    with warnings.catch_warnings(record=True, action="always") as seen:
        nf.add(nf.ones(3), 1, out=nf.ones(2))
    assert [warning.filename for warning in seen] == [__file__]


@settings(max_examples=50)
@given(st.lists(st.lists(st.integers(0, 3), max_size=4).map(tuple)))
def test_a_trie_is_a_dict_of_sequences(keys):
    trie, known = Trie(1000), {}
    for i, key in enumerate(keys):
        node = trie.root()
        for token in key:
            node = node.child(token)
        assert node.value == known.get(key)
        node.value = known[key] = i


def test_signatures_that_never_recur_take_bounded_memory():
    function, x = cached(lambda x, tag: x), nf.ones(1)
    counts = []
    for start in range(0, 120_000, 40_000):
        for tag in range(start, start + 40_000):
            function(x, tag)
        gc.collect()
        counts.append(len(gc.get_objects()))
    assert counts[-1] < counts[0] + 30_000


SHORTENED = {
    "zeros": lambda x: nf.zeros(3, 2),
    "eye": lambda x: nf.eye(3),
    "stack": lambda x: nf.stack([x]),
    "tril": lambda x: x.tril(),
    "leaky_relu": lambda x: F.leaky_relu(x, 0.3),
}
if "baseline" in cpu.available():  # NumPy has no fused softmax
    SHORTENED["softmax"] = lambda x: x.softmax(1)


@pytest.mark.parametrize("function", SHORTENED.values(), ids=SHORTENED)
def test_a_shortened_call_is_one_plan_with_the_same_bits(function, monkeypatch):
    kept, simplify = [], call_cache.simplify
    x, call = nf.randn(3, 3), cached(function)
    first = call(x)
    monkeypatch.setattr(call_cache, "simplify", lambda *ir: (simplify(*ir), kept.extend(ir[0])))
    _, hit, again = (call(x) for _ in range(3))
    assert [step.plan is not None for step in kept] == [True]
    hit.add_(1)
    assert again.tolist() == call(x).tolist() == first.tolist() and again._base is None


def test_what_is_returned_or_written_is_never_folded():
    function = cached(lambda x: (nf.arange(4)[1:], nf.arange(2.0).add_(x), x + nf.arange(2)))
    for _ in range(5):
        results = function(nf.ones(2))
        assert [y.tolist() for y in results] == [[1, 2, 3], [1, 2], [1, 2]]
        for y in results:
            y.zero_()


def test_a_view_that_backward_saves_is_kept():
    product = cached(lambda x, w: x.t() * w)
    for _ in range(4):
        x, w = nf.tensor([[1.0, 2.0], [3.0, 4.0]]), nf.ones(2, 2, requires_grad=True)
        product(x, w).sum().backward()
        assert w.grad.tolist() == [[1, 3], [2, 4]]


def test_a_cached_write_still_notices_an_overlap_or_a_read_only_array():
    x, array = nf.arange(100.0), np.zeros(99, np.float32)
    thrice(nf.zeros(100)[1:].copy_, x[:-1])
    assert x[1:].copy_(x[:-1]).tolist() == list(range(99))
    thrice(nf.zeros(99).zero_)
    array.flags.writeable = False
    with pytest.raises(nf.errors.WriteError, match="read-only"):
        nf.from_numpy(array).zero_()


def test_arrays_of_a_known_layout_share_memory_and_keep_it_alive():
    for _ in range(3):
        array, x = np.zeros((2, 3), np.float32), nf.zeros(2, 3)
        nf.from_numpy(array)[1].add_(1)
        column, storage = x[:, 1].numpy(), weakref.ref(x._storage)
        column += 2
        assert array.tolist() == [[0] * 3, [1] * 3] and x.tolist() == [[0, 2, 0]] * 2
        del x
        assert storage() is not None
        del column
        assert storage() is None
