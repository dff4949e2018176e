// The weight's gradient of a direct 2-D convolution, as indirect GEMM over channels-last images.
//
// M is the taps times the input channels, N the output channels, and K the output pixels, taken in
// chunks of CHUNK. Taps are grouped by the outputs at which they read no padding. Split-K: each
// slice of the chunks has its own partial sums, which are added at the end. It takes any stride,
// padding, dilation and groups, in float32 and float64. `g` is the output's gradient.
#include "../gemm/microkernel.h"
#include "../registry.h"
#include "geometry.h"

namespace nf {
namespace {

// Pixels summed at a time: few enough for both x and g to stay in the first-level cache.
constexpr i64 CHUNK = 128;

// Neighbouring taps of one axis that meet real inputs from the same outputs.
struct TapRange {
    Range taps, outputs;
};

std::vector<TapRange> tap_ranges_of(const Axis& axis) {
    std::vector<TapRange> ranges;
    for (i64 tap = 0; tap < axis.kernel; tap++) {
        Range outputs = axis.outputs_inside(tap);
        if (tap && ranges.back().outputs == outputs) ranges.back().taps.end++;
        else ranges.push_back({{tap, tap + 1}, outputs});
    }
    return ranges;
}

// The other way round: neighbouring outputs that have the same taps. Each output then belongs to
// one range, which takes many taps at once.
std::vector<TapRange> output_ranges_of(const Axis& axis) {
    std::vector<TapRange> ranges;
    for (i64 output = 0; output < axis.out; output++) {
        Range taps = axis.taps_inside(output);
        if (output && ranges.back().taps == taps) ranges.back().outputs.end++;
        else ranges.push_back({taps, {output, output + 1}});
    }
    return ranges;
}

// A rectangle of taps, which are all summed over the same rectangle of outputs.
struct TapGroup {
    struct Row {
        i64 x, sum;  // offsets; the first is for an output at the origin
    };

    Range down, across;
    std::vector<Row> rows;  // for each tap and input channel
};

// At most CHUNK output pixels. Image rows (lines) are numbered consecutively across the batch.
struct Chunk {
    Range lines, across;
};

template <class T>
class WeightGradient : public Kernel {
public:
    explicit WeightGradient(Descriptor& desc)
        : Kernel(desc), given(desc), shape(given), channels(shape.groups * shape.inputs),
          panels(shape, false, runs_channelwise<T>(shape, false)),
          panel_size(shape.taps() * panels.depth * panels.width) {
        expect_cycles((shape.pixels() + 16) * panels.count *
                      (panel_size / MULTIPLIES_PER_CYCLE<T> + panels.width));
        flush_denormals = interruptible = true;

        // With too few channels to fill a tile, padding the input puts all taps in one group.
        pads = shape.inputs < MAX_ROWS && !panels.channelwise &&
               (given.height.padding || given.width.padding);
        if (pads) {
            shape.height = given.height.padded(), shape.width = given.width.padded();
            padded =
                add_workspace<T>(shape.images * shape.height.size * shape.width.size * channels);
        }
        const auto ranges_of = panels.channelwise ? output_ranges_of : tap_ranges_of;
        for (const TapRange& down : ranges_of(shape.height))
            for (const TapRange& across : ranges_of(shape.width))
                tap_groups.push_back(tap_group_of(down, across));

        chunks_across = ceil_div(shape.width.out, CHUNK);
        chunks_down =
            ceil_div(shape.images * shape.height.out, std::max<i64>(1, CHUNK / shape.width.out));

        // A task uses each chunk of x for several panels, as long as their sums fit in the cache,
        // and as long as there are chunks enough that adding up the slices stays a small part.
        constexpr i64 CACHED = (160 << 10) / sizeof(T), CHUNKS_IN_SLICE = 8;
        i64 chunks = chunks_down * chunks_across, tasks = task_count(panels.count * chunks);
        splits =
            std::max(ceil_div(panels.count * panel_size, CACHED), tasks * CHUNKS_IN_SLICE / chunks);
        splits = std::min(splits, panels.count);
        slices = std::min(ceil_div(tasks, splits),
                          std::max(ceil_div(threads, splits), chunks / CHUNKS_IN_SLICE));
        slices = std::min(slices, chunks);
        partials = add_workspace<T>(slices * panels.count * panel_size);
        scratch_size = shape.depthwise() ? 0 : CHUNK * panels.width + LANES<T>;
    }

    BadIndex launch(const Word* words) const override {
        const T *g = pointer<T>(words[0]), *x = pointer<T>(words[1]);
        T *gradient = pointer<T>(words[3]), *all_sums = pointer<T>(words[4], partials);
        if (pads) x = pad(pointer<T>(words[4], padded), x);
        parallel_with_scratch<T>(slices * splits, scratch_size, [&](i64 task, T* packed) {
            Range own = partition_range(panels.count, splits, task % splits);
            Range chunks = partition_range(chunks_down * chunks_across, slices, task / splits);
            T* sums = all_sums + task / splits * panels.count * panel_size;
            std::fill_n(sums + own.begin * panel_size, own.size() * panel_size, T(0));
            for (i64 i = chunks.begin; i < chunks.end && !interrupted(); i++) {
                Chunk chunk{partition_range(shape.images * shape.height.out, chunks_down,
                                            i / chunks_across),
                            partition_range(shape.width.out, chunks_across, i % chunks_across)};
                for (i64 j = own.begin; j < own.end; j++)
                    if (panels.channelwise)
                        add_channelwise(sums + j * panel_size, chunk, j, g, x, packed);
                    else add(sums + j * panel_size, chunk, panels[j], g, x, packed);
            }
        });
        finish(gradient, all_sums);
        return {};
    }

private:
    ConvShape given, shape;  // the second after padding
    i64 channels;
    Panels<T> panels;
    i64 panel_size;  // sums are [slice][panel][tap][depth][width]
    bool pads;
    std::vector<TapGroup> tap_groups;
    i64 chunks_down, chunks_across, slices, splits, scratch_size;
    i64 padded = 0, partials;  // offsets in the workspace

    TapGroup tap_group_of(const TapRange& down, const TapRange& across) const {
        TapGroup tap_group{down.outputs, across.outputs, {}};
        for (i64 y = down.taps.begin; y < down.taps.end; y++)
            for (i64 x = across.taps.begin; x < across.taps.end; x++) {
                i64 pixel = shape.height.input(0, y) * shape.width.size + shape.width.input(0, x);
                i64 tap = y * shape.width.kernel + x;
                for (i64 i = 0; i < panels.depth; i++)
                    tap_group.rows.push_back(
                        {pixel * channels + i, (tap * panels.depth + i) * panels.width});
            }
        return tap_group;
    }

    const T* pad(T* to, const T* x) const {
        i64 line = given.width.size * channels, padded_line = shape.width.size * channels;
        i64 corner = given.height.padding * padded_line + given.width.padding * channels;
        parallel_ranges(shape.images, [&](Range images) {
            for (i64 n = images.begin; n < images.end; n++) {
                T* image = to + n * shape.height.size * padded_line;
                std::fill_n(image, shape.height.size * padded_line, T(0));
                Matrix<const T> lines{x + n * given.height.size * line, line};
                copy<T>({image + corner, padded_line}, lines, given.height.size, line);
            }
        });
        return to;
    }

    // The intersection of a chunk with the outputs of a tap group, as spans of x and of the packed
    // g.
    struct Overlap {
        Span spans[CHUNK];
        i64 count = 0, depth;

        Overlap(const ConvShape& shape, const Chunk& chunk, const TapGroup& tap_group,
                i64 row_stride) {
            const Axis &height = shape.height, &width = shape.width;
            i64 first = std::max(tap_group.across.begin, chunk.across.begin);
            depth = std::min(tap_group.across.end, chunk.across.end) - first;
            i64 image = chunk.lines.begin / height.out, y = chunk.lines.begin % height.out;
            for (i64 line = 0; depth > 0 && line < chunk.lines.size(); line++) {
                i64 input =
                    (image * height.size + y * height.stride) * width.size + first * width.stride;
                i64 row = line * chunk.across.size() + first - chunk.across.begin;
                if (tap_group.down.begin <= y && y < tap_group.down.end)
                    spans[count++] = {input * shape.groups * shape.inputs, row * row_stride};
                if (++y == height.out) y = 0, image++;
            }
        }
    };

    Matrix<const T> pixels_of(const T* g, const Chunk& chunk) const {
        Matrix<const T> all{g, shape.groups * shape.outputs};
        return all.from(chunk.lines.begin * shape.width.out + chunk.across.begin, 0);
    }

    void add(T* sums, const Chunk& chunk, Panel panel, const T* g, const T* x, T* packed) const {
        Matrix<const T> pixels =
            pixels_of(g, chunk).from(0, panel.group * shape.outputs + panel.first);
        pack_panel(packed, pixels, chunk.lines.size() * chunk.across.size(), panel.columns);
        x += panel.group * shape.inputs;

        Microkernel<T> micro;
        micro.b = packed, micro.b_stride = packed_width<T>(panel.columns);
        micro.a_stride = shape.width.stride * channels;
        micro.columns = int(micro.b_stride), micro.accumulate = true;
        for (const TapGroup& tap_group : tap_groups) {
            Overlap overlap(shape, chunk, tap_group, micro.b_stride);
            micro.spans = overlap.spans, micro.span_count = overlap.count,
            micro.depth = overlap.depth;
            const TapGroup::Row* row = tap_group.rows.data();
            micro.multiply_indirect(tap_group.rows.size(), [&](int i) NF_LAMBDA {
                micro.a[i] = x + row->x, micro.c[i] = sums + row->sum;
                row++;
            });
        }
    }

    // Each of x's channels meets one of g's, which is repeated for all the inputs of its group.
    void add_channelwise(T* sums, const Chunk& chunk, i64 output, const T* g, const T* x,
                         T* repeated) const {
        g = pixels_of(g, chunk).data;
        if (!shape.depthwise()) {
            const i64 count = chunk.lines.size() * chunk.across.size() * shape.groups;
            const i64 inputs = shape.inputs, outputs = shape.outputs;
            for (i64 i = 0; i < count; i++) {  // the next overwrites what a vector has too much
                const Vec<T> value = splat(g[i * outputs + output]);
                for (i64 k = 0; k < inputs; k += LANES<T>) store(repeated + i * inputs + k, value);
            }
            g = repeated;
        }
        for (const TapGroup& tap_group : tap_groups) {
            Overlap overlap(shape, chunk, tap_group, channels);
            const TapGroup::Row *row = tap_group.rows.data(), *end = row + tap_group.rows.size();
            if (!overlap.count) continue;
            for (; end - row >= 9; row += 9) add_taps<9>(sums, row, overlap, g, x);
            for (; end - row >= 3; row += 3) add_taps<3>(sums, row, overlap, g, x);
            for (; row != end; row++) add_taps<1>(sums, row, overlap, g, x);
        }
    }

    // Several taps at once share their loads of g.
    template <int COUNT>
    void add_taps(T* sums, const TapGroup::Row* taps, const Overlap& overlap, const T* g,
                  const T* x) const {
        constexpr int CHAINS = COUNT > 4 ? 1 : 2;  // to hide the latency
        const i64 g_stride = channels, x_stride = shape.width.stride * channels;
        each_vector<T>(channels, [&](auto at) NF_LAMBDA {
            Vec<T> chains[CHAINS][COUNT] = {};
            for (i64 i = 0; i < overlap.count; i++) {
                const T *a = x + overlap.spans[i].a, *b = g + overlap.spans[i].b;
                for (i64 k = overlap.depth; k--; a += x_stride, b += g_stride) {
                    const Vec<T> given = at.load(b);
                    // The next channels, as the hardware does not foresee this order.
                    __builtin_prefetch(b + at.index + CACHE_LINE / sizeof(T));
                    __builtin_prefetch(a + taps[COUNT - 1].x + at.index + CACHE_LINE / sizeof(T));
                    NF_UNROLL
                    for (int j = 0; j < COUNT; j++) {
                        chains[0][j] += at.load(a + taps[j].x) * given;
                        std::swap(chains[0][j], chains[CHAINS - 1][j]);
                    }
                }
            }
            NF_UNROLL
            for (int j = 0; j < COUNT; j++) {
                const Vec<T> sum =
                    CHAINS == 1 ? chains[0][j] : chains[0][j] + chains[CHAINS - 1][j];
                at.store(sums + taps[j].sum, at.load(sums + taps[j].sum) + sum);
            }
        });
    }

    // Adds up the slices, and lays the sums out as the weight is.
    void finish(T* gradient, T* sums) const {
        const i64 taps = shape.taps(), inputs = shape.inputs, plane = panels.depth * panels.width;
        const bool contiguous_taps = shape.has_contiguous_taps() && !panels.channelwise;
        if (slices > 1 || !contiguous_taps)
            parallel_ranges(panels.count * taps, [&](Range range) {
                for (i64 i = range.begin; i < range.end; i++) {
                    T* own = sums + i * plane;
                    for (i64 slice = 1; slice < slices; slice++) {
                        const T* other = own + slice * panels.count * panel_size;
                        each_vector<T>(
                            plane, [&](auto at) { at.store(own, at.load(own) + at.load(other)); });
                    }
                    if (panels.channelwise)
                        copy<T>(shape.weights_across_groups(gradient, i / taps, i % taps, false),
                                {own, inputs}, shape.groups, inputs);
                    if (contiguous_taps || panels.channelwise) continue;
                    const Panel panel = panels[i / taps];
                    const Matrix<T> weights = shape.weights(gradient, panel.group, i % taps);
                    copy<T>(weights.from(0, panel.first), {own, panels.width}, inputs,
                            panel.columns);
                }
            });
        if (contiguous_taps)
            parallel_ranges(panels.count * inputs, [&](Range range) {
                for (i64 i = range.begin; i < range.end; i++) {
                    const T* own = sums + i / inputs * panel_size + i % inputs * panels.width;
                    shape.unpack<T>(gradient, {own, plane}, panels[i / inputs], i % inputs);
                }
            });
    }
};

Register conv_weight_grad("conv_weight_grad", make_floating<WeightGradient>);

}  // namespace

Kernel* make_direct_weight_gradient(Descriptor desc) { return make<WeightGradient<float>>(desc); }

}  // namespace nf
