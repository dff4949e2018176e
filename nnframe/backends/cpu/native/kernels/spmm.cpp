// Compressed rows times a dense matrix. A task takes a strip of the dense matrix's columns, which
// stays in its cache, and keeps a row's sums in registers.
#include "matrix.h"
#include "registry.h"
#include "simd.h"

namespace nf {
namespace {

template <class T>
class Spmm : public Kernel {
    static constexpr int VECTORS = 4, STRIP = VECTORS * LANES<T>;

    i64 rows, entries, depth, width, row_step, column_step;
    bool packs;

public:
    explicit Spmm(Recipe& r)
        : Kernel(r), rows(r.next()), entries(r.next()), depth(r.next()), width(r.next()),
          row_step(r.next()), column_step(r.next()) {
        expect_cycles(double(entries + rows) * width / LANES<T>);
        packs = column_step != 1 || entries > 4 * depth;
        if (packs) set_aside<T>(threads * depth * STRIP);
    }

    BadIndex launch(const Word* words) const override {
        const i64 *starts = pointer<i64>(words[0]), *columns = pointer<i64>(words[1]);
        const T* values = pointer<T>(words[2]);
        const Matrix<const T> dense{pointer<T>(words[3]), row_step, column_step};
        const i64 strips = ceil_div(width, STRIP), parts = ceil_div(threads, strips);
        parallel(strips * parts, [&](i64 task, int thread) {
            const i64 first = task / parts * STRIP, count = std::min<i64>(STRIP, width - first);
            Matrix<const T> strip = dense.from(0, first);
            if (packs) {
                const Matrix<T> packed{pointer<T>(words[5]) + thread * depth * STRIP, STRIP};
                copy(packed, strip, depth, count);
                strip = packed;
            }
            const Range own = share(rows, parts, task % parts);
            for (i64 row = own.begin; row < own.end; row++) {
                T* result = pointer<T>(words[4]) + row * width + first;
                const auto sum = [&](auto... at) NF_LAMBDA {
                    Vec<T> sums[sizeof...(at)] = {};
                    for (i64 k = starts[row]; k < starts[row + 1]; k++) {
                        Vec<T>* each = sums;
                        ((*each++ += values[k] * at.load(strip.row(columns[k]))), ...);
                    }
                    const Vec<T>* each = sums;
                    (at.store(result, *each++), ...);
                };
                using Whole = Place<LANES<T>, true>;
                constexpr int N = LANES<T>;
                if (count == STRIP) sum(Whole{0, N}, Whole{N, N}, Whole{2 * N, N}, Whole{3 * N, N});
                else each_vector<T>(count, sum);
            }
        });
        return {};
    }
};

Register spmm("spmm", make_floating<Spmm>);

}  // namespace
}  // namespace nf
