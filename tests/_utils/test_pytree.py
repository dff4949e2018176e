"""Pytrees, against PyTorch's and against their own laws."""

import collections
import dataclasses

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnframe as nf
from nnframe._utils import pytree
from nnframe.training.batches import moved
from nnframe.utils.data import default_convert

Pair = collections.namedtuple("Pair", "left right")
seeded = settings(derandomize=True, max_examples=60, deadline=None)


@dataclasses.dataclass(frozen=True)
class Record:
    first: object
    second: object


def trees(dataclass=True):
    def containers(child):
        lists = st.lists(child, max_size=3)
        dicts = st.dictionaries(st.sampled_from("cab"), child, max_size=3)
        pairs = [st.builds(kind, child, child) for kind in [Pair, Record][: 1 + dataclass]]
        return st.one_of(lists, lists.map(tuple), dicts, dicts.map(collections.OrderedDict), *pairs)

    return st.recursive(st.integers() | st.text(max_size=2) | st.none(), containers, max_leaves=10)


@seeded
@given(trees(), st.sampled_from([None, int, str]))
def test_unflatten_undoes_flatten_in_new_containers(tree, only):
    leaves, spec = pytree.tree_flatten(tree, only)
    again = pytree.tree_unflatten(leaves, spec)
    assert repr(again) == repr(tree)
    assert leaves == [x for x in pytree.tree_leaves(tree) if isinstance(x, only or object)]
    for old, new in zip(*map(pytree.tree_containers, (tree, again)), strict=True):
        assert old is not new or old == ()


@seeded
@given(trees())
def test_a_map_changes_the_leaves_and_not_the_original(tree):
    before = repr(tree)
    leaves, spec = pytree.tree_flatten(tree)
    assert pytree.tree_map(repr, tree) == pytree.tree_unflatten(map(repr, leaves), spec)
    expected = pytree.tree_map(lambda x: x + 1 if isinstance(x, int) else x, tree)
    assert pytree.tree_map_only(int, lambda x: x + 1, tree) == expected
    assert repr(tree) == before


@seeded
@given(trees(dataclass=False))
def test_leaves_and_maps_are_pytorchs(tree):
    theirs = pytest.importorskip("torch.utils._pytree")
    assert pytree.tree_leaves(tree) == theirs.tree_leaves(tree)
    assert repr(pytree.tree_map(repr, tree)) == repr(theirs.tree_map(repr, tree))


def test_a_structure_outlives_changes_to_its_tree_and_counts_its_leaves():
    tree = {"a": [1, 2]}
    spec = pytree.tree_structure(tree)
    tree["b"] = tree.pop("a")
    assert pytree.tree_unflatten("xy", spec) == {"a": ["x", "y"]}
    with pytest.raises(ValueError, match="has 2 leaves, not 3"):
        pytree.tree_unflatten("xyz", spec)


def test_a_module_is_a_leaf_even_as_a_dataclass():
    @dataclasses.dataclass(eq=False)
    class Layer(nf.nn.Module):
        width: int

    assert pytree.tree_leaves([layer := Layer(3), Record]) == [layer, Record]


@pytest.mark.parametrize(
    "walk",
    [
        pytree.tree_leaves,
        pytree.tree_containers,
        pytree.tree_structure,
        default_convert,
        lambda tree: pytree.tree_map_only(int, abs, tree),
        lambda tree: moved(tree, nf.device("cpu")),
    ],
)
def test_every_walker_has_the_same_limit(walk):
    tree, cycle = 1, []
    for level in range(pytree.MAX_NESTING):
        tree = [tree] if level % 2 else {"a": tree}
    walk(tree)
    cycle += [cycle] * 100
    for bad in [tree], cycle:
        with pytest.raises(ValueError, match="nested 32 deep"):
            walk(bad)


def test_the_trainer_moves_what_a_dataclass_holds(device):
    batch = moved(Record(nf.ones(2).numpy(), {"y": nf.ones(2)}), nf.device(device))
    assert batch.first.device == batch.second["y"].device == nf.ones(1, device=device).device
