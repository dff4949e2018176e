// Direct 2-D convolution and its input's gradient, as indirect GEMM over channels-last images.
//
// M is the pixels written, N their channels, and K the taps times the channels read. Each launch
// packs the weights into panels. A task takes up to BLOCK_PIXELS pixels that use the same taps
// (pixel_groups.h) and a range of panels. Depthwise convolution is vectorised along the channels
// instead. It takes any stride, padding, dilation and groups, in float32 and float64.
#include "../common/epilogue.h"
#include "../registry.h"
#include "pixel_groups.h"

namespace nf {
namespace {

template <class T>
class Convolution : public Kernel {
public:
    explicit Convolution(Descriptor& desc)
        : Kernel(desc), shape(desc), backward(desc.next()), biased(desc.next()), epilogue(desc),
          depth(backward ? shape.outputs : shape.inputs),
          columns(backward ? shape.inputs : shape.outputs), panels(shape, columns),
          pixel_groups(shape, backward, shape.groups * depth, depth, depth * panels.width) {
        i64 packed = panels.count * shape.taps() * depth * panels.width;
        expect_cycles((shape.pixels() + 16) *
                      (packed / MULTIPLIES_PER_CYCLE<T> + panels.count * panels.width));
        add_workspace<T>(packed);
        flush_denormals = interruptible = true;

        // Each block reads all the weights, so large weights call for more images in a pass.
        i64 height = microkernel_rows<T>(std::min(columns, PANEL<T>));
        i64 image = shape.height.size * shape.width.size * shape.groups * shape.inputs;
        i64 images_per_pass = round_up(ceil_div(std::max<i64>(packed, 1 << 15), image), height);
        blocks = pixel_groups.blocks(shape.images, images_per_pass, height);
        splits = ceil_div(task_count(panels.count * blocks.size()), blocks.size());
    }

    BadIndex launch(const Word* words) const override {
        const T *source = pointer<T>(*words++), *weight = pointer<T>(*words++);
        const T* bias = biased ? pointer<T>(*words++) : nullptr;
        const Epilogue<T> fused = epilogue.bound(words);
        T *target = pointer<T>(words[0]), *packed = pointer<T>(words[1]);
        pack(packed, weight);
        parallel(blocks.size() * splits, [&](i64 task, int) {
            const PixelBlock& block = blocks[task / splits];
            Pixels pixels;
            pixel_groups.each_pixel(block, [&](i64 from, i64 to) NF_LAMBDA {
                pixels.sources[pixels.count] = source + from * shape.groups * depth;
                pixels.targets[pixels.count++] = target + to * shape.groups * columns;
            });
            Range own = partition_range(panels.count, splits, task % splits);
            for (i64 panel = own.begin; panel < own.end && !interrupted(); panel++) {
                if (shape.depthwise())
                    multiply_depthwise(pixel_groups[block], pixels, packed, bias);
                else multiply(pixel_groups[block], pixels, panel, packed, bias, fused, target);
            }
            if (fused.empty()) return;
            Range channels = panels.channels_of(own);
            for (i64 i = 0; i < pixels.count; i++)
                fused.apply_to(target, pixels.targets[i] - target + channels.begin,
                               channels.size());
        });
        return {};
    }

private:
    struct Pixels {
        const T* sources[PixelGroups::BLOCK_PIXELS];
        T* targets[PixelGroups::BLOCK_PIXELS];
        i64 count = 0;
    };

    ConvShape shape;
    bool backward, biased;
    Epilogue<T> epilogue;
    i64 depth, columns;  // one group's channels in the source and in the target
    Panels<T> panels;    // the packed weights are [panel][tap][depth][width]
    PixelGroups pixel_groups;
    std::vector<PixelBlock> blocks;
    i64 splits;  // of the panels, where there are too few blocks for the threads

    void pack(T* packed, const T* weight) const {
        const i64 taps = shape.taps(), plane = depth * panels.width;
        if (shape.has_contiguous_taps())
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

    void multiply(const PixelGroup& pixel_group, const Pixels& pixels, i64 index, const T* packed,
                  const T* bias, const Epilogue<T>& fused, const T* target) const {
        Panel panel = panels[index];
        const i64 from = panel.group * depth, to = panel.group * columns + panel.first;
        Microkernel<T> micro;
        micro.b = packed + index * shape.taps() * depth * panels.width,
        micro.b_stride = panels.width;
        micro.columns = int(panel.columns), micro.depth = pixel_group.depth;
        micro.bias = bias ? bias + to : nullptr;
        i64 spans = pixel_group.spans.size();
        i64 slices = std::max<i64>(1, std::min(spans, spans * pixel_group.depth / KC));
        for (i64 slice = 0; slice < slices; slice++) {
            Range own = partition_range(spans, slices, slice);
            micro.spans = pixel_group.spans.data() + own.begin, micro.span_count = own.size();
            micro.accumulate = slice > 0;
            const bool prefetches = slice == 0 && !fused.empty();
            i64 next = 0;
            micro.multiply_indirect(pixels.count, [&](int i) NF_LAMBDA {
                micro.a[i] = pixels.sources[next] + from;
                micro.c[i] = pixels.targets[next++] + to;
                if (prefetches) fused.prefetch(micro.c[i] - target, panel.columns);
            });
        }
    }

    // Channels do not mix, so vectors run along them. A short last step repeats its last pixel.
    void multiply_depthwise(const PixelGroup& pixel_group, const Pixels& pixels, const T* packed,
                            const T* bias) const {
        constexpr int STEP = 8;
        const Span *spans = pixel_group.spans.data(), *end = spans + pixel_group.spans.size();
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
