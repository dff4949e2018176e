"""Every op, public function, method and layer is really called, with PyTorch as the oracle.

The rows of the op table and the layer samples run here once, with a spy on each public name. A name
that they do not call is tried on the arguments that they gave to another spelling of the same op.
"""

import ast
import collections
import contextlib
import copy
import functools
import inspect
import warnings
from unittest import mock

import numpy as np
import pytest
import torch

import nnframe as nf
from nnframe import nn
from nnframe.core import settings
from nnframe.core.op import OPS
from nnframe.core.runtime import plan
from nnframe.core.tensor import TensorBase
from tests.ops.oracle import assert_close, draw, listed, plain, tensors, values_and_gradients
from tests.ops.table import ROWS
from tests.ops.table.rows import F
from tests.support.layer_samples import result, samples
from tests.support.paths import ROOT

NAMESPACES = {
    "nnframe": lambda m: m,
    "fft": lambda m: m.fft,
    "linalg": lambda m: m.linalg,
    "special": lambda m: m.special,
    "functional": lambda m: m.nn.functional,
    "Tensor": lambda m: m.Tensor,
}
QUERIES = {  # calls whose result is a Python value, so that they cannot be rows
    "sizes": lambda m, x: (x.dim(), x.ndimension(), x.nelement(), x.element_size()),
    "memory": lambda m, x: (x.t().stride(), x.t().is_contiguous(), x[1].storage_offset()),
    "place": lambda m, x: (x.get_device(), x.is_pinned(), x[1].data_ptr() - x.data_ptr()),
    "kinds": lambda m, x: (m.is_tensor(x), m.is_complex(x), x.type().split(".")[1]),
    "numbers": lambda m, x: (x[1, 0].item(), float(x[0, 1]), int(x[1, 2]), f"{x[0, 1]:.2f}"),
    "complex": lambda m, x: complex(x[0, 1]),
    "protocols": lambda m, x: (bool(x[0, 0]), 2 in x, "abc"[x[0, 2].long()], x in {x}, repr(x)),
    "lists": lambda m, x: ([row.tolist() for row in x], np.asarray(x).tolist()),
    "equality": lambda m, x: (m.equal(x, x + 0), m.allclose(x, x + 1e-3), m.allclose(x, x + 1e-9)),
    "halves": lambda m, x: ((x / 7).half().tolist(), (x / 7).bfloat16().tolist()),
    "floats": lambda m, x: (m.is_floating_point(x), x.long().is_floating_point()),
    "detach_": lambda m, x: (x.clone().requires_grad_() * 2).detach_().requires_grad,
    "dlpack": lambda m, x: (np.from_dlpack(x).tolist(), tuple(x.__dlpack_device__())),
    "copy": lambda m, x: (copy.copy(x).add_(1).tolist(), x.tolist()),
    "deepcopy": lambda m, x: (copy.deepcopy(x).add_(1).tolist(), x.tolist()),
    "limits": lambda m, x: (m.finfo(x.dtype).eps, m.iinfo(m.int8).min),
    "result_type": lambda m, x: str(m.result_type(x.int(), 1.5)).split(".")[1],
    "casts": lambda m, x: (m.can_cast(m.int64, m.half), m.can_cast(m.half, m.int64)),
    "signs": lambda m, x: (x.dtype.is_signed, m.uint8.is_signed, m.is_nonzero(x[0, 0])),
    "wrapping": lambda m, x: np.negative(x).unsqueeze(0).tolist(),
    "promotion": lambda m, x: str(m.promote_types(m.uint8, m.int8)).split(".")[1],
    "uninitialised": lambda m, x: (tuple(m.empty(2, 1).shape), tuple(m.empty_like(x).shape)),
    "whole ranges": lambda m, x: [
        make(*ends, dtype=kind).tolist()
        for kind in (m.int32, m.int64)
        for make, *ends in [
            (m.arange, -1.5, 5.5, 1.5),
            (m.linspace, -2.7, 5.9, 6),
            (m.logspace, 0.9, 2.9, 3),
        ]
    ],
    "ranks": lambda m, x: m.linalg.matrix_rank(x.expand(2, 2, 3), atol=x[:, 0]).tolist(),
    "imports": lambda m, x: [
        y.tolist() for y in (m.as_tensor([1, 2]), m.from_numpy(np.ones(2)), m.from_dlpack(x))
    ],
}
DRAWS = {  # random calls, on a tensor that is full of 0.25
    "rand": lambda m, p: m.rand(p.shape) + 2 * m.rand_like(p),
    "randn": lambda m, p: m.randn(p.shape) + 2 * m.randn_like(p) + m.normal(p, 3.0),
    "randint": lambda m, p: m.randint(-2, 4, p.shape) + m.randint_like(p, 9).long(),
    "randperm": lambda m, p: m.randperm(p.numel())[::2],
    "bernoulli": lambda m, p: m.bernoulli(p) + 2 * p.bernoulli() + 4 * p.clone().bernoulli_(0.5),
    "counts": lambda m, p: m.poisson(p * 8) + m.poisson(p * 80) + m.binomial(p * 200, p),
    "fills": lambda m, p: p.clone().random_(2, 9) + p.clone().exponential_(0.5),
    "more fills": lambda m, p: p.clone().uniform_(-1, 5) + p.clone().normal_(2, 3),
    "heavy tails": lambda m, p: p.clone().log_normal_(1, 0.3) + p.clone().cauchy_(1, 2).atan(),
    "multinomial": lambda m, p: m.multinomial(p.flatten(1), 1) + p.flatten(1).multinomial(2),
    "dropout": lambda m, p: F(m).dropout(p, 0.3) + F(m).dropout1d(p, 0.2),
    "dropout of channels": lambda m, p: (
        F(m).dropout2d(p[..., None], 0.3) + F(m).dropout3d(p[..., None, None], 0.2)[..., 0]
    ),
    "alpha dropout": lambda m, p: (
        F(m).alpha_dropout(p, 0.3, True) + F(m).feature_alpha_dropout(p, 0.2, True)
    ),
    "rrelu": lambda m, p: F(m).rrelu(-p, 0.1, 0.9, training=True),
    "gumbel_softmax": lambda m, p: F(m).gumbel_softmax(p.cumsum(1), 0.5, dim=1)[:, 0],
}
CALLED_IN = {  # what is no function of tensors alone, by the test file that calls it
    "compat/test_launcher.py": "replace_torch",
    "compat/test_library_needs.py": "seed",
    "amp/test_amp.py": "get_autocast_dtype is_autocast_enabled",
    "autograd/test_autograd.py": """backward enable_grad inference_mode is_grad_enabled no_grad
        register_hook register_post_accumulate_grad_hook retain_grad set_grad_enabled""",
    "backends/cuda/test_streams.py": "cupy pin_memory record_stream",
    "backends/cuda/test_compile.py": "cuda",
    "compat/test_idioms.py": """apply_ dropout embedding max_pool3d new resize_ resize_as_
        set_default_tensor_type unravel_index""",
    "compiler/test_scan.py": "compile scan",
    "core/test_default_device.py": "get_default_device set_default_device",
    "func/test_transforms.py": "vmap",
    "core/test_settings.py": """are_deterministic_algorithms_enabled get_default_dtype
        get_float32_matmul_precision get_num_threads set_default_dtype set_float32_matmul_precision
        set_num_threads set_tf32 use_deterministic_algorithms""",
    "core/test_tensor.py": "set_printoptions",
    "core/test_torch_function.py": "__torch_function__ as_subclass",
    "diagnostics/test_reports.py": "describe",
    "diagnostics/test_summary.py": "draw summary",
    "distributed/on_ranks.py": "SyncBatchNorm",
    "multiprocessing/test_sharing.py": "is_shared share_memory_",
    "nn/test_modules.py": """DataParallel ModuleDict ModuleList ParameterDict ParameterList
        Sequential""",
    "ops/test_custom.py": "custom_op",
    "ops/test_linalg.py": "pca_lowrank svd_lowrank",
    "ops/test_raw_memory.py": "asarray frombuffer",
    "ops/test_storages.py": "from_file is_set_to is_storage set_ storage untyped_storage",
    "ops/test_random.py": "get_rng_state initial_seed manual_seed set_rng_state",
    "serialization/test_save_load.py": "load save",
    "sparse/test_tensor.py": "sparse_csr_tensor",
}


def public_names(namespace):
    owner = NAMESPACES[namespace](nf)
    names = getattr(owner, "__all__", None) or {**vars(TensorBase), **vars(owner)}
    hidden = {"__new__", "__getattr__", "__reduce__", "__init_subclass__"}  # Python calls these
    return [
        name
        for name in names
        if inspect.isroutine(getattr(owner, name))
        and name not in hidden
        and (not name.startswith("_") or name.endswith("__"))
    ]


def function_of(namespace, name, m=nf):
    return getattr(NAMESPACES[namespace](m), name)


def converted(value, m):
    """Return a copy of a call's arguments, with tensors and dtypes of the library `m`."""
    if isinstance(value, nf.Tensor):
        twin = m.tensor(value.to_dense().tolist(), dtype=converted(value.dtype, m))
        return twin.view(value.shape)
    if isinstance(value, nf.dtype):
        return getattr(m, value.name)
    if isinstance(value, dict):
        return {key: converted(part, m) for key, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(converted(part, m) for part in value)
    return str(value) if isinstance(value, nf.device) else value


@functools.cache
def observed():
    """Return the arguments of each name's calls, and the classes of the layers that ran.

    Calls that a public function or a layer makes do not count.
    """
    calls, layers, depth = collections.defaultdict(list), set(), 0

    def spy(key, function):
        def call(*args, **kwargs):
            nonlocal depth
            depth += 1
            try:
                if key and depth == 1 and len(calls[key]) < 8:
                    calls[key].append(converted((args, kwargs), nf))
                return function(*args, **kwargs)
            finally:
                depth -= 1

        return call

    def run_layer(layer, *args, call=nn.Module.__call__, **kwargs):
        layers.add(type(layer))
        return spy(None, call)(layer, *args, **kwargs)

    inputs = [tensors(nf, draw(row), "float32") for row in ROWS]
    matrix, quarters = nf.arange(6.0).view(2, 3), nf.full((2, 4, 1), 0.25)
    with contextlib.ExitStack() as patches:
        patches.enter_context(mock.patch.object(nn.Module, "__call__", run_layer))
        for namespace, owner in NAMESPACES.items():
            for name in public_names(namespace):
                watched = spy((namespace, name), function_of(namespace, name))
                patches.enter_context(mock.patch.object(owner(nf), name, watched))
        for row, operands in zip(ROWS, inputs):
            row.call(nf, *operands)
        for query in QUERIES.values():
            query(nf, matrix)
        for sample in DRAWS.values():
            sample(nf, quarters)
        for name, arguments, arrays in samples():
            result(getattr(nn, name)(*arguments), arrays, nf.tensor)
    return dict(calls), layers


def borrowed_arguments(namespace, name):
    """Yield the arguments that the op's aliases, methods and in-place forms were called with."""
    stem = name.removesuffix("_")
    own = {inspect.unwrap(getattr(NAMESPACES[namespace](nf), each, None)) for each in (name, stem)}
    for key, calls in observed()[0].items():
        if key[1] in (name, stem) or inspect.unwrap(function_of(*key)) in own:
            yield from calls


def run(m, namespace, name, arguments):
    """Return the results of a call, and its first argument as the call left it."""
    args, kwargs = converted(arguments, m)
    outputs = listed(function_of(namespace, name, m)(*args, **kwargs))
    return [*map(m.as_tensor, outputs), *(x for x in args[:1] if m.is_tensor(x))]


def agrees_on_borrowed_arguments(namespace, name):
    """Compare with PyTorch on all the arguments that it takes. Return whether it took any."""
    taken = False
    for arguments in borrowed_arguments(namespace, name):
        try:
            with warnings.catch_warnings(action="ignore"):
                wanted = [plain(y) for y in run(torch, namespace, name, arguments)]
        except (RuntimeError, TypeError):  # such as a write in place to a broadcast operand
            continue
        print(namespace, name)  # which pytest shows if the next line fails
        assert_close(run(nf, namespace, name, arguments), wanted, "float32")
        taken = True
    return taken


@pytest.mark.parametrize("namespace", NAMESPACES)
def test_every_function_is_called_and_agrees_with_pytorch(namespace):
    elsewhere = " ".join(CALLED_IN.values()).split()
    uncalled = [
        name
        for name in public_names(namespace)
        if (namespace, name) not in observed()[0]
        and name not in elsewhere
        and not agrees_on_borrowed_arguments(namespace, name)
    ]
    assert not uncalled, f"these need a row in tests/ops/table: {' '.join(uncalled)}"


def test_every_layer_is_run():
    classes = [getattr(nn, name) for name in nn.__all__]
    layers = [kind for kind in classes if isinstance(kind, type) and issubclass(kind, nn.Module)]
    elsewhere = " ".join(CALLED_IN.values()).split()
    unused = [
        kind.__name__
        for kind in layers
        if kind.__name__ not in elsewhere and not any(issubclass(k, kind) for k in observed()[1])
    ]
    assert not unused, f"these need a sample in tests/support/layer_samples.py: {' '.join(unused)}"


@pytest.mark.parametrize("query", QUERIES.values(), ids=QUERIES)
def test_queries_agree_with_pytorch(query):
    ours, theirs = (query(m, m.arange(6.0).view(2, 3)) for m in (nf, torch))
    assert ours == theirs


@pytest.mark.parametrize("sample", DRAWS.values(), ids=DRAWS)
def test_draws_have_pytorchs_mean_and_spread(sample):
    (kind, ours), (wanted, theirs) = (
        plain(sample(m, m.full((10_000, 4, 1), 0.25))) for m in (nf, torch)
    )
    assert (kind, ours.shape) == (wanted, theirs.shape)
    assert ours.mean() == pytest.approx(theirs.mean(), abs=6 * theirs.std() / theirs.size**0.5)
    assert ours.std() == pytest.approx(theirs.std(), rel=0.05)


@pytest.mark.parametrize("file", CALLED_IN)
def test_the_other_names_are_called_where_they_are_said_to_be(file):
    tree = ast.parse((ROOT / "tests" / file).read_text(encoding="utf-8"))
    callees = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
    called = {ast.unparse(callee).split(".")[-1] for callee in callees}
    assert set(CALLED_IN[file].split()) - called == set()


def test_every_op_has_a_row(monkeypatch):
    seen = {"map", "epilogue", "map_reduce"}  # under every elementwise row, eager or compiled
    seen |= {"fused"}  # only in a cached call; test_call_cache
    seen |= {"transfer", "rnn_grad", "rectified_norm_grad", "gated_norm_grad"}  # only on a GPU
    seen |= {"uniform", "next_uniform", "next_normal"}  # test_random
    seen |= {"loop", "repeat", "packed_matmul", "scan_nest", "gemm_nest"}  # tests/compiler
    seen |= {"clamped_norm"}  # made by a pass; test_clamped_norms
    seen |= {"implicit_gamma", "gamma_slope"}  # test_rejection
    seen |= {"ranked"}  # only on a GPU; test_kernels
    seen |= {"next_race", "next_winner"}  # only on a GPU; test_sort_and_scan
    seen |= {"igamma_by_shape"}  # a gradient that PyTorch lacks; test_special_functions
    seen |= {"ctc_step"}  # CTC's definition, which its row runs on the reference back end
    seen |= {"assign"}  # batch norm's rows replay it, so it is seen only the first time
    seen |= {"collective", "wait", "all_sum"}  # test_distributed, on several ranks

    def spy(plan_for, op, *key):
        seen.add(op.name)
        return plan_for(op, *key)

    monkeypatch.setattr(plan, "plan_for", functools.partial(spy, plan.plan_for))
    for forget in settings.listeners:
        forget()
    for row in ROWS:
        values_and_gradients(nf, row, tensors(nf, draw(row), "float32"))
    assert {name for name, op in OPS.items() if not op.is_users} - seen == set()
