// SpMM: a CSR matrix times a dense matrix, in float32 and float64.
//
// A task takes a range of rows and a strip of the dense matrix, four vectors wide, or one if four
// would overflow the cache. It packs the strip if that is strided or often reused, and accumulates
// each output row in registers. A column-major result is transposed out of scratch, BLOCK rows at a
// time. The indices are not checked here.
#include "../common/matrix.h"
#include "../common/simd.h"
#include "../registry.h"

namespace nf {
namespace {

template <class T>
class Spmm : public Kernel {
    static constexpr int N = LANES<T>, WIDE = 4 * N, LINE = CACHE_LINE / sizeof(T);
    static constexpr i64 CACHED = (700 << 10) / sizeof(T), BLOCK = 512;  // elements, and rows

    i64 rows, nnz, depth, width, row_stride, column_stride;
    bool column_major;  // the result's layout
    bool packs;
    i64 strip;

    struct Csr {
        const i64 *starts, *columns;
        const T* values;
    };

public:
    explicit Spmm(Descriptor& r)
        : Kernel(r), rows(r.next()), nnz(r.next()), depth(r.next()), width(r.next()),
          row_stride(r.next()), column_stride(r.next()), column_major(r.next()),
          packs(column_stride != 1 || nnz > 4 * depth),
          strip(packs && depth * WIDE > CACHED && nnz > 8 * rows ? N : WIDE) {
        expect_cycles(double(nnz + rows + packs * depth) * width / N);
        interruptible = true;
    }

    BadIndex launch(const Word* words) const override {
        const Csr sparse{pointer<i64>(words[0]), pointer<i64>(words[1]), pointer<T>(words[2])};
        const Matrix<const T> dense{pointer<T>(words[3]), row_stride, column_stride};
        const Matrix<T> result{pointer<T>(words[4]), column_major ? 1 : width,
                               column_major ? rows : 1};
        const i64 strips = ceil_div(width, strip), parts = ceil_div(threads, strips);
        const i64 packed = packs * depth * strip, needed = packed + column_major * BLOCK * strip;
        parallel_with_scratch<T>(strips * parts, needed, [&](i64 task, T* scratch) {
            const i64 first = task / parts * strip, count = std::min(strip, width - first);
            Matrix<const T> from = dense.from(0, first);
            if (packs) {
                const Matrix<T> own{scratch, strip};
                copy(own, from, depth, count);
                from = own;
            }
            const Range own = partition_range(rows, parts, task % parts);
            for (i64 top = own.begin; top < own.end; top += BLOCK) {
                const Range block{top, std::min(own.end, top + BLOCK)};
                const Matrix<T> to = result.from(top, first);
                if (!column_major) {
                    multiply(to, sparse, block, from, count);
                    continue;
                }
                const Matrix<T> sums{scratch + packed, strip};
                for (i64 i = 0; i < block.size(); i += LINE) {
                    for (i64 j = 0; j < count; j++) __builtin_prefetch(to.from(i, j).data, 1, 2);
                    const Range some{top + i, std::min(block.end, top + i + LINE)};
                    multiply(sums.from(i, 0), sparse, some, from, count);
                }
                // Writing a few columns at a time keeps the stores in long runs.
                for (i64 j = 0; j < count; j += 8)
                    copy<T>(to.from(0, j), sums.from(0, j), block.size(),
                            std::min<i64>(8, count - j));
            }
        });
        return {};
    }

private:
    static void multiply(Matrix<T> to, Csr a, Range block, Matrix<const T> b, i64 count) {
        for (i64 row = block.begin; row < block.end; row++) {
            T* result = to.row(row - block.begin);
            const Range own{a.starts[row], a.starts[row + 1]};
            auto term = [&](i64 k, auto at)
                            NF_LAMBDA { return a.values[k] * at.load(b.row(a.columns[k])); };
            if (count == WIDE) {
                Vec<T> sums[4] = {};
                for (i64 k = own.begin; k < own.end; k++) {
                    NF_UNROLL
                    for (int j = 0; j < 4; j++) sums[j] += term(k, VecSlice<N, true>{j * N, N});
                }
                NF_UNROLL
                for (int j = 0; j < 4; j++) store(result + j * N, sums[j]);
                continue;
            }
            each_vector<T>(count, [&](auto at) NF_LAMBDA {
                Vec<T> sums[4] = {};  // four chains hide the latency of each
                i64 k = own.begin;
                for (; k + 4 <= own.end; k += 4) {
                    NF_UNROLL
                    for (int j = 0; j < 4; j++) sums[j] += term(k + j, at);
                }
                for (; k < own.end; k++) sums[0] += term(k, at);
                at.store(result, sums[0] + sums[1] + (sums[2] + sums[3]));
            });
        }
    }
};

Register spmm("spmm", make_floating<Spmm>);

}  // namespace
}  // namespace nf
