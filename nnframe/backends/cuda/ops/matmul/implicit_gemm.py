"""Launches of implicit_gemm.cu: small TF32 matrix products and convolutions.

The libraries' tiles are too large for these. Each is one GEMM, whose operands are described by
nested loops.
"""

from __future__ import annotations

from itertools import chain
from typing import NamedTuple

from nnframe.backends.cuda.runtime.device import capability, sm_count
from nnframe.backends.cuda.runtime.launch import Launch, bind, instance
from nnframe.backends.cuda.runtime.nvrtc import THREADS
from nnframe.backends.cuda.runtime.sizes import ceil_div, next_power_of_two
from nnframe.core import dtypes
from nnframe.core.spec import Ints, Spec
from nnframe.ops.nn.conv import Conv

MAX_ELEMENTS = 1 << 24  # that an operand spans; offsets then fit in 32 bits
K_STEP, WARPS = 16, THREADS // 32
_ZERO_STRIDE = (0, 0, 0)


def _fast_divmod(size: int) -> Ints:
    shift = (size - 1).bit_length()
    return size, (((1 << shift) - size) << 32) // size + 1, shift


class Axis(NamedTuple):
    """A GEMM axis as three nested loops. A step is (offset, image row, image column)."""

    sizes: Ints
    steps: tuple[Ints, ...]
    start: Ints = _ZERO_STRIDE

    @property
    def length(self) -> int:
        return self.sizes[0] * self.sizes[1] * self.sizes[2]

    def loops(self) -> Ints:
        return (self.length, *_fast_divmod(self.sizes[1]), *_fast_divmod(self.sizes[2]))

    def moves(self) -> Ints:
        return tuple(chain(self.start, *self.steps))


def _line(size: int, stride: int) -> Axis:
    return Axis((1, 1, size), (_ZERO_STRIDE, _ZERO_STRIDE, (stride, 0, 0)))


class Operand(NamedTuple):
    rows: Axis
    depth: Axis
    kind: str = "MATRIX"  # a `Kind` of implicit_gemm.cu
    image: Ints = (0, 0)
    aligned: bool = True

    def transposed(self) -> Operand:
        return self._replace(rows=self.depth, depth=self.rows)

    def _is_vectorizable(self, along: Axis, other: Axis, lanes: int) -> bool:
        """Return whether `lanes` consecutive elements along an axis make one aligned load."""
        unit = 2 if self.kind == "DILATED_IM2COL" else 1
        if along.steps[2] != (unit, 0, 0) or along.sizes[2] % lanes or not self.aligned:
            return False
        jumps = (along.start, other.start, *along.steps[:2], *other.steps)
        return not any(jump[0] % lanes for jump in jumps)

    def loader(self, rows: int) -> str:
        """Return the C++ type of the `TileLoader` for `rows` rows a thread."""
        vector_axis = "ROWS" if self._is_vectorizable(self.rows, self.depth, rows) else "NONE"
        if self._is_vectorizable(self.depth, self.rows, 4):
            vector_axis = "DEPTH"
        quads = str(self.depth.sizes[2] % 4 == 0).lower()
        return f"TileLoader<{rows}, {self.kind}, {vector_axis}, {quads}>"

    def fields(self) -> Ints:
        return (*self.rows.loops(), *self.rows.moves(), *self.depth.moves(), *self.image)


def matrix(rows: int, depth: int, strides: Ints, aligned: bool = True) -> Operand:
    return Operand(_line(rows, strides[0]), _line(depth, strides[1]), aligned=aligned)


def _im2col(x: Spec, w: Spec, pixels: Ints, geometry: tuple[Ints, ...], shift: int) -> Operand:
    """Describe the im2col matrix of a channels-last image, with a row for each output pixel."""
    batch, channels, height, width = x.shape

    def move(down: int, across: int) -> Ints:
        return (down * width + across) * channels, down, across

    start, stride, dilation = geometry
    image = (height * width * channels << shift, 0, 0)
    rows = Axis((batch, *pixels), (image, move(stride[0], 0), move(0, stride[1])), move(*start))
    taps = (move(dilation[0], 0), move(0, dilation[1]), (1 << shift, 0, 0))
    depth, size = Axis((*w.shape[2:], channels), taps), (height << shift, width << shift)
    return Operand(rows, depth, "DILATED_IM2COL" if shift else "IM2COL", size)


def _negated(values: Ints) -> Ints:
    return tuple(-value for value in values)


def forward(conv: Conv, x: Spec, w: Spec, y: Spec) -> tuple[Operand, Operand] | None:
    im2col = _im2col(x, w, y.shape[2:], (_negated(conv.padding), conv.stride, conv.dilation), 0)
    return im2col, matrix(w.shape[0], im2col.depth.length, (im2col.depth.length, 1))


def input_gradient(conv: Conv, g: Spec, w: Spec, dx: Spec) -> tuple[Operand, Operand] | None:
    if conv.stride not in ((1, 1), (2, 2)):
        return None
    geometry = (conv.padding, (1, 1), _negated(conv.dilation))
    im2col = _im2col(g, w, dx.shape[2:], geometry, conv.stride[0] // 2)
    _, channels, height, width = w.shape
    steps = tuple((taps * channels, 0, 0) for taps in (width, 1, height * width))
    return im2col, Operand(_line(channels, 1), Axis(im2col.depth.sizes, steps), "FILTERS")


def weight_gradient(conv: Conv, g: Spec, x: Spec, dw: Spec) -> tuple[Operand, Operand] | None:
    im2col = _im2col(x, dw, g.shape[2:], (_negated(conv.padding), conv.stride, conv.dilation), 0)
    return matrix(g.shape[1], im2col.rows.length, (1, g.shape[1])), im2col.transposed()


class Partition(NamedTuple):
    """A tile has `8 * rows` by `8 * columns` elements, and `slices * splits` warps divide its k."""

    rows: int
    columns: int
    slices: int
    splits: int


def _partition(m: int, n: int, k: int) -> Partition:
    """Choose the largest tiles that give each SM a block, and divide k until the GPU is full."""
    chunks, warps = ceil_div(k, K_STEP), WARPS * sm_count()
    for rows, columns in ((4, 4), (4, 2), (2, 4), (2, 2)):
        tiles = ceil_div(m, 8 * rows) * ceil_div(n, 8 * columns)
        if m > 8 * (rows - 2) and n > 8 * (columns - 2) and tiles * chunks >= 3 * warps:
            break
    slices = min(next_power_of_two(ceil_div(warps, tiles)), next_power_of_two(chunks), WARPS)
    splits = min(2 * warps // (tiles * slices), chunks // (4 * slices))
    return Partition(rows, columns, slices, splits if splits > 2 else 1)


def suits(*operands: Spec) -> bool:
    """Return whether these tensors could be operands, given that TF32 is allowed."""
    small = all(spec.nbytes <= 4 * MAX_ELEMENTS for spec in operands)
    return small and operands[0].dtype is dtypes.float32 and capability() >= 80


def plan(a: Operand, b: Operand, relu: bool, max_work: int) -> tuple[Launch, int] | None:
    """Return a launch on (a, b, bias, addend, gate, y, workspace) and its workspace size.

    An absent operand is 0. The result is None past `max_work` multiplications.
    """
    m, n, k = a.rows.length, b.rows.length, a.depth.length
    reach = max(abs(field) for axis in (*a[:2], *b[:2]) for field in axis.moves())
    if max(m, 16) * max(n, 16) * max(k, K_STEP) > max_work or reach > MAX_ELEMENTS:
        return None
    rows, columns, slices, splits = _partition(m, n, k)
    length = ceil_div(k, splits * K_STEP) * K_STEP
    splits, across, lanes = ceil_div(k, length), ceil_div(n, 8 * columns), 1 if n % 4 else 4
    blocks = ceil_div(ceil_div(m, 8 * rows) * across * slices, WARPS) * splits
    function = instance(
        "implicit_gemm.cu", "implicit_gemm", a.loader(rows), b.loader(columns), lanes
    )
    partition = (*_fast_divmod(splits), *_fast_divmod(across), length, slices.bit_length() - 1)
    depth = (b if a.kind == "MATRIX" else a).depth
    fields = (m, n, *a.fields(), *b.fields(), *depth.loops(), *partition)
    multiply = bind(function, blocks, 6, relu and splits == 1, *fields)
    if splits == 1:
        return lambda *words: multiply(*words[:6]), 0

    slices = min(next_power_of_two(ceil_div(splits, 4)), 32)
    blocks = ceil_div(m * n // lanes * slices, THREADS)
    reduce = bind(
        instance("implicit_gemm.cu", "split_k_reduce", lanes), blocks, 5, relu, m, n, splits, slices
    )

    def launch(a: int, b: int, bias: int, addend: int, gate: int, y: int, partials: int) -> None:
        multiply(a, b, 0, 0, 0, partials)
        reduce(partials, bias, addend, gate, y)

    return launch, 4 * splits * m * n
