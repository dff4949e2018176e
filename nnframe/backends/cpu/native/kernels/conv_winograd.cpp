// The three passes of a 3x3 or 5x5 convolution with unit steps, by Winograd's method. A block of
// squares is taken to the 36 points, multiplied there by the microkernel, and brought back, all
// within one thread's cache.
#include "epilogue.h"
#include "registry.h"
#include "winograd_pass.h"

namespace nf {
namespace {

using namespace winograd;

template <int KERNEL>
class Filter : public Pass {
    static constexpr int PITCH = SIDE + 1 - KERNEL;
    static constexpr i64 BLOCK = 24;  // whole tiles of any height

public:
    explicit Filter(Recipe& recipe)
        : Pass(recipe, BLOCK, BLOCK), biased(recipe.next()), epilogue(recipe),
          packed(set_aside<T>(panels.count * weights.size())) {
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
        parallel_ranges(panels.count * source.channels, [&](Range range) {
            for (i64 i = range.begin; i < range.end; i++)
                pack(filters, weight, i / source.channels, i % source.channels);
        });
        parallel(blocks * splits, [&](i64 task, int thread) {
            Range range = share(squares, blocks, task / splits, tile_rows<T>(panels.width));
            Range own = share(panels.count, splits, task % splits);
            T *inputs = scratch_of(words[1], thread), *products = inputs + spread.size();
            to_points<Spread>(inputs, spread, x, source, source.channels, range);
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
        return {};
    }

private:
    bool biased;
    Epilogue<T> epilogue;
    i64 packed, blocks, splits;

    void pack(T* filters, const T* weight, i64 index, i64 channel) const {
        Panel panel = panels[index];
        T taps[KERNEL * KERNEL][PANEL<T>];
        shape.pack<T>({taps[0], PANEL<T>}, weight, panel, channel, backward);
        T* to = filters + index * weights.size() + channel * weights.row_step;
        for (i64 j = 0; j < panel.columns; j += LANES<T>)
            transform<Evaluate<KERNEL>>(
                [&](int y, int x) NF_LAMBDA { return load(taps[y * KERNEL + x] + j); },
                [&](int y, int x, Vec<T> value) NF_LAMBDA {
                    store(weights.of(to, y * SIDE + x).data + j, value * scale(y, x));
                });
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
    explicit FilterGradient(Recipe& recipe) : Pass(recipe, BLOCK / 2, BLOCK) {
        // Large weights are shared out by panels rather than summed by each thread.
        constexpr i64 LARGE = (1 << 20) / sizeof(T);
        splits =
            std::min<i64>({panels.count, threads, ceil_div(panels.count * weights.size(), LARGE)});
        while (threads % splits) splits--;
        // Where there is work enough, several slices a thread even out the cores.
        i64 each = threads > 1 ? std::clamp<i64>(squares / (4 * BLOCK * threads), 1, 4) : 1;
        slices = std::min(threads / splits * (splits == 1 ? each : 1), squares);
        partials = set_aside<T>(slices * panels.count * weights.size());
    }

    BadIndex launch(const Word* words) const override {
        const T *g = pointer<T>(words[0]), *x = pointer<T>(words[1]);
        T* sums = pointer<T>(words[4], partials);
        parallel(slices * splits, [&](i64 task, int thread) {
            Range slice = share(squares, slices, task / splits);
            i64 blocks = ceil_div(slice.size(), block);
            for (i64 i = 0; i < blocks && !stopping(); i++) {
                Range part = share(slice.size(), blocks, i);
                add(sums + task / splits * panels.count * weights.size(), g, x,
                    {slice.begin + part.begin, slice.begin + part.end},
                    share(panels.count, splits, task % splits), i > 0,
                    scratch_of(words[4], thread));
            }
        });
        parallel_ranges(panels.count * source.channels, [&](Range range) {
            for (i64 i = range.begin; i < range.end; i++)
                finish(pointer<T>(words[3]), sums, i / source.channels, i % source.channels);
        });
        return {};
    }

private:
    i64 splits, slices, partials;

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
            transform<Collect<KERNEL>>([&](int y, int x)
                                           NF_LAMBDA { return totals[y * SIDE + x] * scale(y, x); },
                                       [&](int y, int x, Vec<T> value)
                                           NF_LAMBDA { store(taps[y * KERNEL + x] + j, value); });
        }
        shape.unpack<T>(gradient, {taps[0], PANEL<T>}, panel, channel);
    }
};

// The recipe starts with the kernel's size.
template <template <int> class K>
static Kernel* make_sized(Recipe& recipe) {
    return recipe.next() == 3 ? make<K<3>>(recipe) : make<K<5>>(recipe);
}

Register conv("winograd_conv", make_sized<Filter>);
Register conv_weight_grad("winograd_conv_weight_grad", make_sized<FilterGradient>);

}  // namespace
}  // namespace nf
