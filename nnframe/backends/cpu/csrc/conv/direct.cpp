// Direct 2-D convolution and its input's gradient, as indirect GEMM over channels-last images.
//
// M is the pixels written, N their channels, and K the taps times the channels read. Each launch
// packs the weights into panels. A task takes up to BLOCK_PIXELS pixels that use the same taps
// (pixel_groups.h) and a range of panels. Narrow groups, as in a depthwise convolution, are
// vectorised along the channels read instead (geometry.h). It takes any stride, padding, dilation
// and groups, in float32 and float64.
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
          depth(shape.read(backward)), columns(shape.read(!backward)),
          panels(shape, backward, runs_channelwise<T>(shape, backward)),
          pixel_groups(shape, backward, shape.groups * depth, panels.depth,
                       panels.depth * panels.width) {
        i64 packed = panels.count * shape.taps() * panels.depth * panels.width;
        expect_cycles((shape.pixels() + 16) *
                      (packed / MULTIPLIES_PER_CYCLE<T> + panels.count * panels.width));
        add_workspace<T>(packed);
        flush_denormals = interruptible = true;

        // Each block reads all the weights, so large weights call for more images in a pass.
        i64 height = microkernel_rows<T>(std::min(columns, PANEL<T>));
        i64 image = shape.height.size * shape.width.size * shape.groups * shape.inputs;
        i64 images_per_pass = round_up(ceil_div(std::max<i64>(packed, 1 << 15), image), height);
        if (panels.channelwise) images_per_pass = ceil_div(1 << 15, image);
        blocks = pixel_groups.blocks(shape.images, images_per_pass, height);
        splits = panels.channelwise
                     ? 1
                     : ceil_div(task_count(panels.count * blocks.size()), blocks.size());
    }

    BadIndex launch(const Word* words) const override {
        const T *source = pointer<T>(*words++), *weight = pointer<T>(*words++);
        const T* bias = biased ? pointer<T>(*words++) : nullptr;
        const Epilogue<T> fused = epilogue.bound(words);
        T *target = pointer<T>(words[0]), *packed = pointer<T>(words[1]);
        pack(packed, weight);
        const i64 needed = panels.channelwise * STEP * panels.width;
        parallel_with_scratch<T>(blocks.size() * splits, needed, [&](i64 task, T* sums) {
            const PixelBlock& block = blocks[task / splits];
            Pixels pixels;
            pixel_groups.each_pixel(block, [&](i64 from, i64 to) NF_LAMBDA {
                pixels.sources[pixels.count] = source + from * shape.groups * depth;
                pixels.targets[pixels.count++] = target + to * shape.groups * columns;
            });
            Range own = partition_range(panels.count, splits, task % splits);
            for (i64 panel = own.begin; panel < own.end && !interrupted(); panel++) {
                if (panels.channelwise)
                    multiply_channelwise(pixel_groups[block], pixels, panel, packed, bias, sums);
                else multiply(pixel_groups[block], pixels, panel, packed, bias, fused, target);
            }
            if (fused.empty()) return;
            Range channels =
                splits > 1 ? panels.channels_of(own) : Range{0, shape.groups * columns};
            // Neighbours make one run, as a few channels alone would not fill a vector.
            for (i64 first = 0, last = 0; first < pixels.count; first = ++last) {
                while (last + 1 < pixels.count &&
                       pixels.targets[last + 1] == pixels.targets[last] + channels.size())
                    last++;
                fused.apply_to(target, pixels.targets[first] - target + channels.begin,
                               (last + 1 - first) * channels.size());
            }
        });
        return {};
    }

private:
    static constexpr int STEP = 8;  // pixels at a time, channelwise

    struct Pixels {
        const T* sources[PixelGroups::BLOCK_PIXELS];
        T* targets[PixelGroups::BLOCK_PIXELS];
        i64 count = 0;
    };

    ConvShape shape;
    bool backward, biased;
    Epilogue<T> epilogue;
    i64 depth, columns;  // one group's channels in the source and in the target
    Panels<T> panels;
    PixelGroups pixel_groups;
    std::vector<PixelBlock> blocks;
    i64 splits;  // of the panels, where there are too few blocks for the threads

    void pack(T* packed, const T* weight) const {
        const i64 taps = shape.taps(), plane = panels.depth * panels.width;
        if (shape.has_contiguous_taps() && !panels.channelwise)
            return parallel_ranges(panels.count * depth, [&](Range range) {
                for (i64 i = range.begin; i < range.end; i++) {
                    T* to = packed + i / depth * taps * plane + i % depth * panels.width;
                    shape.pack<T>({to, plane}, weight, panels[i / depth], i % depth, backward);
                }
            });
        parallel_ranges(panels.count * taps, [&](Range range) {
            for (i64 i = range.begin; i < range.end; i++) {
                const i64 tap = backward ? taps - 1 - i % taps : i % taps;
                if (panels.channelwise) {
                    copy<T>({packed + i * plane, depth},
                            shape.weights_across_groups(weight, i / taps, tap, backward),
                            shape.groups, depth);
                    continue;
                }
                const Panel panel = panels[i / taps];
                Matrix<const T> weights = shape.weights(weight, panel.group, tap);
                if (backward) weights = weights.transposed();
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

    void multiply_channelwise(const PixelGroup& pixel_group, const Pixels& pixels, i64 panel,
                              const T* packed, const T* bias, T* scratch) const {
        packed += panel * shape.taps() * panels.width;
        i64 first = 0;
        for (; pixels.count - first > STEP / 2; first += STEP)
            convolve_channels<STEP>(pixel_group, pixels, first, panel, packed, bias, scratch);
        for (; first < pixels.count; first += 2)
            convolve_channels<2>(pixel_group, pixels, first, panel, packed, bias, scratch);
    }

    // Convolves each channel read by itself, for COUNT pixels, of which the last may be repeated.
    // It then adds up each group's channels, unless there is just one.
    template <int COUNT>
    void convolve_channels(const PixelGroup& pixel_group, const Pixels& pixels, i64 first,
                           i64 panel, const T* packed, const T* bias, T* scratch) const {
        const bool adds_up = !shape.depthwise();
        const T *start = adds_up ? nullptr : bias, *sources[COUNT];
        T* targets[COUNT];
        for (int i = 0; i < COUNT; i++) {
            const i64 pixel = std::min(first + i, pixels.count - 1);
            sources[i] = pixels.sources[pixel];
            targets[i] = adds_up ? scratch + i * panels.width : pixels.targets[pixel];
        }
        const Span *spans = pixel_group.spans.data(), *end = spans + pixel_group.spans.size();
        each_vector<T>(panels.widest, [&](auto at) NF_LAMBDA {
            Vec<T> sums[COUNT];
            NF_UNROLL
            for (Vec<T>& sum : sums) sum = start ? at.load(start) : Vec<T>{};
            for (const Span* span = spans; span != end; span++) {
                const Vec<T> weights = at.load(packed + span->b);
                auto tap = at;
                tap.index += span->a;
                NF_UNROLL
                for (int i = 0; i < COUNT; i++) sums[i] += weights * tap.load(sources[i]);
            }
            NF_UNROLL
            for (int i = 0; i < COUNT; i++) at.store(targets[i], sums[i]);
        });
        for (i64 i = 0; adds_up && i < std::min<i64>(COUNT, pixels.count - first); i++)
            add_up(pixels.targets[first + i] + panel, targets[i], bias ? bias + panel : nullptr);
    }

    void add_up(T* to, const T* terms, const T* bias) const {
        const i64 count = depth, step = columns, end = shape.groups * columns;
        for (i64 at = 0; at < end; at += step, terms += count) {
            T sum = bias ? bias[at] : 0;
            i64 k = 0;
            if (count >= LANES<T>) {
                Vec<T> sums{};
                for (; k + LANES<T> <= count; k += LANES<T>) sums += load(terms + k);
                sum += sum_of_lanes(sums);
            }
            for (; k < count; k++) sum += terms[k];
            to[at] = sum;
        }
    }
};

Register conv("conv", make_floating<Convolution>);

}  // namespace
}  // namespace nf
