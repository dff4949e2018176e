// Batch normalisation of a matrix with a row for each pixel and a column for each channel.
// Both ways it is one pass for two sums a channel, and one pass to apply them.
#include "epilogue.h"
#include "registry.h"

namespace nf {
namespace {

template <class T>
class Normalizer : public Kernel {
protected:
    i64 rows, channels;
    double eps;
    i64 stride;  // between vectors that have an element for each channel
    i64 block, slices;
    i64 sums, factors;  // offsets in the workspace

    explicit Normalizer(Recipe& r)
        : Kernel(r), rows(r.next()), channels(r.next()), eps(r.real()),
          stride(round_up(channels, 16)), block(std::clamp<i64>(2048 / channels, 16, 128)) {
        expect_cycles(0.6 * rows * stride);
        slices = task_count(ceil_div(rows, block));
        sums = set_aside<double>(slices * 2 * stride);
        factors = set_aside<T>(3 * stride);
        flushes = true;
    }

    struct Sums {
        double *first, *second;
    };

    // Calls `add(offset, count, sums)` for blocks of rows, short enough to be summed in T.
    template <class Add>
    Sums sum_blocks(Word space, const Add& add) const {
        double* all = pointer<double>(space, sums);
        parallel(slices, [&](i64 slice, int) {
            double* own = all + slice * 2 * stride;
            std::fill_n(own, 2 * stride, 0.0);
            Range range = share(rows, slices, slice, block);
            for (i64 row = range.begin; row < range.end; row += block)
                add(row * channels, std::min(block, range.end - row), Sums{own, own + stride});
        });
        for (i64 slice = 1; slice < slices; slice++)
            for (i64 j = 0; j < 2 * stride; j++) all[j] += all[slice * 2 * stride + j];
        return {all, all + stride};
    }

    // The sums of a and of a * b over `count` rows, where `terms(offset)` gives a and b.
    template <class Terms>
    NF_INLINE std::pair<Vec<T>, Vec<T>> sum_rows(i64 count, const Terms& terms) const {
        Vec<T> first[2] = {}, second[2] = {};
        auto add = [&](int chain, i64 row) NF_LAMBDA {
            auto [a, b] = terms(row * channels);
            first[chain] += a, second[chain] += a * b;
        };
        for (i64 row = 0; row + 1 < count; row += 2) add(0, row), add(1, row + 1);
        if (count % 2) add(0, count - 1);
        return {first[0] + first[1], second[0] + second[1]};
    }

    // Calls `body(at, offset)` for each vector of each row.
    template <class Body>
    void each_row(const Body& body) const {
        parallel_ranges(rows, [&](Range range) {
            const Body own = body;  // so that stores cannot alias what it has captured
            const i64 width = channels;
            for (i64 row = range.begin; row < range.end; row++)
                each_vector<T>(width, [&](auto at) NF_LAMBDA { own(at, row * width); });
        });
    }
};

template <class T>
class Forward : public Normalizer<T> {
public:
    explicit Forward(Recipe& recipe) : Normalizer<T>(recipe), epilogue(recipe) {}

    BadIndex launch(const Word* words) const override {
        auto next = [&] { return pointer<T>(*words++); };
        const T *x = next(), *weight = next(), *bias = next();
        const Epilogue<T> tail = epilogue.bound(words);
        T *y = next(), *mean = next(), *variance = next();
        T* scale = pointer<T>(*words, this->factors);

        // A large mean would swamp the squares. So a block measures from its own first row, and its
        // sums are then moved, in double precision, to measure from the first row of all.
        auto sums = this->sum_blocks(*words, [&](i64 offset, i64 count, auto total) {
            each_vector<T>(this->channels, [&](auto at) NF_LAMBDA {
                Vec<T> origin = at.load(x + offset), first_row = at.load(x);
                auto [plain, squares] = this->sum_rows(count, [&](i64 row) NF_LAMBDA {
                    Vec<T> distance = at.load(x + offset + row) - origin;
                    return std::pair(distance, distance);
                });
                for (int i = 0; i < LANES<T>; i++) {
                    double shift = double(origin[i]) - first_row[i];
                    total.first[at.index + i] += plain[i] + count * shift;
                    total.second[at.index + i] +=
                        squares[i] + shift * (2.0 * plain[i] + count * shift);
                }
            });
        });
        for (i64 c = 0; c < this->channels; c++) {
            double shift = sums.first[c] / this->rows;
            double spread = relu(sums.second[c] / this->rows - shift * shift);
            mean[c] = T(x[c] + shift), variance[c] = T(spread);
            scale[c] = T(weight[c] * rsqrt(spread + this->eps));
        }
        this->each_row([=](auto at, i64 row) NF_LAMBDA {
            Vec<T> value = (at.load(x + row) - at.load(mean)) * at.load(scale) + at.load(bias);
            at.store(y + row, tail.apply(at, row, value));
        });
        return {};
    }

private:
    Epilogue<T> epilogue;
};

template <class T>
class Backward : public Normalizer<T> {
public:
    explicit Backward(Recipe& recipe) : Normalizer<T>(recipe) {}

    BadIndex launch(const Word* words) const override {
        auto next = [&] { return pointer<T>(*words++); };
        const T *g = next(), *x = next(), *weight = next(), *mean = next(), *variance = next();
        T *dx = next(), *dweight = next(), *dbias = next();
        T* scale = pointer<T>(*words, this->factors);
        T *slope = scale + this->stride, *level = slope + this->stride;

        auto sums = this->sum_blocks(*words, [&](i64 offset, i64 count, auto total) {
            each_vector<T>(this->channels, [&](auto at) NF_LAMBDA {
                Vec<T> center = at.load(mean);
                auto [plain, weighted] = this->sum_rows(count, [&](i64 row) NF_LAMBDA {
                    return std::pair(at.load(g + offset + row), at.load(x + offset + row) - center);
                });
                for (int i = 0; i < LANES<T>; i++) {
                    total.first[at.index + i] += plain[i];
                    total.second[at.index + i] += weighted[i];
                }
            });
        });
        for (i64 c = 0; c < this->channels; c++) {
            double inverse = rsqrt(variance[c] + this->eps);
            dbias[c] = T(sums.first[c]), dweight[c] = T(sums.second[c] * inverse);
            scale[c] = T(weight[c] * inverse);
            level[c] = T(sums.first[c] / this->rows);
            slope[c] = T(sums.second[c] * inverse * inverse / this->rows);
        }
        this->each_row([=](auto at, i64 row) NF_LAMBDA {
            Vec<T> explained = at.load(level) + (at.load(x + row) - at.load(mean)) * at.load(slope);
            at.store(dx + row, (at.load(g + row) - explained) * at.load(scale));
        });
        return {};
    }
};

Register batch_norm("batch_norm", make_floating<Forward>);
Register batch_norm_grad("batch_norm_grad", make_floating<Backward>);

}  // namespace
}  // namespace nf
