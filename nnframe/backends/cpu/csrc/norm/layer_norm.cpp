// Layer norm and RMS norm of dense rows, and their gradients, in float32 and float64.
//
// Tasks take whole rows, and compute the mean and the variance in two passes while the row is in
// the cache. The gradient recomputes them, so nothing but the input is saved.
#include <tuple>

#include "../registry.h"
#include "row_stats.h"

namespace nf {
namespace {

template <class T>
class Normalizer : public Kernel {
protected:
    i64 rows, width;
    double eps;
    bool centers, weighted, biased;

    explicit Normalizer(Descriptor& r)
        : Kernel(r), rows(r.next()), width(r.next()), eps(r.real()), centers(r.next()),
          weighted(r.next()), biased(r.next()) {
        expect_cycles(rows * (80 + 0.6 * width));
    }

    // Returns the mean and the reciprocal of the standard deviation.
    NF_INLINE std::pair<T, T> moments(const T* x) const {
        auto value = [&](auto at) NF_LAMBDA { return at.load(x); };
        const T mean = centers ? T(sum_over<T>(width, value) / width) : 0;
        const double squares = sum_over<T>(width, [&](auto at) NF_LAMBDA {
            Vec<T> distance = at.load(x, mean) - mean;
            return distance * distance;
        });
        return {mean, rsqrt(T(squares / width + eps))};
    }
};

template <class T>
class Forward : public Normalizer<T> {
public:
    explicit Forward(Descriptor& desc) : Normalizer<T>(desc) {}

    BadIndex launch(const Word* words) const override {
        auto next = [&](bool present = true) { return present ? pointer<T>(*words++) : nullptr; };
        const T *x = next(), *weight = next(this->weighted), *bias = next(this->biased);
        T* y = next();
        this->parallel_ranges(this->rows, [&](Range range) {
            for (i64 i = range.begin; i < range.end; i++)
                normalize(y + i * this->width, x + i * this->width, weight, bias);
        });
        return {};
    }

private:
    void normalize(T* y, const T* x, const T* weight, const T* bias) const {
        T mean, scale;
        std::tie(mean, scale) = this->moments(x);
        each_vector<T>(this->width, [&](auto at) NF_LAMBDA {
            Vec<T> value = (at.load(x) - mean) * scale;
            if (weight) value *= at.load(weight);
            at.store(y, bias ? value + at.load(bias) : value);
        });
    }
};

// Each slice of the rows has its own partial sums for the gradients of the weight and the bias.
template <class T>
class Backward : public Normalizer<T> {
    using Normalizer<T>::rows, Normalizer<T>::width;
    static constexpr i64 BLOCK = 128;  // rows; few enough to be summed in T

    i64 slices = this->task_count(ceil_div(rows, 16)), stride = round_up(2 * width, 16);
    i64 totals = this->template add_workspace<double>(slices * stride);

public:
    explicit Backward(Descriptor& desc) : Normalizer<T>(desc) {}

    BadIndex launch(const Word* words) const override {
        auto next = [&](bool present = true) { return present ? pointer<T>(*words++) : nullptr; };
        const T *g = next(), *x = next(), *weight = next(this->weighted);
        T *dx = next(), *dweight = next(), *dbias = next();
        double* all = pointer<double>(*words, totals);
        this->template parallel_with_scratch<T>(slices, stride, [&](i64 slice, T* part) {
            double* total = all + slice * stride;
            std::fill_n(total, stride, 0.0);
            const Range own = partition_range(rows, slices, slice);
            for (i64 first = own.begin; first < own.end; first += BLOCK) {
                std::fill_n(part, stride, T(0));
                for (i64 i = first; i < std::min(own.end, first + BLOCK); i++)
                    backward_row(dx + i * width, part, g + i * width, x + i * width, weight);
                for (i64 j = 0; j < stride; j++) total[j] += part[j];
            }
        });
        for (i64 slice = 1; slice < slices; slice++)
            for (i64 j = 0; j < stride; j++) all[j] += all[slice * stride + j];
        std::copy_n(all, width, dweight), std::copy_n(all + width, width, dbias);
        return {};
    }

private:
    // `sums` has a row for the weight and one for the bias.
    void backward_row(T* dx, T* sums, const T* g, const T* x, const T* weight) const {
        const i64 n = width;
        T mean, scale;
        std::tie(mean, scale) = this->moments(x);
        auto normalized = [&](auto at) NF_LAMBDA { return (at.load(x, mean) - mean) * scale; };
        auto inner = [&](auto at)
                         NF_LAMBDA { return weight ? at.load(g) * at.load(weight) : at.load(g); };
        auto along = [&](auto at) NF_LAMBDA { return inner(at) * normalized(at); };
        const T level = this->centers ? T(sum_over<T>(n, inner) / n) : 0;
        const T slope = T(sum_over<T>(n, along) / n);
        each_vector<T>(n, [&](auto at) NF_LAMBDA {
            const Vec<T> given = at.load(g), value = normalized(at);
            at.store(dx, (inner(at) - level - value * slope) * scale);
            at.store(sums, at.load(sums) + given * value);
            at.store(sums + n, at.load(sums + n) + given);
        });
    }
};

Register layer_norm("layer_norm", make_floating<Forward>);
Register layer_norm_grad("layer_norm_grad", make_floating<Backward>);

}  // namespace
}  // namespace nf
