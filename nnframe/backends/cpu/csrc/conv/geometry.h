// The geometry of convolution and pooling windows over channels-last (NHWC) images, and weight
// packing. A tap is one spatial position of a filter.
#pragma once

#include "../gemm/microkernel.h"

namespace nf {

// This mirrors nnframe.ops.nn.pool.Axis.
struct Axis {
    i64 size, out, kernel, stride, padding, dilation;

    explicit Axis(Descriptor& r)
        : size(r.next()), out(r.next()), kernel(r.next()), stride(r.next()), padding(r.next()),
          dilation(r.next()) {}

    // Returns the input position that a tap of an output reads, which may lie in the padding.
    i64 input(i64 output, i64 tap) const { return output * stride + tap * dilation - padding; }

    // These return the taps of an output, and the outputs of a tap, that do not read padding.
    Range taps_inside(i64 output) const { return inside(input(output, 0), dilation, kernel); }
    Range outputs_inside(i64 tap) const { return inside(input(0, tap), stride, out); }

    // The same windows, on an input that includes its padding.
    Axis padded() const {
        Axis result = *this;
        result.size += 2 * padding, result.padding = 0;
        return result;
    }

private:
    Range inside(i64 start, i64 step, i64 count) const {
        auto reaching = [&](i64 place) {
            return std::min(count, ceil_div(std::max<i64>(place - start, 0), step));
        };
        return {reaching(0), reaching(size)};
    }
};

// Neighbouring channels of one group.
struct Panel {
    i64 group, first, columns;
};

struct ConvShape {
    i64 images, groups, inputs, outputs;  // the last two count one group's channels
    Axis height, width;
    i64 output_stride, input_stride, row_stride, column_stride;  // of the weight

    explicit ConvShape(Descriptor& r)
        : images(r.next()), groups(r.next()), inputs(r.next()), outputs(r.next()), height(r),
          width(r), output_stride(r.next()), input_stride(r.next()), row_stride(r.next()),
          column_stride(r.next()) {}

    i64 taps() const { return height.kernel * width.kernel; }
    i64 read(bool backward) const { return backward ? outputs : inputs; }  // a group's channels
    bool depthwise() const { return inputs == 1 && outputs == 1; }
    double pixels() const { return double(images) * height.out * width.out; }

    // One tap's weights in one group, from inputs to outputs.
    template <class T>
    Matrix<T> weights(T* weight, i64 group, i64 tap) const {
        i64 offset = tap / width.kernel * row_stride + tap % width.kernel * column_stride;
        return {weight + group * outputs * output_stride + offset, input_stride, output_stride};
    }

    // One tap's weights for one produced channel of each group, as groups by the channels read.
    template <class T>
    Matrix<T> weights_across_groups(T* weight, i64 produced, i64 tap, bool backward) const {
        const Matrix<T> first = weights(weight, 0, tap),
                        own = backward ? first.transposed() : first;
        return {own.from(0, produced).data, outputs * output_stride, own.row_stride};
    }

    // Returns whether the taps are innermost in the weight. If not, it is best packed tap by tap.
    bool has_contiguous_taps() const { return taps() >= 4 && tap_stride() == 1; }

    // Packs one channel's weights in a panel, as a zero-padded row for each tap. The input's
    // gradient takes the taps in reverse.
    template <class T>
    void pack(Matrix<T> to, const T* weight, Panel panel, i64 channel, bool backward) const {
        if (backward) to = {to.row(taps() - 1), -to.row_stride};
        for (i64 tap = 0; tap < taps() && panel.columns % LANES<T>; tap++)
            store(to.row(tap) + panel.columns / LANES<T> * LANES<T>, Vec<T>{});
        each_run(weight, panel, channel, backward, [&](Range run, auto from) {
            copy(to.from(run.begin, 0), from, run.size(), panel.columns);
        });
    }

    template <class T>
    void unpack(T* weight, Matrix<const T> from, Panel panel, i64 input) const {
        each_run(weight, panel, input, false, [&](Range run, auto to) {
            copy(to, from.from(run.begin, 0), run.size(), panel.columns);
        });
    }

private:
    i64 tap_stride() const { return width.kernel > 1 ? column_stride : row_stride; }

    // Calls `visit(evenly spaced taps, their weights)`. The weights connect one input channel to a
    // panel of outputs or, if `transposed_weights`, one output channel to a panel of inputs.
    template <class T, class Visit>
    void each_run(T* weight, Panel panel, i64 channel, bool transposed_weights,
                  const Visit& visit) const {
        const i64 run = row_stride == width.kernel * tap_stride() ? taps() : width.kernel;
        for (i64 tap = 0; tap < taps(); tap += run) {
            const Matrix<T> own = weights(weight, panel.group, tap);
            const Matrix<T> line =
                (transposed_weights ? own.transposed() : own).from(channel, panel.first);
            visit(Range{tap, tap + run}, Matrix<T>{line.data, tap_stride(), line.column_stride});
        }
    }
};

// Where a group produces too few channels to fill a vector, as in a depthwise convolution, vectors
// can run along the channels read instead (channelwise). Each group's products must then be added
// up. This compares the two ways by their cycles for each channel read, as fitted on a Zen 1.
template <class T>
bool runs_channelwise(const ConvShape& shape, bool backward) {
    const i64 read = shape.read(backward), produced = shape.read(!backward);
    if (shape.groups * read < LANES<T> || 2 * produced > LANES<T>) return shape.depthwise();
    const double taps =
        double(shape.taps()) / (backward ? shape.height.stride * shape.width.stride : 1);
    const double adding = read < LANES<T> ? 1.5 : 1.0 / LANES<T> + 6.0 / read;
    return shape.depthwise() || produced * (1.5 * taps / LANES<T> + adding) < taps;
}

// The partition of the produced channels into panels, whose packed weights are [tap][depth][width].
// Channelwise, a panel is one channel of every group.
template <class T>
struct Panels {
    bool channelwise;
    i64 channels, widest, in_group, count, depth, width;

    Panels(const ConvShape& shape, bool backward, bool channelwise = false)
        : channelwise(channelwise), channels(shape.read(!backward)),
          widest(channelwise ? shape.groups * shape.read(backward) : std::min(channels, PANEL<T>)),
          in_group(ceil_div(channels, widest)),
          count(channelwise ? channels : shape.groups * in_group),
          depth(channelwise ? 1 : shape.read(backward)), width(packed_width<T>(widest)) {}

    Panel operator[](i64 index) const {
        i64 first = index % in_group * widest;
        return {index / in_group, first, std::min(widest, channels - first)};
    }

    // Returns the channels of these panels, numbered across all groups.
    Range channels_of(Range panels) const {
        auto start = [&](Panel panel) { return panel.group * channels + panel.first; };
        return {start((*this)[panels.begin]), start((*this)[panels.end])};
    }
};

// Constructs the direct float32 weight-gradient kernel. The descriptor starts with a ConvShape.
Kernel* make_direct_weight_gradient(Descriptor desc);

}  // namespace nf
