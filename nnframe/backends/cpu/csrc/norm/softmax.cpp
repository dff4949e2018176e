// Softmax and log-softmax along dense rows, and their gradients, in float32 and float64.
//
// Tasks take whole rows, in three passes while the row is in the cache: the maximum, the sum of
// exponentials, and the result. The gradients need only the output.
#include "../registry.h"
#include "row_stats.h"

namespace nf {
namespace {

class Rows : public Kernel {
protected:
    i64 rows, width;
    bool logarithm;

    explicit Rows(Descriptor& r) : Kernel(r), rows(r.next()), width(r.next()), logarithm(r.next()) {
        expect_cycles(rows * (60 + 1.5 * width));
    }
};

template <class T>
class Forward : public Rows {
public:
    explicit Forward(Descriptor& desc) : Rows(desc) {}

    BadIndex launch(const Word* words) const override {
        parallel_ranges(rows, [&](Range range) {
            for (i64 i = range.begin; i < range.end; i++) {
                const T* x = pointer<T>(words[0]) + i * width;
                T* y = pointer<T>(words[1]) + i * width;
                if (logarithm) log_softmax(y, x, width);
                else softmax(y, x, width);
            }
        });
        return {};
    }

private:
    static void softmax(T* y, const T* x, i64 n) {
        const T largest = largest_of(x, n);
        const T scale = T(1 / sum_over<T>(n, [&](auto at) NF_LAMBDA {
                              Vec<T> power = exp_of_difference(at.load(x, -T(INFINITY)), largest);
                              at.store(y, power);
                              return power;
                          }));
        each_vector<T>(n, [&](auto at) NF_LAMBDA { at.store(y, at.load(y) * scale); });
    }

    static void log_softmax(T* y, const T* x, i64 n) {
        const RowStats<T> row = softmax_stats(x, n);
        each_vector<T>(
            n, [&](auto at) NF_LAMBDA { at.store(y, at.load(x) - row.largest - row.log_sum); });
    }
};

template <class T>
class Backward : public Rows {
public:
    explicit Backward(Descriptor& desc) : Rows(desc) {}

    BadIndex launch(const Word* words) const override {
        parallel_ranges(rows, [&](Range range) {
            for (i64 i = range.begin; i < range.end; i++) {
                const T *g = pointer<T>(words[0]) + i * width,
                        *y = pointer<T>(words[1]) + i * width;
                T* dx = pointer<T>(words[2]) + i * width;
                if (logarithm) log_softmax(dx, g, y, width);
                else softmax(dx, g, y, width);
            }
        });
        return {};
    }

private:
    static void softmax(T* dx, const T* g, const T* y, i64 n) {
        const T mean =
            T(sum_over<T>(n, [&](auto at) NF_LAMBDA { return at.load(g) * at.load(y); }));
        each_vector<T>(n,
                       [&](auto at) NF_LAMBDA { at.store(dx, (at.load(g) - mean) * at.load(y)); });
    }

    static void log_softmax(T* dx, const T* g, const T* y, i64 n) {
        const T total = T(sum_over<T>(n, [&](auto at) NF_LAMBDA { return at.load(g); }));
        each_vector<T>(n, [&](auto at) NF_LAMBDA {
            at.store(dx, at.load(g) - exp_of_difference(at.load(y), T(0)) * total);
        });
    }
};

Register softmax_values("softmax_values", make_floating<Forward>);
Register softmax_grad("softmax_grad", make_floating<Backward>);

}  // namespace
}  // namespace nf
