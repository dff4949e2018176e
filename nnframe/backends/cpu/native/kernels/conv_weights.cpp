// The gradient of a convolution's weight. A tile's rows are taps and input channels, its columns
// output channels, and the sum runs over pixels. Slices of the batch are summed apart, then added.
#include "registry.h"
#include "tile.h"
#include "window.h"

namespace nf {
namespace {

// Neighbouring taps that meet real inputs from the same outputs.
struct Band {
    Range taps, outputs;
};

std::vector<Band> bands_of(const Axis& axis) {
    std::vector<Band> bands;
    for (i64 tap = 0; tap < axis.kernel; tap++) {
        Range outputs = axis.outputs_inside(tap);
        if (tap && bands.back().outputs.begin == outputs.begin && bands.back().outputs.end == outputs.end)
            bands.back().taps.end++;
        else
            bands.push_back({{tap, tap + 1}, outputs});
    }
    return bands;
}

template <class T>
class WeightGradient : public Kernel {
public:
    explicit WeightGradient(Recipe& recipe)
        : Kernel(recipe), given(recipe), shape(given), channels(shape.groups * shape.inputs),
          width(packed_width<T>(shape.depthwise() ? shape.groups : std::min(shape.outputs, PANEL<T>))),
          panels(shape.depthwise() ? 1 : shape.groups * ceil_div(shape.outputs, PANEL<T>)),
          panel_size(shape.taps() * shape.inputs * width) {
        expect_cycles((shape.pixels() + 16) * panels * (panel_size / MULTIPLIES_PER_CYCLE<T> + width));
        flushes = true;

        // With too few channels to fill a tile, padding the input puts all taps in one band.
        pads = shape.inputs < MAX_ROWS && !shape.depthwise() && (given.height.padding || given.width.padding);
        if (pads) {
            for (Axis* axis : {&shape.height, &shape.width}) axis->size += 2 * axis->padding, axis->padding = 0;
            padded = set_aside<T>(shape.images * shape.height.size * shape.width.size * channels);
        }
        rows = bands_of(shape.height), columns = bands_of(shape.width);

        chunks_across = ceil_div(shape.width.out, DEPTH);
        chunks_down = ceil_div(shape.images * shape.height.out, std::max<i64>(1, DEPTH / shape.width.out));
        slices = ceil_div(task_count(panels * chunks_down * chunks_across), panels);
        partials = set_aside<T>(slices * panels * panel_size);
        scratch = set_aside<T>(threads * DEPTH * PANEL<T>);
    }

    BadIndex launch(const Word* words) const override {
        const T *g = pointer<T>(words[0]), *x = pointer<T>(words[1]);
        T *gradient = pointer<T>(words[3]), *sums = pointer<T>(words[4], partials);
        if (pads) x = pad(pointer<T>(words[4], padded), x);
        parallel(slices * panels, [&](i64 task, int thread) {
            T* own = sums + task * panel_size;
            T* packed = pointer<T>(words[4], scratch) + thread * DEPTH * PANEL<T>;
            std::fill_n(own, panel_size, T(0));
            Range chunks = share(chunks_down * chunks_across, slices, task / panels);
            for (i64 i = chunks.begin; i < chunks.end; i++) {
                Chunk chunk{share(shape.images * shape.height.out, chunks_down, i / chunks_across),
                            share(shape.width.out, chunks_across, i % chunks_across)};
                if (shape.depthwise()) add_depthwise(own, chunk, g, x);
                else add(own, chunk, panel_at(task % panels), g, x, packed);
            }
        });
        parallel_ranges(panels * shape.taps(), [&](Range range) {
            for (i64 i = range.begin; i < range.end; i++)
                finish(gradient, sums + i * shape.inputs * width, i / shape.taps(), i % shape.taps());
        });
        return {};
    }

private:
    // At most DEPTH output pixels. Lines are numbered on through the images.
    struct Chunk {
        Range lines, across;
    };

    struct Panel {
        i64 group, first, columns;
    };

    ConvShape given, shape;  // the second after padding
    i64 channels, width, panels, panel_size;  // sums are [slice][panel][tap][input][width]
    bool pads;
    std::vector<Band> rows, columns;
    i64 chunks_down, chunks_across, slices;
    i64 padded = 0, partials, scratch;  // offsets in the workspace

    Panel panel_at(i64 index) const {
        if (shape.depthwise()) return {0, 0, shape.groups};
        i64 in_group = panels / shape.groups, first = index % in_group * PANEL<T>;
        return {index / in_group, first, std::min(PANEL<T>, shape.outputs - first)};
    }

    const T* pad(T* to, const T* x) const {
        i64 line = given.width.size * channels, padded_line = shape.width.size * channels;
        parallel_ranges(shape.images, [&](Range images) {
            for (i64 n = images.begin; n < images.end; n++) {
                T* image = to + n * shape.height.size * padded_line;
                std::fill_n(image, shape.height.size * padded_line, T(0));
                T* inside = image + given.height.padding * padded_line + given.width.padding * channels;
                copy<T>({inside, padded_line}, {x + n * given.height.size * line, line}, given.height.size, line);
            }
        });
        return to;
    }

    // Calls `visit(tap offsets...)` for each pair of bands, with the chunk's pixels that they use as
    // spans: of x, and of a matrix with the chunk's pixels for rows, `line_step` and `pixel_step` apart.
    template <class Visit>
    void each_band(const Chunk& chunk, i64 line_step, i64 pixel_step, const Visit& visit) const {
        const Axis &height = shape.height, &across = shape.width;
        Span spans[DEPTH];
        for (const Band& down : rows) {
            i64 count = 0, image = chunk.lines.begin / height.out, y = chunk.lines.begin % height.out;
            for (i64 line = 0; line < chunk.lines.size(); line++) {
                if (down.outputs.begin <= y && y < down.outputs.end)
                    spans[count++] = {(image * height.size + height.input(y, down.taps.begin)) * across.size * channels, line * line_step};
                if (++y == height.out) y = 0, image++;
            }
            for (const Band& band : columns) {
                i64 first = std::max(band.outputs.begin, chunk.across.begin);
                i64 depth = std::min(band.outputs.end, chunk.across.end) - first;
                if (count && depth > 0)
                    visit(Patch{down.taps, band.taps, spans, count, depth,
                                across.input(first, band.taps.begin) * channels,
                                (first - chunk.across.begin) * pixel_step});
            }
        }
    }

    // The taps of two bands, and the pixels that they are summed over.
    struct Patch {
        Range down, across;
        const Span* spans;
        i64 span_count, depth;
        i64 x_offset, g_offset;  // to add to the spans, for the first tap
    };

    // From a patch's first tap to another, in x.
    i64 tap_offset(const Patch& patch, i64 y, i64 x) const {
        i64 lines = (y - patch.down.begin) * shape.height.dilation;
        return (lines * shape.width.size + (x - patch.across.begin) * shape.width.dilation) * channels;
    }

    void add(T* sums, const Chunk& chunk, Panel panel, const T* g, const T* x, T* packed) const {
        i64 outputs = shape.groups * shape.outputs, step = packed_width<T>(panel.columns);
        i64 first = chunk.lines.begin * shape.width.out + chunk.across.begin;
        Matrix<const T> pixels{g + first * outputs + panel.group * shape.outputs + panel.first, outputs};
        pack_panel(packed, pixels, chunk.lines.size() * chunk.across.size(), panel.columns);

        Tile<T> tile;
        tile.a_step = shape.width.stride * channels, tile.b_step = step;
        tile.columns = int(step), tile.accumulate = true;
        each_band(chunk, chunk.across.size() * step, step, [&](const Patch& patch) {
            tile.spans = patch.spans, tile.span_count = patch.span_count, tile.depth = patch.depth;
            tile.b = packed + patch.g_offset;
            const T* start = x + panel.group * shape.inputs + patch.x_offset;
            i64 tap_y = patch.down.begin, tap_x = patch.across.begin, input = 0;
            tile.each_height(patch.down.size() * patch.across.size() * shape.inputs, [&](int i) NF_LAMBDA {
                tile.a[i] = start + tap_offset(patch, tap_y, tap_x) + input;
                tile.c[i] = sums + ((tap_y * shape.width.kernel + tap_x) * shape.inputs + input) * width;
                if (++input < shape.inputs) return;
                input = 0;
                if (++tap_x == patch.across.end) tap_x = patch.across.begin, tap_y++;
            });
        });
    }

    void add_depthwise(T* sums, const Chunk& chunk, const T* g, const T* x) const {
        g += (chunk.lines.begin * shape.width.out + chunk.across.begin) * channels;
        const i64 x_step = shape.width.stride * channels;
        each_band(chunk, shape.width.out * channels, channels, [&](const Patch& patch) {
            for (i64 tap_y = patch.down.begin; tap_y < patch.down.end; tap_y++)
                for (i64 tap_x = patch.across.begin; tap_x < patch.across.end; tap_x++) {
                    T* total = sums + (tap_y * shape.width.kernel + tap_x) * width;
                    const T* start = x + patch.x_offset + tap_offset(patch, tap_y, tap_x);
                    for (i64 i = 0; i < patch.span_count; i++) {
                        const T *a = start + patch.spans[i].a, *b = g + patch.g_offset + patch.spans[i].b;
                        each_vector<T>(channels, [&](auto at) NF_LAMBDA {
                            Vec<T> sum{};
                            for (i64 k = 0; k < patch.depth; k++)
                                sum += at.load(a + k * x_step) * at.load(b + k * channels);
                            at.store(total, at.load(total) + sum);
                        });
                    }
                }
        });
    }

    // Adds up the slices for one tap of one panel, and lays it out as the weight is.
    void finish(T* gradient, T* sums, i64 index, i64 tap) const {
        for (i64 slice = 1; slice < slices; slice++) {
            const T* other = sums + slice * panels * panel_size;
            each_vector<T>(shape.inputs * width, [&](auto at) { at.store(sums, at.load(sums) + at.load(other)); });
        }
        Panel panel = panel_at(index);
        Matrix<T> weights = shape.weights(gradient, panel.group, tap).from(0, panel.first);
        copy<T>(weights, {sums, width}, shape.inputs, panel.columns);
    }
};

Register conv_weight_grad("conv_weight_grad", make_floating<WeightGradient>);

}  // namespace
}  // namespace nf
