// Batch norm in training mode, group norm, and their gradients, in float32 and float64.
//
// An image is a matrix of pixels by channels (channels-last). Batch norm is group norm of one image
// that holds the whole batch, with one channel in each group. Each kernel makes two passes: the
// first reduces two sums for each channel, over blocks of 16 to 128 rows that are then combined in
// double precision, and the second applies them. Vectors run along the channels.
//
// A clamp, such as ReLU6, may follow the norm. The gradient then computes the norm's result again,
// to the bit, to find where it was clamped.
#include "../common/epilogue.h"
#include "../common/matrix.h"
#include "../registry.h"

namespace nf {
namespace {

template <class V>
NF_INLINE auto widen(V x) {
    return __builtin_convertvector(x, Vec<double, sizeof x / sizeof x[0]>);
}

// A bound that is NaN clamps nothing.
template <class T>
struct Clamp {
    T low, high;

    explicit Clamp(Descriptor& r) : low(T(r.real())), high(T(r.real())) {}
    bool empty() const { return low != low && high != high; }

    NF_INLINE Vec<T> forward(Vec<T> y) const {
        return y <= low ? splat(low) : y >= high ? splat(high) : y;
    }
    NF_INLINE Vec<T> backward(Vec<T> g, Vec<T> y) const {
        return ((y <= low) | (y >= high)) ? Vec<T>{} : g;
    }
};

template <class T>
class Normalizer : public Kernel {
protected:
    i64 rows, channels;
    double eps;
    i64 images, group;  // the second counts channels
    Clamp<T> clamp;
    i64 stride;         // between vectors that have an element for each channel
    i64 block, slices;  // of an image
    i64 sums, factors;  // offsets in the workspace

    Normalizer(Descriptor& r, bool grouped)
        : Kernel(r), rows(r.next()), channels(r.next()), eps(r.real()),
          images(grouped ? r.next() : 1), group(grouped ? r.next() : 1), clamp(r),
          stride(round_up(channels, 16)), block(std::clamp<i64>(2048 / channels, 16, 128)) {
        expect_cycles(0.6 * images * rows * stride);
        slices = ceil_div(task_count(images * ceil_div(rows, block)), images);
        sums = add_workspace<double>(images * slices * 2 * stride);
        factors = add_workspace<T>(4 * images * stride);
        flush_denormals = true;
    }

    struct Sums {
        double *first, *second;

        template <class V>
        NF_INLINE void add(i64 channel, V to_first, V to_second) const {
            store(first + channel, load<double, LANES<T>>(first + channel) + to_first);
            store(second + channel, load<double, LANES<T>>(second + channel) + to_second);
        }
    };

    Sums sums_of(Word space, i64 image, i64 slice = 0) const {
        double* own = pointer<double>(space, sums) + (image * slices + slice) * 2 * stride;
        return {own, own + stride};
    }

    // Room for a number for each image and channel.
    Matrix<T> factor(Word space, int index) const {
        return {pointer<T>(space, factors) + index * images * stride, stride};
    }

    // Calls `add(image, offset, count, sums)` for blocks of rows, short enough to be summed in T.
    template <class Add>
    void sum_blocks(Word space, const Add& add) const {
        parallel(images * slices, [&](i64 task) {
            const i64 image = task / slices;
            const Sums own = sums_of(space, image, task % slices);
            std::fill_n(own.first, 2 * stride, 0.0);
            Range range = partition_range(rows, slices, task % slices, block);
            for (i64 row = range.begin; row < range.end; row += block)
                add(image, (image * rows + row) * channels, std::min(block, range.end - row), own);
        });
        for (i64 image = 0; image < images; image++)
            for (i64 slice = 1; slice < slices; slice++) {
                double *to = sums_of(space, image).first,
                       *from = sums_of(space, image, slice).first;
                for (i64 j = 0; j < 2 * stride; j++) to[j] += from[j];
            }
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

    // A block is read column by column, which defeats the hardware prefetcher.
    NF_INLINE void prefetch_next_block(const T* element) const {
        __builtin_prefetch(element + block * channels);
    }

    // Calls `body(image, the group's number among all, its channels)`.
    template <class Body>
    void each_group(const Body& body) const {
        for (i64 image = 0, index = 0; image < images; image++)
            for (i64 c = 0; c < channels; c += group) body(image, index++, Range{c, c + group});
    }

    // Calls `body(at, image, offset)` for each vector of each row.
    template <class Body>
    void each_row(const Body& body) const {
        parallel_ranges(images * rows, [&](Range range) {
            const Body own = body;  // so that stores cannot alias what it has captured
            const i64 width = channels;
            for (i64 row = range.begin, image = row / rows; row < range.end; image++)
                for (i64 end = std::min(range.end, (image + 1) * rows); row < end; row++)
                    each_vector<T>(width, [&](auto at) NF_LAMBDA { own(at, image, row * width); });
        });
    }
};

template <class T>
class Forward : public Normalizer<T> {
    using Normalizer<T>::rows, Normalizer<T>::channels, Normalizer<T>::group;

public:
    Forward(Descriptor& desc, bool grouped) : Normalizer<T>(desc, grouped), epilogue(desc) {}

    BadIndex launch(const Word* words) const override {
        auto next = [&] { return pointer<T>(*words++); };
        const T *x = next(), *weight = next(), *bias = next();
        const Epilogue<T> fused = epilogue.bound(words);
        T *y = next(), *mean = next(), *variance = next();
        const Matrix<T> center = this->factor(*words, 0), scale = this->factor(*words, 1);
        const Matrix<const T> first_rows{x, rows * channels};

        // Shifted sums avoid cancellation under a large mean. Each block subtracts its own first
        // row, and its sums are then rebased, in double precision, to the image's first row.
        this->sum_blocks(*words, [&](i64 image, i64 offset, i64 count, auto total) {
            each_vector<T>(channels, [&](auto at) NF_LAMBDA {
                Vec<T> origin = at.load(x + offset), first_row = at.load(first_rows.row(image));
                auto [plain, squares] = this->sum_rows(count, [&](i64 row) NF_LAMBDA {
                    this->prefetch_next_block(x + offset + row + at.index);
                    Vec<T> distance = at.load(x + offset + row) - origin;
                    return std::pair(distance, distance);
                });
                const auto shift = widen(origin) - widen(first_row), sum = widen(plain);
                total.add(at.index, sum + double(count) * shift,
                          widen(squares) + shift * (2.0 * sum + double(count) * shift));
            });
        });
        this->each_group([&](i64 image, i64 index, Range own) {
            const auto sums = this->sums_of(*words, image);
            const T* reference = first_rows.row(image);
            double group_mean = 0, group_variance = 0;
            for (i64 c = own.begin; c < own.end; c++)
                group_mean += reference[c] + sums.first[c] / rows;
            group_mean /= group;
            for (i64 c = own.begin; c < own.end; c++) {
                double shift = sums.first[c] / rows, deviation = reference[c] + shift - group_mean;
                group_variance +=
                    relu(sums.second[c] / rows - shift * shift) + deviation * deviation;
            }
            mean[index] = T(group_mean), variance[index] = T(group_variance / group);
            const double rstd = rsqrt(variance[index] + this->eps);  // as the gradient has it
            for (i64 c = own.begin; c < own.end; c++)
                center.row(image)[c] = T(group_mean), scale.row(image)[c] = T(weight[c] * rstd);
        });
        auto normalize = [&](auto finish) {
            this->each_row([=](auto at, i64 image, i64 row) NF_LAMBDA {
                Vec<T> distance = at.load(x + row) - at.load(center.row(image));
                at.store(y + row,
                         finish(at, row, distance * at.load(scale.row(image)) + at.load(bias)));
            });
        };
        if (const Clamp<T> clamp = this->clamp; !clamp.empty())
            normalize([=](auto, i64, Vec<T> value) NF_LAMBDA { return clamp.forward(value); });
        else normalize([=](auto... what) NF_LAMBDA { return fused.apply(what...); });
        return {};
    }

private:
    Epilogue<T> epilogue;
};

template <class T>
class Backward : public Normalizer<T> {
    using Normalizer<T>::rows, Normalizer<T>::channels, Normalizer<T>::group;

public:
    Backward(Descriptor& desc, bool grouped) : Normalizer<T>(desc, grouped) {}

    BadIndex launch(const Word* words) const override {
        return this->clamp.empty() ? run<false>(words) : run<true>(words);
    }

private:
    template <bool CLAMPS>
    BadIndex run(const Word* words) const {
        auto next = [&] { return pointer<T>(*words++); };
        const T *g = next(), *x = next(), *weight = next(), *mean = next(), *variance = next();
        const T* bias = CLAMPS ? next() : nullptr;
        T *dx = next(), *dweight = next(), *dbias = next();
        const Matrix<T> center = this->factor(*words, 0), scale = this->factor(*words, 1);
        const Matrix<T> slope = this->factor(*words, 2), level = this->factor(*words, 3);

        this->each_group([&](i64 image, i64 index, Range own) {
            const double rstd = rsqrt(variance[index] + this->eps);
            for (i64 c = own.begin; c < own.end; c++)
                center.row(image)[c] = mean[index], scale.row(image)[c] = T(weight[c] * rstd);
        });
        // Returns the gradient of the norm's own result, and the input's distance from the mean.
        auto terms = [=, clamp = this->clamp](auto at, i64 image, i64 row) NF_LAMBDA {
            const Vec<T> given = at.load(g + row),
                         distance = at.load(x + row) - at.load(center.row(image));
            if (!CLAMPS) return std::pair(given, distance);
            const Vec<T> y = distance * at.load(scale.row(image)) + at.load(bias);
            return std::pair(clamp.backward(given, y), distance);
        };
        this->sum_blocks(*words, [&](i64 image, i64 offset, i64 count, auto total) {
            each_vector<T>(channels, [&](auto at) NF_LAMBDA {
                auto [plain, weighted] = this->sum_rows(count, [&](i64 row) NF_LAMBDA {
                    this->prefetch_next_block(g + offset + row + at.index);
                    this->prefetch_next_block(x + offset + row + at.index);
                    return terms(at, image, offset + row);
                });
                total.add(at.index, widen(plain), widen(weighted));
            });
        });
        std::fill_n(dweight, channels, T(0)), std::fill_n(dbias, channels, T(0));
        this->each_group([&](i64 image, i64 index, Range own) {
            const auto sums = this->sums_of(*words, image);
            const double rstd = rsqrt(variance[index] + this->eps);
            double plain = 0, weighted = 0;
            for (i64 c = own.begin; c < own.end; c++) {
                dbias[c] += T(sums.first[c]), dweight[c] += T(sums.second[c] * rstd);
                plain += weight[c] * sums.first[c], weighted += weight[c] * sums.second[c];
            }
            const double each = rstd / (rows * group);
            for (i64 c = own.begin; c < own.end; c++) {
                level.row(image)[c] = T(plain * each);
                slope.row(image)[c] = T(weighted * rstd * rstd * each);
            }
        });
        this->each_row([=](auto at, i64 image, i64 row) NF_LAMBDA {
            const auto [given, distance] = terms(at, image, row);
            Vec<T> correction = at.load(level.row(image)) + distance * at.load(slope.row(image));
            at.store(dx + row, given * at.load(scale.row(image)) - correction);
        });
        return {};
    }
};

Register batch_norm("batch_norm", make_floating<Forward, false>);
Register batch_norm_grad("batch_norm_grad", make_floating<Backward, false>);
Register group_norm("group_norm", make_floating<Forward, true>);
Register group_norm_grad("group_norm_grad", make_floating<Backward, true>);

}  // namespace
}  // namespace nf
