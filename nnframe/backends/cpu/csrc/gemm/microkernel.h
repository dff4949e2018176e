// The GEMM microkernel, which also serves convolution, attention and recurrent layers.
//
// It accumulates a register tile of C by outer products: each step loads one row of a panel of B
// and broadcasts one element from each row of A. A full tile is 6 rows by 2 vectors, or by 4 with
// AVX-512 and on Arm; narrower tiles have up to 8 rows. Rows of A and C are addressed through
// pointers (indirect GEMM), so a convolution needs no im2col buffer.
#pragma once

#include "../common/matrix.h"
#include "../common/simd.h"

namespace nf {

// The accumulators share the vector registers with a row of B and an element of A.
#if NF_VECTOR_BYTES == 64 || defined(__aarch64__)
constexpr int ACCUMULATORS = 24, PANEL_VECTORS = 4;
#else
constexpr int ACCUMULATORS = 12, PANEL_VECTORS = 2;
#endif
constexpr int MAX_ROWS = 8;  // each needs a register for its address
static_assert(MAX_ROWS * (PANEL_VECTORS - 1) <= ACCUMULATORS);

// B is cut into panels of this many columns.
template <class T>
constexpr i64 PANEL = i64(PANEL_VECTORS) * LANES<T>;

// The block size along K, chosen so that a panel of B stays in the L1 and L2 caches.
constexpr i64 KC = 256;

template <class T>
constexpr double MULTIPLIES_PER_CYCLE = 2 * LANES<T>;

template <class T>
constexpr int microkernel_rows(i64 columns) {
    return columns > PANEL<T> - LANES<T> ? ACCUMULATORS / PANEL_VECTORS : MAX_ROWS;
}

// The start of a segment of K, as offsets into a row of A and into B.
struct Span {
    i64 a, b;
};

// For each row i and column j, with the sum over every span and each k below `depth`:
//   c[i][j] = start + sum of a[i][span.a + k * a_stride] * b[span.b + k * b_stride + j]
// Rows have their own pointers, so they can be any pixels; spans step over a filter's taps.
template <class T>
struct Microkernel {
    const T* a[MAX_ROWS];
    T* c[MAX_ROWS];
    const T* b;  // its rows are readable up to a whole number of vectors
    const Span* spans = &WHOLE;
    i64 span_count = 1, depth, a_stride = 1, b_stride;
    i64 ahead = 0;            // the prefetch distance in B, or 0 for the default
    int columns;              // at most PANEL
    bool accumulate = false;  // `start` is c's old value,
    const T* bias = nullptr;  // or else bias[j], or else 0

    static constexpr Span WHOLE{0, 0};

    // Tiles below each other, whose rows are a fixed distance further on in A and in C.
    struct Stack {
        i64 tiles, a_step, c_step;
    };

    // A tile has at most microkernel_rows(columns) rows.
    void multiply(int rows, const Stack& stack = {1, 0, 0}) const;

    // Covers any number of rows of strided matrices with tiles.
    void multiply(Matrix<T> c_rows, Matrix<const T> a_rows, i64 rows) {
        a_stride = a_rows.column_stride;
        for (int i = 0; i < MAX_ROWS; i++) a[i] = a_rows.row(i), c[i] = c_rows.row(i);
        for (i64 count; rows > 0; rows -= count) {
            const int height = next_height(rows);
            const i64 tiles = rows < 2 * height ? 1 : rows / height - (rows % height > 0);
            multiply(height, {tiles, height * a_rows.row_stride, height * c_rows.row_stride});
            if ((count = tiles * height) == rows) return;
            for (int i = 0; i < MAX_ROWS; i++)
                a[i] += count * a_rows.row_stride, c[i] += count * c_rows.row_stride;
        }
    }

    // Does the same for scattered rows: `set_row(i)` points a[i] and c[i] at the next one.
    template <class Aim>
    NF_INLINE void multiply_indirect(i64 rows, const Aim& set_row) {
        for (int count; rows > 0; rows -= count) {
            count = next_height(rows);
            for (int i = 0; i < count; i++) set_row(i);
            multiply(count);
        }
    }

    // A tile with few rows is inefficient, so the last two tiles split the remainder evenly.
    int next_height(i64 rows) const {
        const int most = microkernel_rows<T>(columns);
        return int(rows <= most ? rows : rows < 2 * most ? (rows + 1) / 2 : most);
    }
};

// The distance between the rows of a packed panel.
template <class T>
constexpr i64 packed_width(i64 columns) {
    return round_up(columns, LANES<T>);
}

// Packs some of B's columns row by row, zero-padded to whole vectors.
template <class T>
void pack_panel(T* panel, Matrix<const T> b, i64 rows, i64 columns) {
    i64 width = packed_width<T>(columns);
    if (b.column_stride == 1) {
        for (i64 k = 0; k < rows; k++)
            each_vector<T>(
                columns, [&](auto at) { store(panel + k * width + at.index, at.load(b.row(k))); });
        return;
    }
    if (width != columns)
        for (i64 k = 1; k <= rows; k++) store(panel + k * width - LANES<T>, Vec<T>{});
    copy(Matrix<T>{panel, width}, b, rows, columns);
}

}  // namespace nf
