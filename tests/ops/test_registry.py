"""The declarations that export an op."""

import ast
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import nnframe as nf
from nnframe.ops import on_use, registry


@pytest.fixture
def fresh(monkeypatch):
    """Let a test declare ops on an empty class and in empty namespaces."""
    monkeypatch.setattr(registry, "NAMESPACES", {name: {} for name in registry.NAMESPACES})
    monkeypatch.setattr(registry, "Tensor", type("Tensor", (), {}))
    monkeypatch.setattr(registry, "library_members", {})  # or the call cache would see patches
    return registry.NAMESPACES


def test_one_declaration_gives_every_form(fresh):
    @registry.export(
        method=True,
        inplace=True,
        aliases="minus minus_",
        operators="__sub__ __rsub__ __isub__",
        also="special.gap",
    )
    def less_by(input, other):
        return input - other

    x, out, methods = nf.tensor([5.0]), nf.zeros(1), fresh["Tensor"]
    assert {*fresh["nnframe"]} == {"less_by", "minus"} and not fresh["linalg"]
    assert fresh["special"]["gap"](x, 1, out=out) is out and out.item() == 4
    assert [methods[name](x, 2).item() for name in ("minus", "__sub__", "__rsub__")] == [3, 3, -3]
    for name in ("less_by_", "minus_", "__isub__"):
        assert methods[name](x, 1) is x
    assert x.item() == 2


def test_each_module_that_declares_ops_is_listed():
    ops = Path(on_use.__file__).parent
    source = "".join((ops / name).read_text("utf-8") for name in ("__init__.py", "on_use.py"))
    imports = [x for x in ast.parse(source).body if isinstance(x, ast.ImportFrom)]
    modules = {f"{x.module}.{name.name}" for x in imports for name in x.names}
    listed = {sys.modules[name].__file__ for name in modules & sys.modules.keys()}
    declaring = {str(path) for path in ops.rglob("*.py") if "@export" in path.read_text("utf-8")}
    assert declaring and declaring <= listed


FIRST_USE = """
import sys
import nnframe as nf
from nnframe.ops.registry import NAMESPACES

before = {space: set(names) for space, names in NAMESPACES.items()}
assert "nnframe.ops.on_use" not in sys.modules and "i0" in dir(nf) and "i0" in dir(nf.Tensor)
assert {use}.item() == 1
for space, names in ("nnframe", nf.ops.FUNCTIONS_ON_USE), ("Tensor", nf.ops.METHODS_ON_USE):
    assert sorted(NAMESPACES[space].keys() - before[space]) == names.split(), space
"""


@pytest.mark.parametrize("use", ["nf.zeros(1).i0()", "nf.i0(nf.zeros(1), out=nf.empty(1))"])
def test_the_listed_names_are_imported_at_first_use(use):
    subprocess.run([sys.executable, "-c", FIRST_USE.replace("{use}", use)], check=True)


@pytest.mark.parametrize("namespace", ["nnframe", "linalg", "special"])
def test_exported_functions_pickle(namespace):
    module = nf if namespace == "nnframe" else getattr(nf, namespace)
    for name, function in registry.NAMESPACES[namespace].items():
        assert pickle.loads(pickle.dumps(getattr(module, name))) is function, name


def test_numpys_keywords_go_with_out():
    out = nf.zeros(2, 1)
    assert nf.sum(nf.ones(2, 3), axis=1, keepdims=True, out=out).tolist() == [[3], [3]]


@pytest.mark.parametrize("stored", ["reduction Ranked", "solvers SVD", "statistics Extremes"])
def test_results_pickled_by_the_first_release_find_their_class(stored):
    module, name = stored.split()
    kind = pickle.loads(f"cnnframe.ops.{module}\n{name}\n.".encode())
    x = nf.eye(2)
    assert kind in map(type, (x.max(0), nf.linalg.svd(x), x.aminmax()))
