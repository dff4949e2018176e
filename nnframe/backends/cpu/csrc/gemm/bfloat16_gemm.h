// GEMM in bfloat16 with sums in float32, on AMX or AVX512-BF16. See bfloat16_gemm.cpp.
#pragma once

#include "../common/matrix.h"
#include "../registry.h"

namespace nf {

using Half = std::uint16_t;

// An operand, as lines that are read in runs. A line is one of A's rows or B's columns, or else it
// goes across all of those at one k.
struct Lines {
    Matrix<const Half> matrix;  // a row for each line
    bool along_k;

    Lines(Matrix<const Half> matrix, bool along_k) : matrix(matrix), along_k(along_k) {}
    virtual ~Lines() = default;

    // Chooses the lines of a matrix whose columns are k.
    static Lines of(Matrix<const Half> m) {
        return m.row_stride == 1 && m.column_stride != 1 ? Lines(m.transposed(), false)
                                                         : Lines(m, true);
    }

    // Returns a part of some lines with unit stride: where it lies, or else copied to `buffer`.
    virtual Matrix<const Half> read(Range lines, Range part, Matrix<Half> buffer) const;
};

// The base of the kernels that are one product C = A B + bias, or a batch of them.
class HalfGemm : public Kernel {
protected:
    using Kernel::Kernel;

    void plan(bool has_amx, i64 batch, i64 rows, i64 columns, i64 depth);

    // Calls `operands(index, use)` for each matrix of the batch, which must call `use(a, b)`. C is
    // dense.
    template <class Operands>
    void multiply(Half* c, const Half* bias, const Word* workspace,
                  const Operands& operands) const {
        const i64 blocks = down * across, needed = 3 * packing_size() + (parts == 1) * sums_size();
        float* const partials = parts > 1 ? pointer<float>(*workspace, sums) : nullptr;
        parallel_with_scratch<float>(batch * blocks * parts, needed, [&](i64 task, float* scratch) {
            operands(task / parts / blocks, [&](const Lines& a, const Lines& b) {
                run_task(a, b, c, bias, task, scratch, partials);
            });
        });
        if (parts > 1) add_parts(c, bias, partials);
    }

private:
    bool has_amx;
    i64 batch, rows, columns, depth;
    i64 down, across, parts;  // blocks of C, and parts of K
    i64 height, width, slice;
    i64 sums;  // split-K's offset in the workspace

    i64 packing_size() const;
    i64 sums_size() const { return height * padded_stride<float>(width); }
    void run_task(const Lines& a, const Lines& b, Half* c, const Half* bias, i64 task,
                  float* panels, float* partials) const;
    void add_parts(Half* c, const Half* bias, float* partials) const;
};

}  // namespace nf
