"""Write names.md, reference.md and the type stubs from the code. A test keeps them current."""

import ast
import inspect
import re
import symtable
import sys
import textwrap
from collections import defaultdict
from functools import cache, partial
from importlib import import_module
from operator import attrgetter
from pathlib import Path

import nnframe as nf
import nnframe.linalg  # which declares the last of the ops
from nnframe.compat.pickles import MOVED
from nnframe.methods import Methods
from nnframe.ops.registry import NAMESPACES

SPACES = """
fft linalg random special signal.windows
nn nn.functional nn.init nn.utils nn.utils.parametrizations nn.utils.parametrize
nn.utils.rnn autograd autograd.functional func optim
optim.lr_scheduler optim.swa_utils
distributed distributions sparse cuda amp training utils.data utils.checkpoint
vision.datasets vision.transforms vision.transforms.functional models onnx testing
serialization hub profiler nn.attention utils.benchmark vision.utils vision.ops vision.models"""
OURS = """
compile scan linear_recurrence associative_scan
custom_op set_tf32 save load Trainer training.Callback training.EarlyStopping
training.BestWeights training.CSVLog training.TensorBoardLog training.accuracy
summary profile detect_anomaly describe track_tensors debug_mode draw cuda.memory_stats
cuda.set_memory_limit cuda.set_memory_caching utils.data.LengthBatchSampler utils.data.read_csv
utils.data.write_csv utils.data.read_idx utils.data.read_text onnx.export onnx.load
distributed.init distributed.DataParallel distributed.spark.predict"""
# The headings for the functions of `nnframe` itself, by their place in `nnframe.ops`.
SUBJECTS = {
    "creation": "Creation",
    "random": "Random numbers",
    "elementwise": "Elementwise",
    "special_functions": "Special functions",
    "shape": "Shapes",
    "indexing": "Indexing and sorting",
    "reduce": "Reductions",
    "linalg": "Linear algebra",
    "complex": "Complex numbers",
    None: "Other functions",
}


def _section(title, names):
    return f"## {title}\n\n{textwrap.fill(', '.join(f'`{name}`' for name in sorted(names)), 100)}\n"


@cache
def _homes():
    """Map each function in `nnframe.ops` to the module that defines it, and its name there."""
    homes = {}
    for name, module in list(sys.modules.items()):
        if name.startswith("nnframe.ops.") and name not in MOVED:
            for symbol in symtable.symtable(inspect.getsource(module), name, "exec").get_symbols():
                value = vars(module).get(symbol.get_name())
                if symbol.is_assigned() and inspect.isroutine(value):
                    homes[inspect.unwrap(value)] = name, symbol.get_name()
    return homes


def _home(function):
    return _homes().get(inspect.unwrap(function), (None, None))


def names():
    families = defaultdict(list)
    for name in nf.__all__:
        if inspect.isroutine(value := getattr(nf, name)):
            module = _home(value)[0] or getattr(value, "__module__", "")
            family = module.removeprefix("nnframe.ops.").split(".")[0]
            family = "random" if family == "sampling" else family
            families[family if family in SUBJECTS else None].append(name)
    parts = [
        "# Names\n",
        "Made by `docs/generate.py`. First comes `nnframe` itself, whose ops take `out=`.\n",
    ]
    parts += (_section(title, families[family]) for family, title in SUBJECTS.items())
    parts.append(_section("`Tensor`", (name for name in dir(nf.Tensor) if name[0] != "_")))
    parts += (
        _section(f"`{space}`", import_module(f"nnframe.{space}").__all__)
        for space in SPACES.split()
    )
    return "\n".join(parts)


def _signature(function):
    """Without annotations, and without `self`."""
    signature = inspect.signature(function)
    own = [x.replace(annotation=x.empty) for x in signature.parameters.values() if x.name != "self"]
    return str(signature.replace(parameters=own, return_annotation=signature.empty))


def _entry(name):
    value = attrgetter(name)(nf)
    parts = [f"## `{name}`", f"`{name}{_signature(value)}`", inspect.getdoc(value)]
    for key, method in vars(value).items() if inspect.isclass(value) else ():
        if key[0] != "_" and inspect.isfunction(method) and method.__doc__:
            parts.append(f"- `.{key}{_signature(method)}`: {' '.join(method.__doc__.split())}")
    return "\n\n".join(parts) + "\n"


def reference():
    import_module("nnframe.distributed.spark")
    head = (
        "# Reference\n\nWhat nnframe adds to PyTorch's interface, made from the docstrings by "
        "`docs/generate.py`. [All other names](names.md) mean what they do in PyTorch.\n"
    )
    return "\n".join([head, *map(_entry, OURS.split())])


STUB = '''"""What the ops export to `{}`, for type checkers alone. Made by docs/generate.py."""

# ruff: noqa
# fmt: off
'''


def function_stubs(namespace):
    homes = {name: _home(value) for name, value in sorted(NAMESPACES[namespace].items())}
    modules = defaultdict(list)
    for name, (module, own) in homes.items():
        if module:
            modules[module].append(own if own == name else f"{own} as {name}")
    lines = [f"from {module} import {', '.join(modules[module])}" for module in sorted(modules)]
    lines.append(f"__all__ = {[name for name, (module, _) in homes.items() if module]}")
    return STUB.format(namespace) + "\n".join(lines) + "\n"


@cache
def _sources(module):
    """Map each name that a module imports to the module that it comes from."""
    body = ast.parse(inspect.getsource(sys.modules[module])).body
    return {a.name: x.module for x in body if isinstance(x, ast.ImportFrom) for a in x.names}


def _method_stub(name, function, imports):
    """Return a method's line, and add the imports that its annotations need."""
    if name.startswith("__i") and name != "__invert__":  # mypy wants `+=` to match `+`
        return f"    def {name}(self, other: Any) -> Tensor: ..."
    first, *others = (signature := inspect.signature(function)).parameters.values()
    scope = inspect.unwrap(function).__globals__
    annotations = " ".join([*(x.annotation for x in others), signature.return_annotation])
    for word in scope.keys() & re.findall(r"\w+", annotations):
        source = _sources(scope["__name__"]).get(word, scope["__name__"])
        imports.add(f"from {source} import {word}")
    parameters = [first.replace(name="self", annotation=first.empty)]
    parameters += (x if x.default is x.empty else x.replace(default=...) for x in others)
    text = str(signature.replace(parameters=parameters)).replace("'", "").replace("Ellipsis", "...")
    ignore = "  # type: ignore[override]" * (name in ("__eq__", "__ne__"))
    return f"    def {name}{text}: ...{ignore}"


def method_stubs():
    imports, methods = set(), sorted(NAMESPACES["Tensor"].items())
    lines = [_method_stub(name, x, imports) for name, x in methods if name not in vars(Methods)]
    return STUB.format("Tensor") + "\n".join([*sorted(imports), "", "class Exported:", *lines, ""])


DOCS = Path(__file__).parent
STUBS = DOCS.parent / "nnframe/_stubs"
PAGES = {
    DOCS / "guide/names.md": names,
    DOCS / "guide/reference.md": reference,
    STUBS / "functions.pyi": partial(function_stubs, "nnframe"),
    STUBS / "linalg.pyi": partial(function_stubs, "linalg"),
    STUBS / "special.pyi": partial(function_stubs, "special"),
    STUBS / "methods.pyi": method_stubs,
}

if __name__ == "__main__":
    for page, make in PAGES.items():
        page.write_text(make(), encoding="utf-8")
