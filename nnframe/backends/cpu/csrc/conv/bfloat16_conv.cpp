// Convolution in bfloat16 without groups, and its gradients, as implicit GEMMs.
//
// A pixel's window is one line of an operand, which is gathered while it is packed (im2col). The
// input's gradient needs stride 1, and is then a convolution with the filter turned round.
#include "../gemm/bfloat16_gemm.h"
#include "../registry.h"
#include "geometry.h"

namespace nf {
namespace {

// The windows of channels-last images: a line for each output pixel, of all taps' channels.
struct Windows : Lines {
    const Axis &height, &width;
    i64 channels;

    Windows(const Half* images, const Axis& height, const Axis& width, i64 channels, bool along_k)
        : Lines({images, channels}, along_k), height(height), width(width), channels(channels) {}

    Matrix<const Half> read(Range lines, Range part, Matrix<Half> buffer) const override {
        const bool is_pointwise = height.kernel * width.kernel * height.stride * width.stride == 1;
        if (is_pointwise && !height.padding && !width.padding)
            return Lines::read(lines, part, buffer);
        const i64 joined = width.dilation == 1 ? width.kernel : 1;  // taps that lie side by side
        for (i64 at = part.begin, end; at < part.end; at = end) {
            const i64 tap = at / (joined * channels) * joined, first = tap * channels;
            end = std::min(part.end, first + joined * channels);
            gather(lines, tap, {at - first, end - first}, buffer.from(0, at - part.begin));
        }
        return buffer;
    }

private:
    // Copies a run of elements from each pixel's window, counted from the start of one tap.
    void gather(Range lines, i64 tap, Range run, Matrix<Half> buffer) const {
        const i64 line = width.size * channels, down = tap / width.kernel,
                  across = tap % width.kernel;
        i64 x = lines.begin % width.out, y = lines.begin / width.out % height.out;
        i64 image = lines.begin / width.out / height.out;
        for (i64 i = 0; i < lines.size(); i++) {
            const i64 row = height.input(y, down),
                      start = width.input(x, across) * channels + run.begin;
            const i64 begin = std::max<i64>(start, 0), end = std::min(start + run.size(), line);
            const bool is_inside = row >= 0 && row < height.size && begin < end;
            if (!is_inside || end - begin < run.size()) std::fill_n(buffer.row(i), run.size(), 0);
            if (is_inside)
                std::copy_n(matrix.data + (image * height.size + row) * line + begin, end - begin,
                            buffer.row(i) + (begin - start));
            if (++x == width.out && (x = 0, ++y == height.out)) y = 0, image++;
        }
    }
};

class HalfConvolution : public HalfGemm {
protected:
    bool has_amx;
    ConvShape shape;
    bool backward, biased;
    i64 filters;  // an offset in the workspace: the weight in the order of a window's line

    explicit HalfConvolution(Descriptor& r)
        : HalfGemm(r), has_amx(r.next()), shape(r), backward(r.next()), biased(r.next()),
          filters(add_workspace<Half>(shape.outputs * shape.taps() * shape.inputs)) {}

    // Calls `use(an element of the weight, its place in the filters)` for all of them.
    template <class Use>
    void each_weight(Half* weight, Word workspace, const Use& use) const {
        const i64 taps = shape.taps(), depth = backward ? shape.outputs : shape.inputs;
        parallel_ranges(backward ? shape.inputs : shape.outputs, [&](Range lines) {
            for (i64 tap = 0; tap < taps; tap++) {
                const Matrix<Half> own = backward ? shape.weights(weight, 0, taps - 1 - tap)
                                                  : shape.weights(weight, 0, tap).transposed();
                for (i64 i = lines.begin; i < lines.end; i++) {
                    Half* filter = pointer<Half>(workspace, filters) + (i * taps + tap) * depth;
                    for (i64 j = 0; j < depth; j++) use(*own.from(i, j).data, filter[j]);
                }
            }
        });
    }
};

class Forward : public HalfConvolution {
    Axis height = shape.height, width = shape.width;
    i64 inputs = backward ? shape.outputs : shape.inputs;

public:
    explicit Forward(Descriptor& r) : HalfConvolution(r) {
        for (Axis* axis : {&height, &width})
            if (backward) {
                std::swap(axis->size, axis->out);
                axis->padding = axis->dilation * (axis->kernel - 1) - axis->padding;
            }
        const i64 pixels = shape.images * height.out * width.out;
        plan(has_amx, 1, pixels, backward ? shape.inputs : shape.outputs, shape.taps() * inputs);
    }

    BadIndex launch(const Word* words) const override {
        const Word workspace = words[3 + biased];
        each_weight(pointer<Half>(words[1]), workspace, [](Half from, Half& to) { to = from; });
        const Windows windows(pointer<Half>(words[0]), height, width, inputs, true);
        const Lines weights({pointer<Half>(workspace, filters), shape.taps() * inputs}, true);
        multiply(pointer<Half>(words[2 + biased]), biased ? pointer<Half>(words[2]) : nullptr,
                 &workspace, [&](i64, auto use) { use(windows, weights); });
        return {};
    }
};

class WeightGradient : public HalfConvolution {
public:
    explicit WeightGradient(Descriptor& r) : HalfConvolution(r) {
        plan(has_amx, 1, shape.outputs, shape.taps() * shape.inputs, i64(shape.pixels()));
    }

    BadIndex launch(const Word* words) const override {
        const Lines gradient({pointer<Half>(words[0]), shape.outputs}, false);
        const Windows windows(pointer<Half>(words[1]), shape.height, shape.width, shape.inputs,
                              false);
        multiply(pointer<Half>(words[4], filters), nullptr, words + 4,
                 [&](i64, auto use) { use(gradient, windows); });
        each_weight(pointer<Half>(words[3]), words[4], [](Half& to, Half from) { to = from; });
        return {};
    }
};

Register forward("bfloat16_conv", make<Forward>),
    weight_gradient("bfloat16_conv_weight_grad", make<WeightGradient>);

}  // namespace
}  // namespace nf
