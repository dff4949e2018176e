// Cross-entropy of dense logits (rows, classes) against class labels, and its gradient.
//
// Tasks take whole rows. The forward pass saves each row's maximum and log-sum-exp, from which the
// gradient recomputes the softmax. Labels are checked before any write. It takes float32 and
// float64, with `ignore_index`, but no class weights or label smoothing.
#include "../common/matrix.h"
#include "../registry.h"
#include "row_stats.h"

namespace nf {
namespace {

class Criterion : public Kernel {
protected:
    enum Reduction { NONE, SUM, MEAN };

    i64 rows, classes, ignored;
    Reduction reduction;

    explicit Criterion(Descriptor& r)
        : Kernel(r), rows(r.next()), classes(r.next()), ignored(r.next()),
          reduction(Reduction(r.next())) {
        expect_cycles(rows * (60 + 1.5 * classes));
        flush_denormals = true;
    }

    BadIndex check(const i64* labels) const {
        for (i64 i = 0; i < rows; i++)
            if (labels[i] != ignored && (labels[i] < 0 || labels[i] >= classes)) return labels[i];
        return {};
    }

    double divisor(const i64* labels) const {
        if (reduction != MEAN) return 1;
        return double(std::max<i64>(1, rows - std::count(labels, labels + rows, ignored)));
    }
};

template <class T>
class Forward : public Criterion {
public:
    explicit Forward(Descriptor& desc) : Criterion(desc) {}

    BadIndex launch(const Word* words) const override {
        const T* logits = pointer<T>(words[0]);
        const i64* labels = pointer<i64>(words[1]);
        T* loss = pointer<T>(words[2]);
        auto* stats = pointer<RowStats<T>>(words[3]);
        if (BadIndex bad = check(labels)) return bad;
        parallel_ranges(rows, [&](Range range) {
            if (classes <= SHORT_ROW)
                for (i64 i = range.begin; i < range.end; i += LANES<T>)
                    short_row_stats(stats + i, logits + i * classes, range.end - i);
            else
                for (i64 i = range.begin; i < range.end; i++)
                    stats[i] = softmax_stats(logits + i * classes, classes);
        });
        stats[rows] = {};  // the gradient counts the labels itself, as a float could not

        double total = 0;
        for (i64 i = 0; i < rows; i++) {
            T own = labels[i] == ignored
                        ? 0
                        : stats[i].largest - logits[i * classes + labels[i]] + stats[i].log_sum;
            if (reduction == NONE) loss[i] = own;
            total += own;
        }
        if (reduction != NONE) *loss = T(total / divisor(labels));
        return {};
    }

private:
    static constexpr i64 SHORT_ROW = 4 * LANES<T>;

    // Takes one row in each lane, which needs no horizontal reductions.
    void short_row_stats(RowStats<T>* stats, const T* logits, i64 rows_left) const {
        const i64 count = std::min<i64>(rows_left, LANES<T>);
        Vec<T> columns[SHORT_ROW], largest = splat(-T(INFINITY)), total{};
        if (count < LANES<T>) std::fill_n(columns, classes, Vec<T>{});
        copy<T>({pointer<T>(Word(columns)), LANES<T>}, {logits, 1, classes}, classes, count);
        for (i64 j = 0; j < classes; j++) largest = columns[j] > largest ? columns[j] : largest;
        for (i64 j = 0; j < classes; j++) total += exp_of_negative(columns[j] - largest);
        const Vec<T> log_sum = log(total);
        for (i64 i = 0; i < count; i++) stats[i] = {largest[i], log_sum[i]};
    }
};

template <class T>
class Backward : public Criterion {
public:
    explicit Backward(Descriptor& desc) : Criterion(desc) {}

    BadIndex launch(const Word* words) const override {
        const T *g = pointer<T>(words[0]), *logits = pointer<T>(words[1]);
        const i64* labels = pointer<i64>(words[2]);
        const auto* stats = pointer<RowStats<T>>(words[3]);
        if (BadIndex bad = check(labels)) return bad;  // an exported array can have changed since
        const T shared = reduction == NONE ? 0 : T(*g / divisor(labels));
        parallel_ranges(rows, [&](Range range) {
            for (i64 i = range.begin; i < range.end; i++) {
                const T* row = logits + i * classes;
                T* gradient = pointer<T>(words[4]) + i * classes;
                if (labels[i] == ignored) {
                    std::fill_n(gradient, classes, T(0));
                    continue;
                }
                const T scale = reduction == NONE ? g[i] : shared;
                RowStats<T> own = stats[i];
                each_vector<T>(classes, [&](auto at) NF_LAMBDA {
                    at.store(gradient,
                             exp_of_negative(at.load(row) - own.largest - own.log_sum) * scale);
                });
                gradient[labels[i]] -= scale;
            }
        });
        return {};
    }
};

Register cross_entropy("cross_entropy", make_floating<Forward>);
Register cross_entropy_grad("cross_entropy_grad", make_floating<Backward>);

}  // namespace
}  // namespace nf
