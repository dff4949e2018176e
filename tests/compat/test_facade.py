"""The facade's table, and the functions that only the facade has, against PyTorch's."""

import collections
import operator

import pytest
import torch
import torch.utils._pytree as torch_pytree

import nnframe as nf
from nnframe.compat.facade import foreach, inference, internals, library, pytree
from nnframe.compat.facade.modules import FacadeModule
from nnframe.compat.facade.table import modules
from nnframe.compat.facade.version import TORCH
from tests.support.compare import assert_close


def test_every_name_has_a_value_and_those_that_are_lacking_raise():
    kinds = collections.Counter()
    for names in modules().values():
        for name in names.listed():
            kinds[kind := names.kind_of(name)] += 1
            value = None if kind == "module" else names.value_of(name)
            if kind == "import-only":
                assert not isinstance(nf.ones(1), value | None)
                with pytest.raises(NotImplementedError, match=f"{name} cannot be used: nnframe"):
                    type("Subclass", (value,), {})()
    assert min(kinds["real"], kinds["thin"], kinds["import-only"]) > 50


def test_there_is_no_catch_all():
    with pytest.raises(AttributeError, match="nnframe lacks it"):
        _ = FacadeModule(modules()["torch.jit"]).invented
    with pytest.raises(AttributeError, match="nnframe lacks sharded models"):
        _ = FacadeModule(modules()["torch.distributed.fsdp"]).ShardingStrategy.FULL_SHARD


def test_a_hint_offers_only_names_that_work():
    with pytest.raises(AttributeError, match=r"has: SGD\.$"):
        _ = FacadeModule(modules()["torch.optim"]).SGDD
    with pytest.raises(AttributeError, match=r"lacks it\.$"):
        _ = FacadeModule(modules()["torch"]).fake_quantize_per_tensor_affine


@pytest.mark.parametrize("path", ["optim.AdamW", "optim.lr_scheduler.StepLR", "nn.GELU", "tanh"])
def test_a_name_can_be_chosen_from_a_modules_dict(path):
    module, _, name = f"torch.{path}".rpartition(".")
    assert FacadeModule(modules()[module]).__dict__[name] is operator.attrgetter(path)(nf)


@pytest.mark.parametrize("lib", [inference, torch])
def test_inference_mode_can_be_asked_about(lib):
    def now():
        return lib.is_inference_mode_enabled(), (torch if lib is torch else nf).is_grad_enabled()

    @lib.inference_mode()
    def generator():
        try:
            yield now()
        except KeyError:
            yield now()

    inside, outside, steps = (True, False), (False, True), generator()
    with lib.inference_mode():
        with lib.inference_mode(False):
            assert now() == outside
        assert now() == inside
    assert lib.inference_mode(now)() == lib.inference_mode()(now)() == inside
    assert [next(steps), now(), steps.throw(KeyError()), now()] == [inside, outside] * 2


def test_the_version_compares_as_a_version():
    assert "2.9" < TORCH < "2.14.0" and (2, 13) <= TORCH < (10,) and TORCH != "2.1"
    assert TORCH.split("+")[0] == torch.__version__.split("+")[0]


FOREACH = [name for name in modules()["torch"].real if name.startswith("_foreach_")]


@pytest.mark.parametrize("name", FOREACH)
def test_foreach(name):
    method, results = name.removeprefix("_foreach_").rstrip("_"), []
    for space, function in ((nf, getattr(foreach, name)), (torch, getattr(torch, name))):
        a, b, c = ([space.tensor([k, 2.0]), space.tensor([[1 / k]])] for k in (0.5, 1.5, 3.0))
        calls = {"addcdiv": [(b, c, 2), (b, c, [2, 3])], "lerp": [(b, 0.3), (b, c)], "copy": [(b,)]}
        calls |= {"addcmul": [(b, c), (b, c, space.tensor([2.0, 3.0]))], "norm": [(), (1,)]}
        binary = "add sub mul div pow maximum minimum clamp_min clamp_max".split()
        calls |= {x: [(b,), (1.25,), ([1.5, 0.25],)] for x in binary}
        found = [function(a, *operands) for operands in calls.get(method, [()])]
        results.append(a if name.endswith("_") else [x for each in found for x in each])
    for ours, theirs in zip(*results, strict=True):
        assert_close(ours, theirs)


def test_pytrees_open_the_same_containers():
    class Opaque(dict):
        pass

    pair = collections.namedtuple("pair", "a b")
    tree = [pair(1, None), collections.OrderedDict(z=(2,)), Opaque(a=3), collections.deque([4])]
    tree.append(collections.defaultdict(list, {"b": 5, "a": 6}))
    leaves, spec = pytree.tree_flatten(tree)
    assert leaves == torch_pytree.tree_leaves(tree) and pytree.tree_unflatten(leaves, spec) == tree
    assert pytree.tree_map_only(int, str, tree) == torch_pytree.tree_map_only(int, str, tree)
    assert pytree.tree_map(max, {"a": 1, "b": 4}, {"b": 2, "a": 3}) == {"a": 3, "b": 4}
    with pytest.raises(ValueError, match="differ in structure"):
        pytree.tree_map(max, [1], (1,))


def test_a_custom_op_takes_its_registered_gradient():
    @library.custom_op("test::scaled", mutates_args=())
    def scaled(x, others, factor=2.0):
        return [x * factor, x + others[0] + others[1]]

    def setup_context(ctx, inputs, output):
        assert ctx.needs_input_grad == (True, [False, True], False)
        ctx.factor = inputs[2]

    x, y = nf.ones(2, requires_grad=True), nf.ones(2, requires_grad=True)
    with pytest.raises(RuntimeError, match="test::scaled has no gradient"):
        scaled(x, [y, y])[0].sum().backward()
    library.register_autograd(
        "test::scaled",
        lambda ctx, grads: (10 * ctx.factor * grads[0], [None, -grads[1]], None),
        setup_context=setup_context,
    )
    first, second = library.ops.test.scaled(x, [nf.ones(2), y])
    (first + second).sum().backward()
    assert [z.tolist()[0] for z in (first, second, x.grad, y.grad)] == [2, 3, 20, -1]
    assert not hasattr(library.ops.aten, "mm")


def test_private_helpers():
    for arguments in [("cpu",), ("meta", float, True), (float,)]:
        ours, theirs = (
            parse(*[space.float64 if x is float else x for x in arguments])
            for space, parse in ((nf, internals._parse_to), (torch, torch._C._nn._parse_to))
        )
        assert repr(ours).replace("nnframe", "torch") == repr(theirs)
    narrow = modules()["torch"].value_of("float8_e4m3fn")
    assert internals.finfo(narrow).max == torch.finfo(torch.float8_e4m3fn).max
    with pytest.raises(TypeError, match="float8_e4m3fn, which nnframe lacks"):
        nf.zeros(1, dtype=narrow)
    with pytest.raises(RuntimeError, match="why"):
        internals._check(False, lambda: "why")
    x, grad = nf.randn(2, 3, requires_grad=True), nf.randn(2, 3)
    expected = nf.autograd.grad(x.softmax(1), x, grad)[0]
    assert_close(internals._softmax_backward_data(grad, x.softmax(1), 1, x.dtype), expected)
