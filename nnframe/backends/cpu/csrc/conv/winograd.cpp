// The three passes of a 3x3 or 5x5 convolution with unit steps, by Winograd's method. A block of
// squares is taken to the 36 points, multiplied there by the microkernel, and brought back, all
// within one thread's cache. What winograd_reach.h finds spoilt is then summed again, directly.
#include <atomic>
#include <memory>

#include "../common/epilogue.h"
#include "../registry.h"
#include "winograd_fixup.h"

namespace nf {
namespace {

using namespace winograd;

template <int KERNEL>
class Filter : public Pass {
    static constexpr int PITCH = SIDE + 1 - KERNEL;
    static constexpr i64 BLOCK = 24;  // whole tiles of any height

public:
    explicit Filter(Descriptor& desc)
        : Pass(desc, BLOCK, BLOCK), biased(desc.next()), epilogue(desc),
          packed(add_workspace<T>(panels.count * weights.size())), verdicts(add_workspace<bool>(squares)) {
        // Idle threads get panels of their own, and then smaller blocks.
        blocks = ceil_div(squares, block);
        splits = std::clamp<i64>(threads / blocks, 1, panels.count);
        blocks = std::min(round_up(blocks, threads / splits),
                          ceil_div(squares, tile_rows<T>(panels.width)));
    }

    BadIndex launch(const Word* words) const override {
        const T *x = pointer<T>(*words++), *weight = pointer<T>(*words++);
        const T* bias = biased ? pointer<T>(*words++) : nullptr;
        const Epilogue<T> tail = epilogue.bound(words);
        T *y = pointer<T>(words[0]), *filters = pointer<T>(words[1], packed);
        bool* spoilt = pointer<bool>(words[1], verdicts);
        std::atomic<bool> all_spoilt{false};
        parallel_ranges(panels.count * source.channels, [&](Range range) {
            Taps<KERNEL> taps;
            for (i64 i = range.begin; i < range.end; i++)
                pack(filters, weight, i / source.channels, i % source.channels, taps);
            if (!taps.are_even()) all_spoilt = true;
        });
        std::fill_n(spoilt, squares, all_spoilt.load());
        const Windows<KERNEL> windows{x, source, target, spoilt};
        parallel(all_spoilt ? 0 : blocks * splits, [&](i64 task, int thread) {
            Range range = partition_range(squares, blocks, task / splits, tile_rows<T>(panels.width));
            Range own = partition_range(panels.count, splits, task % splits);
            T *inputs = scratch_of(words[1], thread), *products = inputs + spread.size();
            if (own.begin) to_points<Spread>(inputs, spread, x, source, source.channels, range);
            else to_points<Spread>(inputs, spread, x, source, source.channels, range, windows);
            i64 steps = own.size() * POINTS;
            Lookahead next[] = {after(x, source, range, steps), after(y, target, range, steps),
                                after(tail.addend, target, range, steps),
                                after(tail.keeper, target, range, steps)};
            for (i64 i = own.begin; i < own.end; i++) {
                Tile<T> tile;
                tile.columns = int(packed_width<T>(panels[i].columns));
                tile.depth = source.channels, tile.b_step = weights.row_step;
                for (int point = 0; point < POINTS; point++) {
                    tile.b = weights.of(filters + i * weights.size(), point).data;
                    tile.multiply(mixed.of(products, point), spread.of(inputs, point),
                                  range.size());
                    for (Lookahead& stream : next) stream.step();
                }
                from_points(y, products, bias, tail, panels[i], range);
            }
        });
        if (std::memchr(spoilt, true, squares)) sum_directly(y, x, weight, bias, tail, words[1]);
        return {};
    }

private:
    bool biased;
    Epilogue<T> epilogue;
    i64 packed, verdicts, blocks, splits;

    void pack(T* filters, const T* weight, i64 index, i64 channel, Taps<KERNEL>& seen) const {
        Panel panel = panels[index];
        T taps[KERNEL * KERNEL][PANEL<T>];
        shape.pack<T>({taps[0], PANEL<T>}, weight, panel, channel, backward);
        for (i64 j = 0; j < panel.columns; j += LANES<T>)
            for (int tap = 0; tap < KERNEL * KERNEL; tap++)
                seen.energies[tap] += load(taps[tap] + j) * load(taps[tap] + j);
        T* to = filters + index * weights.size() + channel * weights.row_step;
        for (i64 j = 0; j < panel.columns; j += LANES<T>)
            transform<Evaluate<KERNEL>>(
                [&](int y, int x) NF_LAMBDA { return load(taps[y * KERNEL + x] + j); },
                [&](int y, int x, Vec<T> value) NF_LAMBDA {
                    store(weights.of(to, y * SIDE + x).data + j, value * scale(y, x));
                });
    }

    // Overwrites the spoilt squares. The weights take the filters' place, as [panel][tap][channel].
    void sum_directly(T* y, const T* x, const T* weight, const T* bias, Epilogue<T> tail,
                      Word space) const {
        const i64 channels = source.channels, plane = channels * panels.width;
        T* taps = pointer<T>(space, packed);
        parallel_ranges(panels.count * channels, [&](Range range) {
            for (i64 i = range.begin; i < range.end; i++) {
                T* to = taps + i / channels * shape.taps() * plane + i % channels * panels.width;
                shape.pack<T>({to, plane}, weight, panels[i / channels], i % channels, backward);
            }
        });
        parallel(ceil_div(squares, BLOCK), [&](i64 task, int thread) {
            T* patch = scratch_of(space, thread);
            for (i64 i = task * BLOCK; i < std::min(squares, (task + 1) * BLOCK); i++) {
                if (!pointer<bool>(space, verdicts)[i]) continue;
                each_square(source, SIDE, {i, i + 1}, [&](i64, Square square) {
                    for (int point = 0; point < POINTS; point++) {
                        const int down = point / SIDE, across = point % SIDE;
                        T* to = patch + point * channels;
                        if (!square.has(down, across)) std::fill_n(to, channels, T(0));
                        else std::copy_n(x + square.at(down, across), channels, to);
                    }
                });
                each_square(target, PITCH, {i, i + 1}, [&](i64, Square square) {
                    sum_square(y, square, patch, taps, bias, tail);
                });
            }
        });
    }

    // `patch` holds the square's 36 pixels of the source, with zeros for the padding.
    void sum_square(T* y, Square square, const T* patch, const T* taps, const T* bias,
                    Epilogue<T> tail) const {
        const i64 channels = source.channels, plane = channels * panels.width;
        i64 sources[PITCH * PITCH], targets[PITCH * PITCH], count = 0;
        for (int i = 0; i < PITCH * PITCH; i++)
            if (const int down = i / PITCH, across = i % PITCH; square.has(down, across)) {
                sources[count] = (down * SIDE + across) * channels;
                targets[count++] = square.at(down, across);
            }
        Span lines[KERNEL];
        for (int i = 0; i < KERNEL; i++) lines[i] = {i * SIDE * channels, i * KERNEL * plane};
        Tile<T> tile;
        tile.spans = lines, tile.span_count = KERNEL, tile.depth = KERNEL * channels;
        for (i64 index = 0; index < panels.count; index++) {
            const Panel panel = panels[index];
            tile.b = taps + index * shape.taps() * plane, tile.b_step = panels.width;
            tile.columns = int(panel.columns), tile.bias = bias ? bias + panel.first : nullptr;
            i64 next = 0;
            tile.each_height(count, [&](int i) {
                tile.a[i] = patch + sources[next], tile.c[i] = y + targets[next++] + panel.first;
            });
        }
        for (i64 i = 0; i < count; i++) tail.apply_to(y, targets[i], target.channels);
    }

    void from_points(T* to, const T* products, const T* bias, Epilogue<T> tail, Panel panel,
                     Range range) const {
        const Planes planes = mixed;
        each_square(target, PITCH, range, [&](i64 i, Square square) NF_LAMBDA {
            each_vector<T>(panel.columns, [&](auto at) NF_LAMBDA {
                const T* from = products + i * planes.row_step + at.index;
                Vec<T> start = bias ? at.load(bias + panel.first) : Vec<T>{};
                transform<Collect<PITCH>>(
                    [&](int y, int x)
                        NF_LAMBDA { return load(from + (y * SIDE + x) * planes.step); },
                    [&](int y, int x, Vec<T> value) NF_LAMBDA {
                        i64 offset = panel.first + square.at(y, x);
                        if (square.has(y, x))
                            at.store(to + offset, tail.apply(at, offset, value + start));
                    });
            });
        });
    }
};

// At each point, the weights' gradient is a product summed over the squares, in slices of them.
template <int KERNEL>
class FilterGradient : public Pass {
    static constexpr int PITCH = SIDE + 1 - KERNEL;
    static constexpr i64 BLOCK = 96;  // the depth of a tile's sum

public:
    explicit FilterGradient(Descriptor& desc) : FilterGradient(desc, desc) {}

    // The direct kernel reads a copy of the same recipe, and shares the workspace.
    FilterGradient(Descriptor desc, const Descriptor& unread)
        : Pass(desc, BLOCK / 2, BLOCK), direct(make_direct_weight_gradient(unread)) {
        // Large weights are shared out by panels rather than summed by each thread.
        constexpr i64 LARGE = (1 << 20) / sizeof(T);
        splits =
            std::min<i64>({panels.count, threads, ceil_div(panels.count * weights.size(), LARGE)});
        while (threads % splits) splits--;
        // Where there is work enough, several slices a thread even out the cores.
        i64 each = threads > 1 ? std::clamp<i64>(squares / (4 * BLOCK * threads), 1, 4) : 1;
        slices = std::min(threads / splits * (splits == 1 ? each : 1), squares);
        partials = add_workspace<T>(slices * panels.count * weights.size());
        cancellations = add_workspace<Cancellation>(source.channels + target.channels);
        workspace = std::max(workspace, direct->workspace);
    }

    BadIndex launch(const Word* words) const override {
        const T *g = pointer<T>(words[0]), *x = pointer<T>(words[1]);
        T* sums = pointer<T>(words[4], partials);
        parallel(slices * splits, [&](i64 task, int thread) {
            Range slice = partition_range(squares, slices, task / splits);
            i64 blocks = ceil_div(slice.size(), block);
            for (i64 i = 0; i < blocks && !interrupted(); i++) {
                Range part = partition_range(slice.size(), blocks, i);
                add(sums + task / splits * panels.count * weights.size(), g, x,
                    {slice.begin + part.begin, slice.begin + part.end},
                    partition_range(panels.count, splits, task % splits), i > 0,
                    scratch_of(words[4], thread));
            }
        });
        parallel_ranges(panels.count * source.channels, [&](Range range) {
            for (i64 i = range.begin; i < range.end; i++)
                finish(pointer<T>(words[3]), sums, i / source.channels, i % source.channels);
        });
        const bool spoilt = is_spoilt(g, x, sums, pointer<Cancellation>(words[4], cancellations));
        return spoilt ? direct->launch(words) : BadIndex();
    }

private:
    std::unique_ptr<const Kernel> direct;
    i64 splits, slices, partials, cancellations;

    void add(T* sums, const T* g, const T* x, Range range, Range own, bool accumulate,
             T* inputs) const {
        T* gradients = inputs + spread.size();
        to_points<Spread>(inputs, spread, x, source, source.channels, range);
        Lookahead next_x = after(x, source, range, own.size() * POINTS);
        Lookahead next_g = after(g, target, range, own.size() * POINTS);
        for (i64 i = own.begin; i < own.end; i++) {
            Panel panel = panels[i];
            to_points<Evaluate<PITCH>>(gradients, mixed, g + panel.first, target, panel.columns,
                                       range);
            Tile<T> tile;
            tile.columns = int(packed_width<T>(panel.columns)), tile.accumulate = accumulate;
            tile.depth = range.size(), tile.b_step = mixed.row_step;
            for (int point = 0; point < POINTS; point++) {
                tile.b = mixed.of(gradients, point).data;
                tile.multiply(weights.of(sums + i * weights.size(), point),
                              spread.of(inputs, point).transposed(), source.channels);
                next_x.step(), next_g.step();
            }
        }
    }

    // It leaves the two parts of each Cancellation where the first slice's points 0 and 1 were.
    void finish(T* gradient, T* sums, i64 index, i64 channel) const {
        Panel panel = panels[index];
        T taps[KERNEL * KERNEL][PANEL<T>];
        sums += index * weights.size() + channel * weights.row_step;
        for (i64 j = 0; j < panel.columns; j += LANES<T>) {
            Vec<T> totals[POINTS] = {};
            for (i64 slice = 0; slice < slices; slice++)
                for (int point = 0; point < POINTS; point++)
                    totals[point] += load(
                        weights.of(sums + slice * panels.count * weights.size(), point).data + j);
            Vec<T> energies[SIDE] = {}, energy{}, lost{};
            transform<Collect<KERNEL>>(
                [&](int y, int x) NF_LAMBDA {
                    const Vec<T> total = totals[y * SIDE + x] * scale(y, x);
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

    // A huge value in x spoils an input channel's gradients, and one in g an output channel's.
    bool is_spoilt(const T* g, const T* x, T* sums, Cancellation* inputs) const {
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
        return are_spoilt(inputs, x, source, shape.images) ||
               are_spoilt(outputs, g, target, shape.images);
    }
};

// The recipe starts with the kernel's size.
template <template <int> class K>
static Kernel* make_sized(Descriptor& desc) {
    return desc.next() == 3 ? make<K<3>>(desc) : make<K<5>>(desc);
}

Register conv("winograd_conv", make_sized<Filter>);
Register conv_weight_grad("winograd_conv_weight_grad", make_sized<FilterGradient>);

}  // namespace
}  // namespace nf
