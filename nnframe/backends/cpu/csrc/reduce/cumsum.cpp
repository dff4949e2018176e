// Cumulative sums along the middle axis of a dense (outer, length, inner) array, in either
// direction.
//
// A task scans a strip of up to STRIP columns from end to end, accumulating in double or int64. The
// scanned axis itself is not split between threads.
#include "../registry.h"

namespace nf {
namespace {

template <class T>
class Cumsum : public Kernel {
    using Sum = std::conditional_t<std::is_integral_v<T>, T, double>;
    static constexpr i64 STRIP = 256;  // columns that a task sums side by side

    i64 outer, length, inner;
    bool backwards;

public:
    explicit Cumsum(Descriptor& r)
        : Kernel(r), outer(r.next()), length(r.next()), inner(r.next()), backwards(r.next()) {
        expect_cycles(double(outer) * length * (3 + inner / 2));
    }

    BadIndex launch(const Word* words) const override {
        const T* x = pointer<T>(words[0]);
        T* y = pointer<T>(words[1]);
        const i64 strips = ceil_div(inner, STRIP), step = backwards ? -inner : inner;
        parallel_ranges(outer * strips, [&](Range tasks) {
            for (i64 task = tasks.begin; task < tasks.end; task++) {
                const i64 column = task % strips * STRIP, width = std::min(STRIP, inner - column);
                i64 at = (task / strips * length + (backwards ? length - 1 : 0)) * inner + column;
                if (width == 1) scan_column(y + at, x + at, length, step);
                else scan_strip(y + at, x + at, length, step, width);
            }
        });
        return {};
    }

private:
    static void scan_column(T* y, const T* x, i64 length, i64 step) {
        Sum sum = 0;
        for (i64 i = 0; i < length; i++) y[i * step] = T(sum += x[i * step]);
    }

    static void scan_strip(T* y, const T* x, i64 length, i64 step, i64 width) {
        Sum sums[STRIP];
        std::fill_n(sums, width, 0);
        for (i64 i = 0; i < length; i++)
            for (i64 j = 0; j < width; j++) y[i * step + j] = T(sums[j] += x[i * step + j]);
    }
};

Register floats("cumsum", make_floating<Cumsum>), integers("cumsum_integers", make<Cumsum<i64>>);

}  // namespace
}  // namespace nf
