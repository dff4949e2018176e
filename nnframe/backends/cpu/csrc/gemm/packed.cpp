// A GEMM whose B has been packed beforehand, as a loop's constant weights are.
//
// B is dense (panels, depth, width), with zeros past its last column, and `width` is a multiple of
// PANEL. A task takes some panels, so a thread's share of B stays in its cache from call to call.
#include "../registry.h"
#include "gemm.h"

namespace nf {
namespace {

template <class T>
class PackedMatMul : public Kernel {
    i64 rows, columns, depth, width, row_stride, column_stride;
    bool biased;

public:
    explicit PackedMatMul(Descriptor& r)
        : Kernel(r), rows(r.next()), columns(r.next()), depth(r.next()), width(r.next()),
          row_stride(r.next()), column_stride(r.next()), biased(r.next()) {
        expect_cycles(gemm_cycles<T>(rows, columns, depth));
        flush_denormals = interruptible = true;
    }

    BadIndex launch(const Word* words) const override {
        const Matrix<const T> a{pointer<T>(words[0]), row_stride, column_stride};
        const T *b = pointer<T>(words[1]), *bias = biased ? pointer<T>(words[2]) : nullptr;
        const Matrix<T> c{pointer<T>(words[2 + biased]), columns};
        const i64 across = std::min<i64>(threads, ceil_div(columns, PANEL<T>));
        const i64 down = threads / across, slices = ceil_div(depth, KC);
        parallel(across * down, [&](i64 task) {
            const Range own = partition_range(columns, across, task % across, PANEL<T>);
            const Range part = partition_range(rows, down, task / across);
            Microkernel<T> micro;
            micro.b_stride = width;
            for (i64 slice = 0; slice < slices; slice++) {
                const Range k = partition_range(depth, slices, slice);
                micro.depth = k.size(), micro.accumulate = slice > 0;
                for (i64 j = own.begin; j < own.end; j += PANEL<T>) {
                    micro.columns = int(std::min(PANEL<T>, own.end - j));
                    micro.b = b + (j / width * depth + k.begin) * width + j % width;
                    micro.bias = bias ? bias + j : nullptr;
                    micro.multiply(c.from(part.begin, j), a.from(part.begin, k.begin), part.size());
                }
            }
        });
        return {};
    }
};

Register packed("packed_matmul", make_floating<PackedMatMul>);

}  // namespace
}  // namespace nf
