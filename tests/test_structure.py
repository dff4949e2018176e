"""Rules about the package's source that import-linter cannot see."""

import ast
import configparser
import re

import pytest

import nnframe as nf
from tests.support.paths import ROOT

PACKAGE = ROOT / "nnframe"
INTROSPECTION = re.compile(
    r"gc\.get_\w+|(.*\.)?(getrefcount|_getframe|_current_frames|currentframe|f_back|f_locals"
    r"|f_globals|tb_frame|walk_stack|extract_stack|setprofile|settrace)|inspect\.stack"
)
MAY_INTROSPECT = {
    "backends/common/memory_report.py",  # names the largest tensors in an out-of-memory error
    "compat/launcher/handlers.py",  # looks for a `try` block, to leave a step to eager mode
    "compiler/capture/cache.py",  # reads the garbage collector's thresholds, to put them back
    "errors.py",  # names the user's line in an error
    "nn/modules/lazy.py",  # a lazy layer or tensor changes its class, as others already hold it
}


def nodes_of(path):
    return list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))


def introspects(node):
    if isinstance(node, ast.ImportFrom):
        return any(INTROSPECTION.fullmatch(f"{node.module}.{name.name}") for name in node.names)
    if not isinstance(node, ast.Attribute):
        return False
    swaps_class = node.attr == "__class__" and isinstance(node.ctx, ast.Store)
    return swaps_class or bool(
        INTROSPECTION.fullmatch(f"{getattr(node.value, 'id', '')}.{node.attr}")
    )


@pytest.mark.parametrize(
    "line", ["gc.get_objects()", "x.__class__ = y", "from sys import getrefcount", "f().f_back"]
)
def test_introspection_is_recognised(line):
    assert any(map(introspects, ast.walk(ast.parse(line))))


def test_only_the_listed_files_look_into_the_interpreter():
    found = {
        path.relative_to(PACKAGE).as_posix()
        for path in {*PACKAGE.rglob("*.py"), *PACKAGE.glob("models/*.py")}
        if any(map(introspects, nodes_of(path)))
    }
    assert found == MAY_INTROSPECT


def test_the_core_uses_no_tensor_method_that_is_attached_from_above():
    """Without types, a name that built-in types or the core's own classes have cannot be judged."""
    files = {path: nodes_of(path) for path in PACKAGE.glob("core/*.py")}
    own, others = {*dir(str), *dir(tuple), *dir(set)}, {"dtypes", "value"}  # a module, a number
    for node in (node for nodes in files.values() for node in nodes):
        if isinstance(node, ast.ClassDef):
            for member in node.body:
                targets = getattr(member, "targets", [getattr(member, "target", member)])
                own |= {getattr(each, "name", getattr(each, "id", None)) for each in targets}
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            own.add(node.attr)
        elif isinstance(node, ast.Import):
            others |= {name.asname or name.name for name in node.names}
    attached = set(dir(nf.Tensor)) - own - set(vars(type))
    assert {"to", "clone", "copy_", "sum", "view"} <= attached
    uses = [
        f"{path.name}:{node.lineno}: {ast.unparse(node)}"
        for path, nodes in files.items()
        for node in nodes
        if isinstance(node, ast.Attribute)
        and node.attr in attached
        and ast.unparse(node.value) not in others
    ]
    assert uses == []


def test_each_cuda_extra_asks_for_a_pathfinder_that_finds_cudnn():
    (config := configparser.ConfigParser()).read(ROOT / "setup.cfg", encoding="utf-8")
    extras = config["options.extras_require"]
    with_cupy = [needs.split() for needs in extras.values() if "cupy" in needs]
    assert with_cupy and all("cuda-pathfinder>=1.7" in needs for needs in with_cupy)
