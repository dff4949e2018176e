// Matrix products, for the kernel of that name and for the kernels that contain some.
#pragma once

#include "../common/epilogue.h"
#include "microkernel.h"

namespace nf {

// Up to this many rows, packing B would cost more than the product.
constexpr i64 FEW_ROWS = 4;

// c = start + a b, for each of `batch` triples of matrices. `start` is as in Tile.
template <class T>
struct Product {
    Matrix<T> c;  // with unit steps along its rows
    Matrix<const T> a, b;
    i64 rows, columns, depth;
    const T* bias = nullptr;
    bool accumulate = false;
    i64 batch = 1, c_step = 0, a_step = 0, b_step = 0;
    const Epilogue<T>* epilogue = nullptr;
    bool upper = false;  // what lies below the diagonal may be left out

    // Each thread packs a block of A and a strip of B.
    static constexpr i64 BLOCK_ROWS = 264, STRIP = 256 / sizeof(T), TURNED_DEPTH = 4 * DEPTH;

    // The elements that this takes.
    static i64 scratch_size(i64 rows, i64 depth) {
        const i64 plain =
            (std::min(rows, BLOCK_ROWS) + STRIP) * odd_lines<T>(std::min(depth, DEPTH));
        const i64 turned = packed_width<T>(rows) * (2 * BLOCK_ROWS + std::min(depth, TURNED_DEPTH));
        return rows <= PANEL<T> ? std::max(plain, turned) : plain;
    }

    // `scratch` has that much for each of the kernel's `threads`.
    void run(const Kernel& kernel, int threads, T* scratch) const;

    // A block of C on this thread, of at most BLOCK_ROWS rows and without the epilogue.
    void run_block(const Kernel& kernel, Range down, Range across, T* scratch) const;

    // The same, unpacked, for operands that both lie along the summed axis.
    void run_by_dots(Range down, Range across) const;
};

// A rough cost, in which each element of B is also moved once.
template <class T>
double product_cycles(double rows, double columns, double depth) {
    return (rows + 4) * std::max<double>(columns, LANES<T>) * depth / MULTIPLIES_PER_CYCLE<T>;
}

}  // namespace nf
