"""Small TF32 products and convolutions, for which the libraries' tiles are too large.

Each is one matrix product whose operands are described by nested loops; see implicit_gemm.cu.
"""

from __future__ import annotations

from itertools import chain
from typing import NamedTuple

from nnframe.backends.cuda.runtime.device import capability, processors
from nnframe.backends.cuda.runtime.launch import Launch, bind, ceil_div, instance, power_of_two
from nnframe.backends.cuda.runtime.nvrtc import THREADS
from nnframe.core import dtypes
from nnframe.core.spec import Ints, Spec
from nnframe.ops.nn.conv import Conv

MOST_ELEMENTS = 1 << 24  # that an operand spans; offsets then fit in 32 bits
CHUNK, WARPS = 16, THREADS // 32
_STILL = (0, 0, 0)


def _divisor(size: int) -> Ints:
    shift = (size - 1).bit_length()
    return size, (((1 << shift) - size) << 32) // size + 1, shift


class Axis(NamedTuple):
    """Three nested loops. A step is (offset, row of the image, column of the image)."""

    sizes: Ints
    steps: tuple[Ints, ...]
    start: Ints = _STILL

    @property
    def length(self) -> int:
        return self.sizes[0] * self.sizes[1] * self.sizes[2]

    def loops(self) -> Ints:
        return (self.length, *_divisor(self.sizes[1]), *_divisor(self.sizes[2]))

    def moves(self) -> Ints:
        return tuple(chain(self.start, *self.steps))


def _line(size: int, stride: int) -> Axis:
    return Axis((1, 1, size), (_STILL, _STILL, (stride, 0, 0)))


class Operand(NamedTuple):
    rows: Axis
    depth: Axis
    kind: str = "MATRIX"  # a `Kind` of implicit_gemm.cu
    image: Ints = (0, 0)
    aligned: bool = True

    def transposed(self) -> Operand:
        return self._replace(rows=self.depth, depth=self.rows)

    def _runs(self, along: Axis, other: Axis, lanes: int) -> bool:
        """Whether `lanes` neighbours along an axis make one aligned load."""
        unit = 2 if self.kind == "SPREAD" else 1
        if along.steps[2] != (unit, 0, 0) or along.sizes[2] % lanes or not self.aligned:
            return False
        jumps = (along.start, other.start, *along.steps[:2], *other.steps)
        return not any(jump[0] % lanes for jump in jumps)

    def reader(self, rows: int) -> str:
        """The `Reader` of implicit_gemm.cu for `rows` rows a thread."""
        run = "ROWS" if self._runs(self.rows, self.depth, rows) else "NONE"
        if self._runs(self.depth, self.rows, 4):
            run = "DEPTH"
        return f"Reader<{rows}, {self.kind}, {run}, {str(self.depth.sizes[2] % 4 == 0).lower()}>"

    def fields(self) -> Ints:
        return (*self.rows.loops(), *self.rows.moves(), *self.depth.moves(), *self.image)


def matrix(rows: int, depth: int, strides: Ints, aligned: bool = True) -> Operand:
    return Operand(_line(rows, strides[0]), _line(depth, strides[1]), aligned=aligned)


def _patches(x: Spec, w: Spec, pixels: Ints, geometry: tuple[Ints, ...], shift: int) -> Operand:
    """A row for each pixel, of what its taps meet in a channels-last image."""
    batch, channels, height, width = x.shape

    def move(down: int, across: int) -> Ints:
        return (down * width + across) * channels, down, across

    start, stride, dilation = geometry
    image = (height * width * channels << shift, 0, 0)
    rows = Axis((batch, *pixels), (image, move(stride[0], 0), move(0, stride[1])), move(*start))
    taps = (move(dilation[0], 0), move(0, dilation[1]), (1 << shift, 0, 0))
    depth, size = Axis((*w.shape[2:], channels), taps), (height << shift, width << shift)
    return Operand(rows, depth, "SPREAD" if shift else "PATCHES", size)


def _negated(values: Ints) -> Ints:
    return tuple(-value for value in values)


def forward(conv: Conv, x: Spec, w: Spec, y: Spec) -> tuple[Operand, Operand] | None:
    patches = _patches(x, w, y.shape[2:], (_negated(conv.padding), conv.stride, conv.dilation), 0)
    return patches, matrix(w.shape[0], patches.depth.length, (patches.depth.length, 1))


def input_gradient(conv: Conv, g: Spec, w: Spec, dx: Spec) -> tuple[Operand, Operand] | None:
    if conv.stride not in ((1, 1), (2, 2)):
        return None
    geometry = (conv.padding, (1, 1), _negated(conv.dilation))
    patches = _patches(g, w, dx.shape[2:], geometry, conv.stride[0] // 2)
    _, channels, height, width = w.shape
    steps = tuple((taps * channels, 0, 0) for taps in (width, 1, height * width))
    return patches, Operand(_line(channels, 1), Axis(patches.depth.sizes, steps), "FILTERS")


def weight_gradient(conv: Conv, g: Spec, x: Spec, dw: Spec) -> tuple[Operand, Operand] | None:
    patches = _patches(x, dw, g.shape[2:], (_negated(conv.padding), conv.stride, conv.dilation), 0)
    return matrix(g.shape[1], patches.rows.length, (1, g.shape[1])), patches.transposed()


class Sharing(NamedTuple):
    """A tile has 8 times `rows` by 8 times `columns` elements, and `team * splits` warps."""

    rows: int
    columns: int
    team: int
    splits: int


def _share(m: int, n: int, k: int) -> Sharing:
    """The largest tiles that give each multiprocessor a block, and as many warps as fill them."""
    chunks, warps = ceil_div(k, CHUNK), WARPS * processors()
    for rows, columns in ((4, 4), (4, 2), (2, 4), (2, 2)):
        tiles = ceil_div(m, 8 * rows) * ceil_div(n, 8 * columns)
        if m > 8 * (rows - 2) and n > 8 * (columns - 2) and tiles * chunks >= 3 * warps:
            break
    team = min(power_of_two(ceil_div(warps, tiles)), power_of_two(chunks), WARPS)
    splits = min(2 * warps // (tiles * team), chunks // (4 * team))
    return Sharing(rows, columns, team, splits if splits > 2 else 1)


def suits(*operands: Spec) -> bool:
    """Whether these tensors could be operands, given that TF32 is allowed."""
    small = all(spec.nbytes <= 4 * MOST_ELEMENTS for spec in operands)
    return small and operands[0].dtype is dtypes.float32 and capability() >= 80


def plan(a: Operand, b: Operand, relu: bool, most_work: int) -> tuple[Launch, int] | None:
    """A launch on (a, b, bias, addend, gate, y, workspace) and its workspace, if the work is small.

    What is absent is 0. Work is counted in multiplications.
    """
    m, n, k = a.rows.length, b.rows.length, a.depth.length
    reach = max(abs(field) for axis in (*a[:2], *b[:2]) for field in axis.moves())
    if max(m, 16) * max(n, 16) * max(k, CHUNK) > most_work or reach > MOST_ELEMENTS:
        return None
    rows, columns, team, splits = _share(m, n, k)
    length = ceil_div(k, splits * CHUNK) * CHUNK
    splits, across, lanes = ceil_div(k, length), ceil_div(n, 8 * columns), 1 if n % 4 else 4
    blocks = ceil_div(ceil_div(m, 8 * rows) * across * team, WARPS) * splits
    function = instance("implicit_gemm.cu", "tiles", a.reader(rows), b.reader(columns), lanes)
    sharing = (*_divisor(splits), *_divisor(across), length, team.bit_length() - 1)
    depth = (b if a.kind == "MATRIX" else a).depth
    fields = (m, n, *a.fields(), *b.fields(), *depth.loops(), *sharing)
    multiply = bind(function, blocks, 6, relu and splits == 1, *fields)
    if splits == 1:
        return lambda *words: multiply(*words[:6]), 0

    team = min(power_of_two(ceil_div(splits, 4)), 32)
    blocks = ceil_div(m * n // lanes * team, THREADS)
    gather = bind(
        instance("implicit_gemm.cu", "gather_parts", lanes), blocks, 5, relu, m, n, splits, team
    )

    def launch(a: int, b: int, bias: int, addend: int, gate: int, y: int, parts: int) -> None:
        multiply(a, b, 0, 0, 0, parts)
        gather(parts, bias, addend, gate, y)

    return launch, 4 * splits * m * n
