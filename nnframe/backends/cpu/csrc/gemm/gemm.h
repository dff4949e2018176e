// The interface of GEMM, for matmul, im2col and the recurrent layers. See gemm.cpp.
#pragma once

#include "../common/epilogue.h"
#include "microkernel.h"

namespace nf {

// Up to this many rows, packing B would cost more than the product.
constexpr i64 FEW_ROWS = 4;

// Dot products take this many columns of B at a time.
constexpr int DOTS = 8;

// Returns a prefetcher for the DOTS columns after the next, given a B that is contiguous along K.
// Short columns that are read side by side defeat the hardware prefetcher.
template <class T>
Prefetcher columns_ahead(Matrix<const T> b, i64 depth, i64 steps) {
    const i64 bytes = depth * sizeof(T);
    if (b.column_stride != depth || bytes < 512 || bytes > 8 << 10 || !steps) return {};
    return {b.from(0, 2 * DOTS).data, b.from(0, 3 * DOTS).data, steps};
}

// C = start + A B for each matrix of a batch, where `start` is as in Microkernel. M, N and K are
// `rows`, `columns` and `depth`.
template <class T>
struct Gemm {
    Matrix<T> c;  // its column stride is 1
    Matrix<const T> a, b;
    i64 rows, columns, depth;
    const T* bias = nullptr;
    bool accumulate = false;
    i64 batch = 1, c_stride = 0, a_stride = 0, b_stride = 0;
    const Epilogue<T>* epilogue = nullptr;
    bool upper = false;  // what lies below the diagonal may be left out

    // Each thread packs a block of A and a strip of B.
    static constexpr i64 MC = 264, STRIP = 256 / sizeof(T);
    // The transposed problem reads blocks of B of this size in place.
    static constexpr i64 TRANSPOSED_KC = 4 * KC, TRANSPOSED_NC = 48;

    // Returns the number of elements that one thread needs for packing.
    static i64 scratch_size(i64 rows, i64 depth) {
        const i64 plain = (std::min(rows, MC) + STRIP) * padded_stride<T>(std::min(depth, KC));
        const i64 transposed =
            packed_width<T>(rows) * (2 * TRANSPOSED_NC + std::min(depth, TRANSPOSED_KC));
        return rows <= STRIP ? std::max(plain, transposed) : plain;
    }

    void run(const Kernel& kernel, int threads) const;

    // Computes a block of C with at most MC rows on this thread, without the epilogue.
    void run_block(const Kernel& kernel, Range row_range, Range column_range, T* scratch) const;

    // Computes a block by dot products, without packing. A and B must be contiguous along K.
    void run_by_dots(Range row_range, Range column_range) const;
};

// A kernel whose work is one GEMM.
template <class T>
class GemmKernel : public Kernel {
protected:
    using Kernel::Kernel;

    // Chooses the threads and the workspace for a GEMM of these sizes, which `multiply` then runs.
    void plan(const Gemm<T>& p);
    void multiply(const Gemm<T>& p, const Word* workspace) const;

private:
    std::optional<i64> partials;  // split-K's offset in the workspace
};

// Reads the sizes and strides of a matmul, which `gemm_fields` in registry.py lists.
template <class T>
Gemm<T> read_gemm(Descriptor& desc) {
    Gemm<T> p{};
    for (i64* field : {&p.batch, &p.rows, &p.columns, &p.depth, &p.a_stride, &p.a.row_stride,
                       &p.a.column_stride, &p.b_stride, &p.b.row_stride, &p.b.column_stride})
        *field = desc.next();
    p.c.row_stride = p.columns, p.c_stride = p.rows * p.columns;
    return p;
}

// Estimates the cycles of a GEMM, including one pass over B.
template <class T>
double gemm_cycles(double rows, double columns, double depth) {
    return (rows + 4) * std::max<double>(columns, LANES<T>) * depth / MULTIPLIES_PER_CYCLE<T>;
}

}  // namespace nf
