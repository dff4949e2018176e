// The one microkernel, under matrix products, convolutions and recurrent layers.
#pragma once

#include "../common/matrix.h"
#include "../common/simd.h"

namespace nf {

// A tile's sums live in registers, next to a row of B and an element of A.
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

// Rows of a panel that are used at a time, so that they stay in the nearest caches.
constexpr i64 DEPTH = 256;

template <class T>
constexpr double MULTIPLIES_PER_CYCLE = 2 * LANES<T>;

template <class T>
constexpr int tile_rows(i64 columns) {
    return columns > PANEL<T> - LANES<T> ? ACCUMULATORS / PANEL_VECTORS : MAX_ROWS;
}

// Where a stretch of the summed axis starts, in a row of A and in B.
struct Span {
    i64 a, b;
};

// For each row i and column j, with the sum over every span and each k below `depth`:
//   c[i][j] = start + sum of a[i][span.a + k * a_step] * b[span.b + k * b_step + j]
// Rows have their own pointers, so they can be any pixels; spans let a sum skip around a window.
template <class T>
struct Tile {
    const T* a[MAX_ROWS];
    T* c[MAX_ROWS];
    const T* b;  // its rows are readable up to a whole number of vectors
    const Span* spans = &WHOLE;
    i64 span_count = 1, depth, a_step = 1, b_step;
    i64 ahead = 0;            // how far B is prefetched, if not by some rows
    int columns;              // at most PANEL
    bool accumulate = false;  // `start` is c's old value,
    const T* bias = nullptr;  // or else bias[j], or else 0

    static constexpr Span WHOLE{0, 0};

    void multiply(int rows) const;  // at most tile_rows(columns)

    // Multiplies any number of rows of two matrices.
    void multiply(Matrix<T> c_rows, Matrix<const T> a_rows, i64 rows) {
        a_step = a_rows.column_step;
        for (int i = 0; i < MAX_ROWS; i++) a[i] = a_rows.row(i), c[i] = c_rows.row(i);
        for (int count; rows > 0; rows -= count) {
            count = next_height(rows);
            multiply(count);
            for (int i = 0; i < MAX_ROWS; i++)
                a[i] += count * a_rows.row_step, c[i] += count * c_rows.row_step;
        }
    }

    // The same for any rows: `aim(i)` points a[i] and c[i] at the next one.
    template <class Aim>
    NF_INLINE void each_height(i64 rows, const Aim& aim) {
        for (int count; rows > 0; rows -= count) {
            count = next_height(rows);
            for (int i = 0; i < count; i++) aim(i);
            multiply(count);
        }
    }

    // A low tile is slow, so the last two share what is left.
    int next_height(i64 rows) const {
        const int most = tile_rows<T>(columns);
        return int(rows <= most ? rows : rows < 2 * most ? (rows + 1) / 2 : most);
    }
};

// The distance between the rows of a packed panel.
template <class T>
constexpr i64 packed_width(i64 columns) {
    return round_up(columns, LANES<T>);
}

// Lays some of B's columns out row after row, filled up with zeros to whole vectors.
template <class T>
void pack_panel(T* panel, Matrix<const T> b, i64 rows, i64 columns) {
    i64 width = packed_width<T>(columns);
    if (b.column_step == 1) {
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
