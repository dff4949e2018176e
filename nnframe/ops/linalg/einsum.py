"""`einsum` and `tensordot`, lowered to batched GEMMs."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from typing import Any

from nnframe.core.autocast import lowers_on_gpu
from nnframe.core.dispatch import not_a_tensor
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.ops.checks import check_counts
from nnframe.ops.registry import export
from nnframe.ops.shape.views import as_shape

Labels = list[str]  # letters, and for the axes of "...", their negative places
Term = tuple[Tensor, Labels]

_SUBSCRIPT = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"


def _labels(subscript: str, unnamed: int) -> Labels:
    before, dots, after = subscript.partition("...")
    return [*before, *map(str, range(-unnamed if dots else 0, 0)), *after]


def _parse(equation: str, operands: Sequence[Tensor]) -> tuple[list[Labels], Labels]:
    left, arrow, right = "".join(equation.split()).partition("->")
    subscripts = left.split(",")
    is_valid = all(re.fullmatch(_SUBSCRIPT, x) for x in (*subscripts, right))
    if len(subscripts) != len(operands) or not is_valid:
        raise ArgumentError(
            f"einsum: {equation!r} must have a subscript of letters and at most one ... for each "
            f"of the {len(operands)} operands, and perhaps -> and one for the result."
        )
    unnamed = [x.ndim - len(s.replace("...", "")) for s, x in zip(subscripts, operands)]
    inputs = list(map(_labels, subscripts, unnamed))
    for subscript, labels, x in zip(subscripts, inputs, operands):
        if len(labels) != x.ndim:
            raise ShapeError(
                f"einsum: {subscript!r} does not name the dims of a {tuple(x.shape)} tensor."
            )
    counts = Counter(letter for letter in left if letter.isalpha())
    once = "".join(sorted(letter for letter, count in counts.items() if count == 1))
    output = _labels(right if arrow else f"...{once}", max(unnamed))
    if len(set(output)) < len(output) or not all(any(x in own for own in inputs) for x in output):
        raise ArgumentError(
            f"einsum: the result's letters in {equation!r} must be distinct, and be an operand's."
        )
    return inputs, output


def _sizes(inputs: Sequence[Labels], operands: Sequence[Tensor]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for labels, x in zip(inputs, operands):
        for label, n in zip(labels, x.shape):
            if sizes.get(label, 1) == 1:
                sizes[label] = n
            elif n not in (1, sizes[label]):
                name = label if label.isalpha() else "..."
                raise ShapeError(
                    f"einsum: {name} has the sizes {sizes[label]} and {n}, in the operands "
                    f"{', '.join(str(tuple(x.shape)) for x in operands)}."
                )
    return sizes


def _reduced(x: Tensor, labels: Labels, needed: set[str]) -> Term:
    """Take the diagonals of repeated labels, and sum over the labels that are not needed."""
    for label in dict.fromkeys(labels):
        while len(places := [i for i, other in enumerate(labels) if other == label]) > 1:
            x = x.diagonal(0, *places[:2])
            labels = [other for i, other in enumerate(labels) if i not in places[:2]] + [label]
    spare = [i for i, label in enumerate(labels) if label not in needed]
    return x.sum(spare) if spare else x, [label for label in labels if label in needed]


def _contracted(a: Term, b: Term, needed: set[str], sizes: dict[str, int]) -> Term:
    dtypes = a[0].dtype, b[0].dtype  # a sum of integers widens them
    a, b = _reduced(*a, needed | {*b[1]}), _reduced(*b, needed | {*a[1]})
    a, b = (a[0].to(dtypes[0]), a[1]), (b[0].to(dtypes[1]), b[1])
    batch, inner = (
        [x for x in a[1] if x in b[1] and (x in needed) == kept] for kept in (True, False)
    )
    rows, columns = ([x for x in own[1] if x not in other[1]] for own, other in ((a, b), (b, a)))

    def grouped(term: Term, *groups: Labels) -> Tensor:
        x = term[0].permute([term[1].index(label) for group in groups for label in group])
        return as_shape(x, tuple(math.prod(sizes[label] for label in group) for group in groups))

    left, right = grouped(a, batch, rows, inner), grouped(b, batch, inner, columns)
    result, labels = left @ right if inner else left * right, batch + rows + columns
    return as_shape(result, tuple(sizes[label] for label in labels)), labels


_dot = lowers_on_gpu(_contracted)  # PyTorch's autocast takes a full contraction as a `dot`


def _subscript(sublist: Any) -> str:
    if not isinstance(sublist, list | tuple) or not all(
        x is ... or x in range(52) for x in sublist
    ):
        raise ArgumentError(
            "einsum: without an equation, each tensor is followed by a list of numbers from 0 to "
            f"51 and perhaps ..., not by {sublist!r:.60}."
        )
    return "".join("..." if x is ... else _LETTERS[x] for x in sublist)


@export
def einsum(equation: str | Tensor, *operands: Any) -> Tensor:
    """Contract the operands greedily: the pair with the smallest result is always next."""
    if not isinstance(equation, str):
        given = (equation, *operands)  # tensors and their lists in turn, and perhaps the result's
        last = f"->{_subscript(given[-1])}" if len(given) % 2 else ""
        return einsum(",".join(map(_subscript, given[1::2])) + last, *given[:-1:2])
    tensors = (
        operands[0] if len(operands) == 1 and isinstance(operands[0], list | tuple) else operands
    )
    if not all(isinstance(x, Tensor) for x in tensors):
        raise not_a_tensor("einsum", *tensors)
    inputs, output = _parse(equation, tensors)
    sizes = _sizes(inputs, tensors)
    terms = [(x.expand([sizes[label] for label in own]), own) for x, own in zip(tensors, inputs)]

    def needed(pair: Sequence[int]) -> set[str]:
        return {*output}.union(*(own for i, (_, own) in enumerate(terms) if i not in pair))

    def size(pair: Sequence[int]) -> int:
        return math.prod(sizes[x] for x in needed(pair) & {*terms[pair[0]][1], *terms[pair[1]][1]})

    while len(terms) > 1:
        first, second = pair = min(combinations(range(len(terms)), 2), key=size)
        terms[first] = _contracted(terms[first], terms[second], needed(pair), sizes)
        del terms[second]
    result, labels = _reduced(*terms[0], {*output})
    return result.permute([labels.index(label) for label in output])


@export
def tensordot(a: Tensor, b: Tensor, dims: int | Sequence[Sequence[int]] = 2) -> Tensor:
    if isinstance(dims, int):
        check_counts("tensordot", least=0, dims=dims)
    own, theirs = (range(-dims, 0), range(dims)) if isinstance(dims, int) else dims
    if [a.size(i) for i in own] != [b.size(j) for j in theirs]:
        raise ShapeError(
            f"tensordot: the dims {list(own)} of {tuple(a.shape)} and {list(theirs)} of "
            f"{tuple(b.shape)} must have the same sizes."
        )
    if any(len({i % x.ndim for i in axes}) < len(axes) for x, axes in ((a, own), (b, theirs))):
        raise ArgumentError(f"tensordot: the dims {dims} name one axis twice.")
    left, right = [f"a{i}" for i in range(a.ndim)], [f"b{j}" for j in range(b.ndim)]
    for i, j in zip(own, theirs):
        right[j] = left[i]
    sizes = dict(zip(left + right, a.shape + b.shape))
    kept = {*left} ^ {*right}
    contract = _contracted if kept else _dot
    return contract((a, left), (b, right), kept, sizes)[0]
