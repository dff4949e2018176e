// The exclusive scan of state = a * state + b along the middle axis of dense (outer, length, inner)
// arrays, real or complex, in either direction.
//
// A task takes a strip of up to STRIP columns from end to end, with their states in double
// precision. The scanned axis itself is not split between threads.
#include "../registry.h"

namespace nf {
namespace {

// A number is PARTS floats: its real part, and perhaps its imaginary part.
template <class T, int PARTS>
class LinearScan : public Kernel {
    static constexpr i64 STRIP = 512;

    i64 outer, length, inner;
    bool reverse;

    static void advance(double* state, const T* a, const T* b, T* before) {
        const double real = state[0], imaginary = state[PARTS - 1];
        for (int i = 0; i < PARTS; i++) before[i] = T(state[i]);
        if constexpr (PARTS == 1) {
            state[0] = a[0] * real + b[0];
        } else {
            state[0] = a[0] * real - a[1] * imaginary + b[0];
            state[1] = a[0] * imaginary + a[1] * real + b[1];
        }
    }

public:
    explicit LinearScan(Descriptor& r)
        : Kernel(r), outer(r.next()), length(r.next()), inner(r.next()), reverse(r.next()) {
        expect_cycles(double(outer) * length * (4 + inner * PARTS));
    }

    BadIndex launch(const Word* words) const override {
        const T *a = pointer<T>(words[0]), *b = pointer<T>(words[1]), *first = pointer<T>(words[2]);
        T *before = pointer<T>(words[3]), *last = pointer<T>(words[4]);
        const i64 parts = std::min(ceil_div(threads, outer), ceil_div(inner, 16));
        const i64 strips = std::max(ceil_div(inner, STRIP), parts);
        parallel_ranges(outer * strips, [&](Range tasks) {
            for (i64 task = tasks.begin; task < tasks.end; task++) {
                const Range columns = partition_range(inner, strips, task % strips, 16);
                const i64 line = task / strips, width = PARTS * columns.size();
                const i64 end = PARTS * (line * inner + columns.begin);
                double states[PARTS * STRIP];
                std::copy_n(first + end, width, states);
                for (i64 step = 0; step < length; step++) {
                    const i64 t = reverse ? length - 1 - step : step;
                    const i64 at = PARTS * ((line * length + t) * inner + columns.begin);
                    for (i64 j = 0; j < width; j += PARTS)
                        advance(states + j, a + at + j, b + at + j, before + at + j);
                }
                std::copy_n(states, width, last + end);
            }
        });
        return {};
    }
};

template <class T>
using RealScan = LinearScan<T, 1>;
template <class T>
using ComplexScan = LinearScan<T, 2>;

Register reals("linear_scan", make_floating<RealScan>),
    complexes("complex_linear_scan", make_floating<ComplexScan>);

}  // namespace
}  // namespace nf
