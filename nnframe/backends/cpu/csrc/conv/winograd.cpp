// Winograd convolution, F(4x4, 3x3) and F(2x2, 5x5), and both of its gradients.
//
// A task transforms a block of 6x6 tiles, runs one GEMM over the channels at each of the 36 points,
// and transforms the result back, all within its core's cache. Results that winograd_fixup.h finds
// inaccurate are recomputed directly. It takes channels-last float32 images, with no stride,
// dilation or groups; conv.py decides when it pays.
#include <atomic>
#include <memory>

#include "../common/epilogue.h"
#include "../registry.h"
#include "winograd_fixup.h"

namespace nf {
namespace {

using namespace winograd;

template <int KERNEL>
class Convolution : public Pass {
    static constexpr int OUTPUT_SIZE = TILE_SIZE + 1 - KERNEL;
    static constexpr i64 BLOCK = 24;  // a multiple of every register tile's height

public:
    explicit Convolution(Descriptor& desc)
        : Pass(desc, BLOCK, BLOCK), biased(desc.next()), epilogue(desc),
          packed(add_workspace<T>(panels.count * weights.size())),
          inaccurate_flags(add_workspace<bool>(tiles)) {
        // Idle threads get panels of their own, and then smaller blocks.
        blocks = ceil_div(tiles, block);
        splits = std::clamp<i64>(threads / blocks, 1, panels.count);
        blocks = std::min(round_up(blocks, threads / splits),
                          ceil_div(tiles, microkernel_rows<T>(panels.width)));
    }

    BadIndex launch(const Word* words) const override {
        const T *x = pointer<T>(*words++), *weight = pointer<T>(*words++);
        const T* bias = biased ? pointer<T>(*words++) : nullptr;
        const Epilogue<T> fused = epilogue.bound(words);
        T *y = pointer<T>(words[0]), *filters = pointer<T>(words[1], packed);
        bool* inaccurate = pointer<bool>(words[1], inaccurate_flags);
        std::atomic<bool> all_inaccurate{false};
        parallel_ranges(panels.count * source.channels, [&](Range range) {
            FilterCheck<KERNEL> taps;
            for (i64 i = range.begin; i < range.end; i++)
                pack(filters, weight, i / source.channels, i % source.channels, taps);
            if (!taps.is_balanced()) all_inaccurate = true;
        });
        std::fill_n(inaccurate, tiles, all_inaccurate.load());
        const TileCheck<KERNEL> tile_check{x, source, target, inaccurate};
        parallel_blocks(all_inaccurate ? 0 : blocks * splits, [&](i64 task, T* inputs) {
            Range range =
                partition_range(tiles, blocks, task / splits, microkernel_rows<T>(panels.width));
            Range own = partition_range(panels.count, splits, task % splits);
            T* products = inputs + input_planes.size();
            if (own.begin)
                transform_tiles<InputTransform>(inputs, input_planes, x, source, source.channels,
                                                range);
            else
                transform_tiles<InputTransform>(inputs, input_planes, x, source, source.channels,
                                                range, tile_check);
            i64 steps = own.size() * POINTS;
            Prefetcher next[] = {prefetch_after(x, source, range, steps),
                                 prefetch_after(y, target, range, steps),
                                 prefetch_after(fused.addend, target, range, steps),
                                 prefetch_after(fused.relu_output, target, range, steps)};
            for (i64 i = own.begin; i < own.end; i++) {
                Microkernel<T> micro;
                micro.columns = int(packed_width<T>(panels[i].columns));
                micro.depth = source.channels, micro.b_stride = weights.row_stride;
                for (int point = 0; point < POINTS; point++) {
                    micro.b = weights.of(filters + i * weights.size(), point).data;
                    micro.multiply(output_planes.of(products, point),
                                   input_planes.of(inputs, point), range.size());
                    for (Prefetcher& stream : next) stream.step();
                }
                transform_outputs(y, products, bias, fused, panels[i], range);
            }
        });
        if (std::memchr(inaccurate, true, tiles))
            recompute_directly(y, x, weight, bias, fused, words[1]);
        return {};
    }

private:
    bool biased;
    Epilogue<T> epilogue;
    i64 packed, inaccurate_flags, blocks, splits;

    void pack(T* filters, const T* weight, i64 index, i64 channel,
              FilterCheck<KERNEL>& seen) const {
        Panel panel = panels[index];
        T taps[KERNEL * KERNEL][PANEL<T>];
        shape.pack<T>({taps[0], PANEL<T>}, weight, panel, channel, backward);
        for (i64 j = 0; j < panel.columns; j += LANES<T>)
            for (int tap = 0; tap < KERNEL * KERNEL; tap++)
                seen.energies[tap] += load(taps[tap] + j) * load(taps[tap] + j);
        T* to = filters + index * weights.size() + channel * weights.row_stride;
        for (i64 j = 0; j < panel.columns; j += LANES<T>)
            transform<FilterTransform<KERNEL>>(
                [&](int y, int x) NF_LAMBDA { return load(taps[y * KERNEL + x] + j); },
                [&](int y, int x, Vec<T> value) NF_LAMBDA {
                    store(weights.of(to, y * TILE_SIZE + x).data + j, value * scale(y, x));
                });
    }

    // Recomputes the flagged tiles. It repacks the weights over the transformed filters, as
    // [panel][tap][channel].
    void recompute_directly(T* y, const T* x, const T* weight, const T* bias, Epilogue<T> fused,
                            Word space) const {
        const i64 channels = source.channels, plane = channels * panels.width;
        T* taps = pointer<T>(space, packed);
        parallel_ranges(panels.count * channels, [&](Range range) {
            for (i64 i = range.begin; i < range.end; i++) {
                T* to = taps + i / channels * shape.taps() * plane + i % channels * panels.width;
                shape.pack<T>({to, plane}, weight, panels[i / channels], i % channels, backward);
            }
        });
        parallel_blocks(ceil_div(tiles, BLOCK), [&](i64 task, T* patch) {
            for (i64 i = task * BLOCK; i < std::min(tiles, (task + 1) * BLOCK); i++) {
                if (!pointer<bool>(space, inaccurate_flags)[i]) continue;
                each_tile(source, TILE_SIZE, {i, i + 1}, [&](i64, Tile tile) {
                    for (int point = 0; point < POINTS; point++) {
                        const int down = point / TILE_SIZE, across = point % TILE_SIZE;
                        T* to = patch + point * channels;
                        if (!tile.has(down, across)) std::fill_n(to, channels, T(0));
                        else std::copy_n(x + tile.at(down, across), channels, to);
                    }
                });
                each_tile(target, OUTPUT_SIZE, {i, i + 1}, [&](i64, Tile tile) {
                    recompute_tile(y, tile, patch, taps, bias, fused);
                });
            }
        });
    }

    // `patch` holds the tile's 36 pixels of the source, with zeros for the padding.
    void recompute_tile(T* y, Tile tile, const T* patch, const T* taps, const T* bias,
                        Epilogue<T> fused) const {
        const i64 channels = source.channels, plane = channels * panels.width;
        i64 sources[OUTPUT_SIZE * OUTPUT_SIZE], targets[OUTPUT_SIZE * OUTPUT_SIZE], count = 0;
        for (int i = 0; i < OUTPUT_SIZE * OUTPUT_SIZE; i++)
            if (const int down = i / OUTPUT_SIZE, across = i % OUTPUT_SIZE;
                tile.has(down, across)) {
                sources[count] = (down * TILE_SIZE + across) * channels;
                targets[count++] = tile.at(down, across);
            }
        Span lines[KERNEL];
        for (int i = 0; i < KERNEL; i++) lines[i] = {i * TILE_SIZE * channels, i * KERNEL * plane};
        Microkernel<T> micro;
        micro.spans = lines, micro.span_count = KERNEL, micro.depth = KERNEL * channels;
        for (i64 index = 0; index < panels.count; index++) {
            const Panel panel = panels[index];
            micro.b = taps + index * shape.taps() * plane, micro.b_stride = panels.width;
            micro.columns = int(panel.columns), micro.bias = bias ? bias + panel.first : nullptr;
            i64 next = 0;
            micro.multiply_indirect(count, [&](int i) {
                micro.a[i] = patch + sources[next], micro.c[i] = y + targets[next++] + panel.first;
            });
        }
        for (i64 i = 0; i < count; i++) fused.apply_to(y, targets[i], target.channels);
    }

    void transform_outputs(T* to, const T* products, const T* bias, Epilogue<T> fused, Panel panel,
                           Range range) const {
        const Planes planes = output_planes;
        each_tile(target, OUTPUT_SIZE, range, [&](i64 i, Tile tile) NF_LAMBDA {
            each_vector<T>(panel.columns, [&](auto at) NF_LAMBDA {
                const T* from = products + i * planes.row_stride + at.index;
                Vec<T> start = bias ? at.load(bias + panel.first) : Vec<T>{};
                transform<OutputTransform<OUTPUT_SIZE>>(
                    [&](int y, int x)
                        NF_LAMBDA { return load(from + (y * TILE_SIZE + x) * planes.step); },
                    [&](int y, int x, Vec<T> value) NF_LAMBDA {
                        i64 offset = panel.first + tile.at(y, x);
                        if (tile.has(y, x))
                            at.store(to + offset, fused.apply(at, offset, value + start));
                    });
            });
        });
    }
};

// At each point, the weight's gradient is a GEMM whose K is the tiles, with split-K.
template <int KERNEL>
class WeightGradient : public Pass {
    static constexpr int OUTPUT_SIZE = TILE_SIZE + 1 - KERNEL;
    static constexpr i64 BLOCK = 96;  // tiles, which are the microkernel's K

public:
    explicit WeightGradient(Descriptor& desc) : WeightGradient(desc, desc) {}

    // The direct kernel reads a copy of the same descriptor, and shares the workspace.
    WeightGradient(Descriptor desc, const Descriptor& unread)
        : Pass(desc, BLOCK / 2, BLOCK), direct(make_direct_weight_gradient(unread)) {
        // Large weights are shared out by panels rather than summed by each thread.
        constexpr i64 LARGE = (1 << 20) / sizeof(T);
        splits =
            std::min<i64>({panels.count, threads, ceil_div(panels.count * weights.size(), LARGE)});
        while (threads % splits) splits--;
        // Where there is work enough, several slices a thread even out the cores.
        i64 each = threads > 1 ? std::clamp<i64>(tiles / (4 * BLOCK * threads), 1, 4) : 1;
        slices = std::min(threads / splits * (splits == 1 ? each : 1), tiles);
        partials = add_workspace<T>(slices * panels.count * weights.size());
        cancellations = add_workspace<Cancellation>(source.channels + target.channels);
        workspace = std::max(workspace, direct->workspace);
    }

    BadIndex launch(const Word* words) const override {
        const T *g = pointer<T>(words[0]), *x = pointer<T>(words[1]);
        T* sums = pointer<T>(words[4], partials);
        parallel_blocks(slices * splits, [&](i64 task, T* scratch) {
            Range slice = partition_range(tiles, slices, task / splits);
            i64 blocks = ceil_div(slice.size(), block);
            for (i64 i = 0; i < blocks && !interrupted(); i++) {
                Range part = partition_range(slice.size(), blocks, i);
                add(sums + task / splits * panels.count * weights.size(), g, x,
                    {slice.begin + part.begin, slice.begin + part.end},
                    partition_range(panels.count, splits, task % splits), i > 0, scratch);
            }
        });
        parallel_ranges(panels.count * source.channels, [&](Range range) {
            for (i64 i = range.begin; i < range.end; i++)
                finish(pointer<T>(words[3]), sums, i / source.channels, i % source.channels);
        });
        const bool inaccurate =
            is_inaccurate(g, x, sums, pointer<Cancellation>(words[4], cancellations));
        return inaccurate ? direct->launch(words) : BadIndex();
    }

private:
    std::unique_ptr<const Kernel> direct;
    i64 splits, slices, partials, cancellations;

    void add(T* sums, const T* g, const T* x, Range range, Range own, bool accumulate,
             T* inputs) const {
        T* gradients = inputs + input_planes.size();
        transform_tiles<InputTransform>(inputs, input_planes, x, source, source.channels, range);
        Prefetcher next_x = prefetch_after(x, source, range, own.size() * POINTS);
        Prefetcher next_g = prefetch_after(g, target, range, own.size() * POINTS);
        for (i64 i = own.begin; i < own.end; i++) {
            Panel panel = panels[i];
            transform_tiles<FilterTransform<OUTPUT_SIZE>>(gradients, output_planes, g + panel.first,
                                                          target, panel.columns, range);
            Microkernel<T> micro;
            micro.columns = int(packed_width<T>(panel.columns)), micro.accumulate = accumulate;
            micro.depth = range.size(), micro.b_stride = output_planes.row_stride;
            for (int point = 0; point < POINTS; point++) {
                micro.b = output_planes.of(gradients, point).data;
                micro.multiply(weights.of(sums + i * weights.size(), point),
                               input_planes.of(inputs, point).transposed(), source.channels);
                next_x.step(), next_g.step();
            }
        }
    }

    // It leaves the two parts of each Cancellation where the first slice's points 0 and 1 were.
    void finish(T* gradient, T* sums, i64 index, i64 channel) const {
        Panel panel = panels[index];
        T taps[KERNEL * KERNEL][PANEL<T>];
        sums += index * weights.size() + channel * weights.row_stride;
        for (i64 j = 0; j < panel.columns; j += LANES<T>) {
            Vec<T> totals[POINTS] = {};
            for (i64 slice = 0; slice < slices; slice++)
                for (int point = 0; point < POINTS; point++)
                    totals[point] += load(
                        weights.of(sums + slice * panels.count * weights.size(), point).data + j);
            Vec<T> energies[TILE_SIZE] = {}, energy{}, lost{};
            transform<OutputTransform<KERNEL>>(
                [&](int y, int x) NF_LAMBDA {
                    const Vec<T> total = totals[y * TILE_SIZE + x] * scale(y, x);
                    energies[y] += total * total;
                    return total;
                },
                [&](int y, int x, Vec<T> value)
                    NF_LAMBDA { store(taps[y * KERNEL + x] + j, value); });
            for (Vec<T> part : energies) energy += part;
            for (const T* tap : taps) lost += bits_lost(load(tap + j), energy);
            store(weights.of(sums, 0).data + j, energy);
            store(weights.of(sums, 1).data + j, energy * (lost / T(KERNEL * KERNEL)));
        }
        shape.unpack<T>(gradient, {taps[0], PANEL<T>}, panel, channel);
    }

    // A huge value in x corrupts an input channel's gradients, and one in g an output channel's.
    bool is_inaccurate(const T* g, const T* x, T* sums, Cancellation* inputs) const {
        Cancellation *outputs = inputs + source.channels, *end = outputs + target.channels;
        std::fill(inputs, end, Cancellation{});
        for (i64 index = 0; index < panels.count; index++, sums += weights.size()) {
            const Panel panel = panels[index];
            T energies[PANEL<T>] = {}, losses[PANEL<T>] = {};
            for (i64 channel = 0; channel < source.channels; channel++) {
                Vec<T> energy{}, lost{};
                for (i64 j = 0; j < panel.columns; j += LANES<T>) {
                    const Vec<T> own = load(weights.of(sums, 0).row(channel) + j);
                    const Vec<T> own_lost = load(weights.of(sums, 1).row(channel) + j);
                    energy += own, store(energies + j, load(energies + j) + own);
                    lost += own_lost, store(losses + j, load(losses + j) + own_lost);
                }
                inputs[channel].energy += sum_of_lanes(energy);
                inputs[channel].lost += sum_of_lanes(lost);
            }
            for (i64 j = 0; j < panel.columns; j++)
                outputs[panel.first + j] = {energies[j], losses[j]};
        }
        return are_inaccurate(inputs, x, source, shape.images) ||
               are_inaccurate(outputs, g, target, shape.images);
    }
};

// The descriptor starts with the filter's size.
template <template <int> class K>
static Kernel* make_sized(Descriptor& desc) {
    return desc.next() == 3 ? make<K<3>>(desc) : make<K<5>>(desc);
}

Register conv("winograd_conv", make_sized<Convolution>);
Register conv_weight_grad("winograd_conv_weight_grad", make_sized<WeightGradient>);

}  // namespace
}  // namespace nf
