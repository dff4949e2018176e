// 2-D max and sum pooling and their gradients, over channels-last images in float32 and float64.
//
// Vectors run along the channels. A task owns whole image rows of its result, so the gradients need
// no atomics. A kernel size of 0 means adaptive pooling. Max pooling propagates NaN, and stores
// 32-bit indices within the image plane.
#include "../common/simd.h"
#include "../registry.h"
#include "geometry.h"

namespace nf {
namespace {

// Along one axis: the real inputs of each window, which are `step` apart.
struct Windows {
    i64 size, out, step;
    std::vector<Range> inputs;

    explicit Windows(const Axis& axis)
        : size(axis.size), out(axis.out), step(axis.kernel ? axis.dilation : 1) {
        for (i64 o = 0; o < out; o++) {
            Range taps = axis.taps_inside(o);
            if (axis.kernel) inputs.push_back({axis.input(o, taps.begin), axis.input(o, taps.end)});
            else inputs.push_back({o * size / out, ceil_div((o + 1) * size, out)});
        }
    }
};

class Pooling : public Kernel {
protected:
    i64 images, channels;
    Windows height, width;
    double scale;

    explicit Pooling(Descriptor& r)
        : Kernel(r), images(r.next()), channels(r.next()), height(Axis(r)), width(Axis(r)),
          scale(r.real()) {
        expect_cycles(0.5 * images * height.size * width.size * (channels + 16));
    }

    // Calls `body(image's offset, lines, columns, output's offset)` for each window.
    template <class Body>
    void each_window(const Body& body) const {
        parallel_ranges(images * height.out, [&](Range lines) {
            for (i64 line = lines.begin; line < lines.end; line++) {
                i64 image = line / height.out * height.size * width.size * channels;
                Range down = height.inputs[line % height.out];
                for (i64 x = 0; x < width.out; x++)
                    body(image, down, width.inputs[x], (line * width.out + x) * channels);
            }
        });
    }

    template <class Body>
    NF_INLINE void each_position(Range down, Range across, const Body& body) const {
        for (i64 y = down.begin; y < down.end; y += height.step)
            for (i64 x = across.begin; x < across.end; x += width.step) body(y * width.size + x);
    }
};

template <class T>
class MaxPool : public Pooling {
public:
    explicit MaxPool(Descriptor& desc) : Pooling(desc) {}

    BadIndex launch(const Word* words) const override {
        using Indices = decltype(Vec<T>{} < Vec<T>{});
        const T* x = pointer<T>(words[0]);
        T* y = pointer<T>(words[1]);
        int* index = pointer<int>(words[2]);
        each_window([&](i64 image, Range down, Range across, i64 output) NF_LAMBDA {
            int first =
                down.size() && across.size() ? int(down.begin * width.size + across.begin) : -1;
            each_vector<T>(channels, [&](auto at) NF_LAMBDA {
                Vec<T> best = splat(T(-INFINITY));
                Indices where = Indices{} + first;
                each_position(down, across, [&](i64 position) NF_LAMBDA {
                    Vec<T> value = at.load(x + image + position * channels);
                    Indices wins = (value > best) | (value != value);
                    best = wins ? value : best;
                    where = wins ? Indices{} + int(position) : where;
                });
                at.store(y + output, best);
                at.store(index + output, __builtin_convertvector(where, Vec<int, LANES<T>>));
            });
        });
        return {};
    }
};

template <class T>
class SumPool : public Pooling {
public:
    explicit SumPool(Descriptor& desc) : Pooling(desc) {}

    BadIndex launch(const Word* words) const override {
        const T* x = pointer<T>(words[0]);
        each_window([&](i64 image, Range down, Range across, i64 output) NF_LAMBDA {
            each_vector<T>(channels, [&](auto at) NF_LAMBDA {
                Vec<T> total{};
                for (i64 y = down.begin; y < down.end; y += height.step) {
                    Vec<T> line{};  // summed apart, so that a global pooling stays accurate
                    each_position({y, y + 1}, across, [&](i64 position) NF_LAMBDA {
                        line += at.load(x + image + position * channels);
                    });
                    total += line;
                }
                at.store(pointer<T>(words[1]) + output, total * T(scale));
            });
        });
        return {};
    }
};

template <class T, bool MAX>
class Gradient : public Pooling {
public:
    explicit Gradient(Descriptor& desc) : Pooling(desc), covering(height.size) {
        for (i64 o = 0; o < height.out; o++)
            for (i64 y = height.inputs[o].begin; y < height.inputs[o].end; y += height.step)
                covering[y].push_back(o);
    }

    BadIndex launch(const Word* words) const override {
        parallel_ranges(images * height.size, [&](Range lines) {
            for (i64 line = lines.begin; line < lines.end; line++) {
                i64 image = line / height.size, y = line % height.size;
                T* dx = pointer<T>(words[1 + MAX]) + line * width.size * channels;
                std::fill_n(dx, width.size * channels, T(0));
                for (i64 o : covering[y]) {
                    i64 offset = (image * height.out + o) * width.out * channels;
                    accumulate_row(dx, y, pointer<T>(words[0]) + offset,
                                   MAX ? pointer<int>(words[1]) + offset : nullptr);
                }
            }
        });
        return {};
    }

private:
    std::vector<std::vector<i64>> covering;  // for each input row, the output rows that read it

    // Adds what one line of outputs gives to line y of the input.
    void accumulate_row(T* dx, i64 y, const T* g, const int* index) const {
        using Indices = decltype(Vec<T>{} < Vec<T>{});
        const i64 count = channels, step = width.step, first = y * width.size;
        for (i64 o = 0; o < width.out; o++) {
            Range across = width.inputs[o];
            for (i64 x = across.begin; x < across.end; x += step)
                each_vector<T>(count, [&](auto at) NF_LAMBDA {
                    Vec<T> part = at.load(g + o * count);
                    if constexpr (MAX)
                        part = __builtin_convertvector(at.load(index + o * count), Indices) ==
                                       int(first + x)
                                   ? part
                                   : Vec<T>{};
                    else part *= T(scale);
                    at.store(dx + x * count, at.load(dx + x * count) + part);
                });
        }
    }
};

template <class T>
using MaxGradient = Gradient<T, true>;
template <class T>
using SumGradient = Gradient<T, false>;

Register max_pool("max_pool", make_floating<MaxPool>),
    max_pool_grad("max_pool_grad", make_floating<MaxGradient>);
Register sum_pool("sum_pool", make_floating<SumPool>),
    sum_pool_grad("sum_pool_grad", make_floating<SumGradient>);

}  // namespace
}  // namespace nf
