"""Instruments a model's own Python, to watch the numbers that it compares.

A size is a plain int, so no op shows what is computed from it. For the time of an export, the
model's functions get code that is compiled from their source with a probe around each operand.
"""

from __future__ import annotations

import ast
import linecache
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from nnframe.onnx.probe import Probe

_PROBE = "<the probe>"  # a constant that stands for it in compiled code
_ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)


def _may_be_a_size(key: ast.expr) -> bool:
    parts = key.elts if isinstance(key, ast.Tuple) else [key]
    is_slice = any(isinstance(x, ast.Slice | ast.Starred) for x in parts)
    return not is_slice and not isinstance(key, ast.Constant)


class _Probing(ast.NodeTransformer):
    """Puts probes into comparisons, tests of truth, `match`, lookups and calls."""

    def __init__(self, file: str) -> None:
        self.file, self.count = file, 0

    def _site(self, node: ast.expr, is_equality: bool = True) -> Any:
        self.count += 1
        return self.file, node.lineno, self.count, is_equality

    def _call(self, method: str, site: Any, node: ast.expr, *constants: Any) -> ast.expr:
        function = ast.Attribute(ast.Constant(_PROBE), method, ast.Load())
        arguments = [ast.Constant(site), node, *map(ast.Constant, constants)]
        return ast.copy_location(ast.Call(function, arguments, []), node)

    def _pair(self, a: ast.expr, b: ast.expr, is_equality: bool) -> list[ast.expr]:
        site = self._site(a, is_equality)
        return [self._call("left", site, a), self._call("right", site, b)]

    def _truth(self, node: ast.expr) -> ast.expr:
        if isinstance(node, ast.Compare | ast.BoolOp):
            return node
        return self._call("against", self._site(node), node, 0)

    def _watch_arguments(self, call: ast.Call) -> None:
        site = self._site(call, is_equality=getattr(call.func, "id", "") not in ("min", "max"))
        call.func, count = self._call("callee", site, call.func), len(call.args + call.keywords)
        for i, each in enumerate([*call.args, *call.keywords]):
            method = "argument" if i < count - 1 else "last_argument"
            if isinstance(each, ast.Starred | ast.keyword):
                each.value = self._call(method, site, each.value)
            else:
                call.args[i] = self._call(method, site, call.args[i])

    def visit(self, node: ast.AST) -> ast.AST:
        match self.generic_visit(node):
            case ast.Compare() as x:
                operands = [x.left, *x.comparators]
                for i, op in enumerate(x.ops):
                    if not isinstance(op, ast.Is | ast.IsNot):
                        is_equality = not isinstance(op, _ORDERINGS)
                        operands[i : i + 2] = self._pair(operands[i], operands[i + 1], is_equality)
                x.left, *x.comparators = operands
            case ast.If() | ast.IfExp() | ast.While() | ast.Assert() as test:
                test.test = self._truth(test.test)
            case ast.BoolOp(values=tests) | ast.comprehension(ifs=tests):
                tests[:] = map(self._truth, tests)
            case ast.UnaryOp(op=ast.Not()) as negation:
                negation.operand = self._truth(negation.operand)
            case ast.Match(subject=subject, cases=cases) as choice:
                parts = (part for case in cases for part in ast.walk(case.pattern))
                values = tuple(part.value for part in parts if isinstance(part, ast.Constant))
                choice.subject = self._call("against", self._site(subject), subject, values)
            case ast.Subscript(ctx=ast.Load()) as lookup if _may_be_a_size(lookup.slice):
                site = self._site(lookup)
                lookup.value = self._call("container", site, lookup.value)
                lookup.slice = self._call("last_argument", site, lookup.slice)
            case ast.Call() as call if call.args or call.keywords:
                self._watch_arguments(call)
        return node


def _nested(code: CodeType) -> Iterator[CodeType]:
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield inner
            yield from _nested(inner)


@lru_cache(32)
def _versions(file: str, source: str) -> list[list[CodeType]]:
    """Return the code of each of a file's functions, without probes and with them."""
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT  # as in a notebook
    try:
        with warnings.catch_warnings(action="ignore"):
            probed: Any = ast.fix_missing_locations(_Probing(file).visit(ast.parse(source)))
            codes = [compile(x, file, "exec", flags, dont_inherit=True) for x in (source, probed)]
    except SyntaxError:
        return [[], []]
    return [list(_nested(code)) for code in codes]


def _place(code: CodeType) -> tuple[Any, ...]:
    return code.co_qualname, code.co_firstlineno, code.co_freevars


def _probed(function: FunctionType) -> CodeType | None:
    """Return its code with probes, or None if it has no source."""
    code = function.__code__
    source = "".join(linecache.getlines(code.co_filename, function.__globals__))
    plain, probed = (
        [x for x in version if _place(x) == _place(code)]
        for version in _versions(code.co_filename, source)
    )
    if len(probed) > 1:  # lambdas on one line
        probed = [x for x, original in zip(probed, plain) if original == code]
    return probed[0] if probed else None


def _bound(constant: Any, probe: Probe) -> Any:
    if isinstance(constant, CodeType):
        return constant.replace(co_consts=tuple(_bound(x, probe) for x in constant.co_consts))
    return probe if type(constant) is str and constant == _PROBE else constant


@contextmanager
def probing(functions: Iterable[FunctionType], probe: Probe) -> Iterator[list[FunctionType]]:
    """Make the functions report to the probe. Yield those that cannot, for lack of a source."""
    before = {function: function.__code__ for function in functions}
    try:
        for function in before:
            if code := _probed(function):
                function.__code__ = _bound(code, probe)
        yield [function for function, code in before.items() if function.__code__ is code]
    finally:
        for function, code in before.items():
            function.__code__ = code
