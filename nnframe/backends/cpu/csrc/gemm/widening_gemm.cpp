// GEMM of a few rows in float16 or bfloat16, as when a language model generates tokens.
//
// Reading B is most of such a product, so it is not converted as a whole. A task takes some
// columns, and widens B to float32 in registers for dot products, or else in blocks that stay in
// its cache. A is widened beforehand. Sums are in float32, and are rounded once. A and B may have
// any strides.
#include "../common/convert.h"
#include "../common/half.h"
#include "../registry.h"
#include "gemm.h"

namespace nf {
namespace {

// Adds the dot products of `a` with DOTS rows of `b` to c, or with `count` if that is less.
template <class Half>
void add_dots(float* c, const float* a, Matrix<const Half> b, i64 count, i64 depth,
              Prefetcher& ahead) {
    constexpr int N = LANES<float>;
    const i64 whole = depth / N * N;
    const Half* rows[DOTS];
    for (i64 j = 0; j < DOTS; j++) rows[j] = b.row(std::min(j, count - 1));
    Vec<float> sums[DOTS] = {};
    for (i64 k = 0; k < whole; k += N) {
        NF_UNROLL
        for (int j = 0; j < DOTS; j++) sums[j] += load(a + k) * load_wide(rows[j] + k);
        ahead.step();
    }
    NF_UNROLL
    for (int j = 0; j < DOTS; j++)
        if (j < count) c[j] += sum_of_lanes(sums[j]);
    for (i64 k = whole; k < depth; k++)
        for (i64 j = 0; j < std::min<i64>(count, DOTS); j++) c[j] += a[k] * rows[j][k].value();
}

class WideningMatMul : public Kernel {
    using Bits = std::uint16_t;

    DType dtype;
    Convert widen{FLOAT32, dtype}, narrow{dtype, FLOAT32};
    Gemm<float> whole;  // only its sizes and strides
    bool biased, along_k, by_dots;
    i64 width, slice, parts;                  // a block's columns and depth, and a matrix's tasks
    i64 block_size, sums_size, scratch_size;  // of the three parts of a thread's scratch memory
    i64 wide_a;                               // an offset in the workspace

public:
    explicit WideningMatMul(Descriptor& desc)
        : Kernel(desc), dtype(DType(desc.next())), whole(read_gemm<float>(desc)),
          biased(desc.next()), along_k(whole.b.row_stride == 1),
          by_dots(along_k && whole.rows <= FEW_ROWS) {
        // A block has some lines, which run along B's contiguous axis.
        const i64 rows = whole.rows, lines = rows <= FEW_ROWS && !by_dots ? DOTS : 96,
                  run = by_dots ? 4096 : 1024;
        expect_cycles(whole.batch * gemm_cycles<float>(rows, whole.columns, whole.depth));
        width = std::min(whole.columns, along_k ? lines : run);
        slice = std::min(whole.depth, along_k ? run : lines);
        parts = std::min(ceil_div(threads, whole.batch), ceil_div(whole.columns, PANEL<float>));
        block_size = by_dots ? 0 : lines * padded_stride<float>(along_k ? slice : width);
        sums_size = rows * padded_stride<float>(width);
        scratch_size = by_dots ? 0 : padded_stride<float>(whole.scratch_size(rows, slice));
        wide_a = add_workspace<float>(whole.batch * rows * whole.depth);
        flush_denormals = interruptible = true;
    }

    BadIndex launch(const Word* words) const override {
        const Word space = words[3 + biased];
        const i64 rows = whole.rows, depth = whole.depth;
        auto a_of = [&](i64 index) { return pointer<float>(space, wide_a) + index * rows * depth; };
        parallel_ranges(whole.batch, [&](Range range) {
            for (i64 i = range.begin; i < range.end; i++)
                widen({a_of(i), depth}, view(words[0], whole.a, i * whole.a_stride), rows, depth);
        });
        const i64 needed = sums_size + block_size + scratch_size;
        parallel_with_scratch<float>(whole.batch * parts, needed, [&](i64 task, float* sums) {
            const i64 index = task / parts;
            const Range own = partition_range(whole.columns, parts, task % parts, PANEL<float>);
            const UntypedMatrix c{sums, padded_stride<float>(width)};
            for (i64 j = own.begin; j < own.end && !interrupted(); j += width) {
                const i64 columns = std::min(width, own.end - j);
                if (biased) widen(c, {pointer<Bits>(words[2]) + j, 0}, rows, columns);
                else std::fill_n(sums, sums_size, 0.0f);
                for (i64 k = 0; k < depth; k += slice) {
                    const i64 start =
                        index * whole.b_stride + k * whole.b.row_stride + j * whole.b.column_stride;
                    add_block({{sums, c.row_stride},
                               {a_of(index) + k, depth},
                               {},
                               rows,
                               columns,
                               std::min(slice, depth - k)},
                              view(words[1], whole.b, start), sums + sums_size);
                }
                narrow(view(words[2 + biased], whole.c, index * whole.c_stride + j), c, rows,
                       columns);
            }
        });
        return {};
    }

private:
    static UntypedMatrix view(Word address, Matrix<const float> like, i64 start) {
        return {pointer<Bits>(address) + start, like.row_stride, like.column_stride};
    }

    // Adds the product of p's A and a block of B to p's C.
    void add_block(Gemm<float> p, UntypedMatrix b, float* memory) const {
        if (by_dots)
            return dtype == FLOAT16 ? add_by_dots<Float16>(p, b) : add_by_dots<BFloat16>(p, b);
        const Matrix<float> block{memory, padded_stride<float>(along_k ? p.depth : p.columns)};
        if (along_k)
            widen({memory, block.row_stride}, {b.data, b.column_stride}, p.columns, p.depth);
        else widen({memory, block.row_stride}, b, p.depth, p.columns);
        p.b = along_k ? block.transposed() : block, p.accumulate = true;
        p.run_block(*this, {0, p.rows}, {0, p.columns}, memory + block_size);
    }

    template <class Half>
    static void add_by_dots(const Gemm<float>& p, UntypedMatrix b) {
        const Matrix<const Half> rows{static_cast<Half*>(b.data), b.column_stride};
        const i64 steps = p.depth / LANES<float> * p.rows;
        for (i64 j = 0; j < p.columns; j += DOTS) {
            const Matrix<const Half> some = rows.from(j, 0);
            Prefetcher ahead = columns_ahead(some.transposed(), p.depth, steps);
            for (i64 i = 0; i < p.rows; i++)
                add_dots(p.c.row(i) + j, p.a.row(i), some, p.columns - j, p.depth, ahead);
        }
    }
};

Register matmul("widening_matmul", make<WideningMatMul>);

}  // namespace
}  // namespace nf
