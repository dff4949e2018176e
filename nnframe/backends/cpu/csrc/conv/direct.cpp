// Direct convolution and its input's gradient. A tile's rows are pixels and its columns channels.
#include "../common/epilogue.h"
#include "pixel_groups.h"
#include "../registry.h"

namespace nf {
namespace {

template <class T>
class Convolution : public Kernel {
public:
    explicit Convolution(Descriptor& desc)
        : Kernel(desc), shape(desc), backward(desc.next()), biased(desc.next()),
          epilogue(desc), depth(backward ? shape.outputs : shape.inputs),
          columns(backward ? shape.inputs : shape.outputs), panels(shape, columns),
          regions(shape, backward, shape.groups * depth, depth, depth * panels.width) {
        i64 packed = panels.count * shape.taps() * depth * panels.width;
        expect_cycles((shape.pixels() + 16) *
                      (packed / MULTIPLIES_PER_CYCLE<T> + panels.count * panels.width));
        add_workspace<T>(packed);
        flush_denormals = interruptible = true;

        // Each piece reads all the weights, so large weights call for more images at a time.
        i64 height = tile_rows<T>(std::min(columns, PANEL<T>));
        i64 image = shape.height.size * shape.width.size * shape.groups * shape.inputs;
        i64 together = round_up(ceil_div(std::max<i64>(packed, 1 << 15), image), height);
        pieces = regions.pieces(shape.images, together, height);
        splits = ceil_div(task_count(panels.count * pieces.size()), pieces.size());
    }

    BadIndex launch(const Word* words) const override {
        const T *source = pointer<T>(*words++), *weight = pointer<T>(*words++);
        const T* bias = biased ? pointer<T>(*words++) : nullptr;
        const Epilogue<T> tail = epilogue.bound(words);
        T *target = pointer<T>(words[0]), *packed = pointer<T>(words[1]);
        pack(packed, weight);
        parallel(pieces.size() * splits, [&](i64 task, int) {
            const Piece& piece = pieces[task / splits];
            Pixels pixels;
            regions.each_pixel(piece, [&](i64 from, i64 to) NF_LAMBDA {
                pixels.sources[pixels.count] = source + from * shape.groups * depth;
                pixels.targets[pixels.count++] = target + to * shape.groups * columns;
            });
            Range own = partition_range(panels.count, splits, task % splits);
            for (i64 panel = own.begin; panel < own.end && !interrupted(); panel++) {
                if (shape.depthwise()) multiply_depthwise(regions[piece], pixels, packed, bias);
                else multiply(regions[piece], pixels, panel, packed, bias, tail, target);
            }
            if (tail.empty()) return;
            Range channels = panels.channels_of(own);
            for (i64 i = 0; i < pixels.count; i++)
                tail.apply_to(target, pixels.targets[i] - target + channels.begin, channels.size());
        });
        return {};
    }

private:
    struct Pixels {
        const T* sources[Regions::PIECE];
        T* targets[Regions::PIECE];
        i64 count = 0;
    };

    ConvShape shape;
    bool backward, biased;
    Epilogue<T> epilogue;
    i64 depth, columns;  // one group's channels in the source and in the target
    Panels<T> panels;    // the packed weights are [panel][tap][depth][width]
    Regions regions;
    std::vector<Piece> pieces;
    i64 splits;  // of the panels, for when there are too few pieces to go round

    void pack(T* packed, const T* weight) const {
        const i64 taps = shape.taps(), plane = depth * panels.width;
        if (shape.has_taps_together())
            return parallel_ranges(panels.count * depth, [&](Range range) {
                for (i64 i = range.begin; i < range.end; i++) {
                    T* to = packed + i / depth * taps * plane + i % depth * panels.width;
                    shape.pack<T>({to, plane}, weight, panels[i / depth], i % depth, backward);
                }
            });
        parallel_ranges(panels.count * taps, [&](Range range) {
            for (i64 i = range.begin; i < range.end; i++) {
                const Panel panel = panels[i / taps];
                const i64 tap = backward ? taps - 1 - i % taps : i % taps;
                Matrix<const T> weights = shape.weights(weight, panel.group, tap);
                if (backward && !shape.depthwise()) weights = weights.transposed();
                if (panel.columns % LANES<T>) std::fill_n(packed + i * plane, plane, T(0));
                copy<T>({packed + i * plane, panels.width}, weights.from(0, panel.first), depth,
                        panel.columns);
            }
        });
    }

    void multiply(const Region& region, const Pixels& pixels, i64 index, const T* packed,
                  const T* bias, const Epilogue<T>& tail, const T* target) const {
        Panel panel = panels[index];
        const i64 from = panel.group * depth, to = panel.group * columns + panel.first;
        Tile<T> tile;
        tile.b = packed + index * shape.taps() * depth * panels.width, tile.b_step = panels.width;
        tile.columns = int(panel.columns), tile.depth = region.depth;
        tile.bias = bias ? bias + to : nullptr;
        i64 spans = region.spans.size();
        i64 slices = std::max<i64>(1, std::min(spans, spans * region.depth / DEPTH));
        for (i64 slice = 0; slice < slices; slice++) {
            Range own = partition_range(spans, slices, slice);
            tile.spans = region.spans.data() + own.begin, tile.span_count = own.size();
            tile.accumulate = slice > 0;
            const bool prefetches = slice == 0 && !tail.empty();
            i64 next = 0;
            tile.each_height(pixels.count, [&](int i) NF_LAMBDA {
                tile.a[i] = pixels.sources[next] + from;
                tile.c[i] = pixels.targets[next++] + to;
                if (prefetches) tail.prefetch(tile.c[i] - target, panel.columns);
            });
        }
    }

    // Channels do not mix, so vectors run along them. A short last step repeats its last pixel.
    void multiply_depthwise(const Region& region, const Pixels& pixels, const T* packed,
                            const T* bias) const {
        constexpr int STEP = 8;
        const Span *spans = region.spans.data(), *end = spans + region.spans.size();
        for (i64 first = 0; first < pixels.count; first += STEP) {
            const T* sources[STEP];
            T* targets[STEP];
            for (int i = 0; i < STEP; i++) {
                const i64 pixel = std::min(first + i, pixels.count - 1);
                sources[i] = pixels.sources[pixel], targets[i] = pixels.targets[pixel];
            }
            each_vector<T>(shape.groups, [&](auto at) NF_LAMBDA {
                Vec<T> sums[STEP];
                NF_UNROLL
                for (Vec<T>& sum : sums) sum = bias ? at.load(bias) : Vec<T>{};
                for (const Span* span = spans; span != end; span++) {
                    const Vec<T> weights = at.load(packed + span->b);
                    auto tap = at;
                    tap.index += span->a;
                    NF_UNROLL
                    for (int i = 0; i < STEP; i++) sums[i] += weights * tap.load(sources[i]);
                }
                NF_UNROLL
                for (int i = 0; i < STEP; i++) at.store(targets[i], sums[i]);
            });
        }
    }
};

Register conv("conv", make_floating<Convolution>);

}  // namespace
}  // namespace nf
