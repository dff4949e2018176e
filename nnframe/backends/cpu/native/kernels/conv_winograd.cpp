// The three passes of a 3x3 or 5x5 convolution with unit steps, by Winograd's method. A block of
// squares is taken to the 36 points, multiplied there by the microkernel, and brought back, all
// within one thread's cache.
#include "registry.h"
#include "window.h"
#include "winograd.h"

namespace nf {
namespace {

using namespace winograd;
using T = float;

// A matrix for each point.
struct Planes {
    i64 row_step, step;

    Planes(i64 rows, i64 columns)
        : row_step(packed_width<T>(columns)), step(odd_lines<T>(rows * row_step)) {}
    i64 size() const { return POINTS * step; }
    Matrix<T> of(T* data, i64 point) const { return {data + point * step, row_step}; }
};

// A batch of images, covered by squares that are `pitch` apart and start in the padding.
struct Images {
    i64 height, width, channels, top = 0, left = 0;
};

// A square's pixels, of which `inside` has a bit for each that exists.
struct Square {
    i64 offset, line_step, pixel_step;
    Word inside;

    bool has(int y, int x) const { return inside >> (y * SIDE + x) & 1; }
    i64 at(int y, int x) const { return offset + y * line_step + x * pixel_step; }
};

template <int KERNEL>
class Pass : public Kernel {
protected:
    static constexpr int PITCH = SIDE + 1 - KERNEL;  // a square's outputs along an axis

    ConvShape shape;
    bool backward;
    Images source, target;
    i64 down, across, squares;
    Panels<T> panels;
    i64 block;             // squares at a time
    Planes spread, mixed;  // a block of the source, and one panel of it in the target
    Planes weights;        // one panel's
    i64 scratch;           // an offset in the workspace

    Pass(Recipe& recipe, i64 most_squares)
        : Kernel(recipe), shape(recipe), backward(recipe.next()),
          source(backward
                     ? outputs(KERNEL - 1 - shape.height.padding, KERNEL - 1 - shape.width.padding)
                     : inputs(shape.height.padding, shape.width.padding)),
          target(backward ? inputs(0, 0) : outputs(0, 0)), down(ceil_div(target.height, PITCH)),
          across(ceil_div(target.width, PITCH)), squares(shape.images * down * across),
          panels(shape, target.channels), block(most_squares), spread(block, source.channels),
          mixed(block, panels.width), weights(source.channels, panels.width) {
        expect_cycles(double(squares) * panels.count * weights.size() / MULTIPLIES_PER_CYCLE<T>);
        scratch = set_aside<T>(threads * (spread.size() + mixed.size()));
        flushes = true;
    }

    T* scratch_of(Word space, int thread) const {
        return pointer<T>(space, scratch) + thread * (spread.size() + mixed.size());
    }

    // Calls `visit(its place in the range, square)`, for squares with `side` pixels an axis.
    template <class Visit>
    NF_INLINE void each_square(const Images& images, int side, Range range,
                               const Visit& visit) const {
        i64 line = range.begin / across, column = range.begin % across;
        i64 image = line / down, row = line % down, line_step = images.width * images.channels;
        auto bits = [&](i64 first, i64 size, int step) {
            auto below = [&](i64 place) {
                return (Word(1) << step * std::clamp<i64>(place - first, 0, side)) - 1;
            };
            return below(size) & ~below(0);
        };
        for (i64 i = 0; i < range.size(); i++) {
            constexpr Word EACH_LINE = ((Word(1) << POINTS) - 1) / ((1 << SIDE) - 1);
            i64 y = row * PITCH - images.top, x = column * PITCH - images.left;
            i64 offset = (image * images.height + y) * line_step + x * images.channels;
            Word inside = bits(y, images.height, SIDE) & bits(x, images.width, 1) * EACH_LINE;
            visit(i, Square{offset, line_step, images.channels, inside});
            if (++column < across) continue;
            column = 0;
            if (++row == down) row = 0, image++;
        }
    }

    // Takes some channels of some squares to the points.
    template <class Transform>
    void to_points(T* to, Planes planes, const T* from, const Images& images, i64 channels,
                   Range range) const {
        each_square(images, Transform::IN, range, [&](i64 i, Square square) NF_LAMBDA {
            each_vector<T>(channels, [&](auto at) NF_LAMBDA {
                T* next = to + i * planes.row_step + at.index;
                transform<Transform>(
                    [&](int y, int x) NF_LAMBDA {
                        return square.has(y, x) ? at.load(from + square.at(y, x)) : Vec<T>{};
                    },
                    [&](int, int, Vec<T> value)
                        NF_LAMBDA { store(next, value), next += planes.step; });
            });
        });
    }

    // About the memory of the squares that follow these. They lie along lines of squares, so the
    // next such line is the first that is new.
    Lookahead after(const T* data, const Images& images, Range range, i64 steps) const {
        i64 each = images.height * images.width * images.channels;
        auto start = [&](i64 square) {
            return data + (square + across + across / 2) * each / (down * across);
        };
        return Lookahead(start(range.end), start(range.end + range.size()), steps);
    }

private:
    Images inputs(i64 top, i64 left) const {
        return {shape.height.size, shape.width.size, shape.inputs, top, left};
    }
    Images outputs(i64 top, i64 left) const {
        return {shape.height.out, shape.width.out, shape.outputs, top, left};
    }
};

template <int KERNEL>
class Filter : public Pass<KERNEL> {
    using Base = Pass<KERNEL>;
    using Base::shape, Base::source, Base::target, Base::panels, Base::spread, Base::mixed,
        Base::weights, Base::PITCH;

public:
    explicit Filter(Recipe& recipe)
        : Base(recipe, 24), biased(recipe.next()),
          packed(this->template set_aside<T>(panels.count * weights.size())),
          blocks(ceil_div(this->squares, this->block)),
          splits(std::min(panels.count, ceil_div(this->threads, blocks))) {}

    BadIndex launch(const Word* words) const override {
        const T *x = pointer<T>(words[0]), *bias = biased ? pointer<T>(words[2]) : nullptr;
        T *y = pointer<T>(words[2 + biased]), *filters = pointer<T>(words[3 + biased], packed);
        this->parallel_ranges(panels.count * source.channels, [&](Range range) {
            for (i64 i = range.begin; i < range.end; i++)
                pack(filters, pointer<T>(words[1]), i / source.channels, i % source.channels);
        });
        this->parallel(blocks * splits, [&](i64 task, int thread) {
            Range range = share(this->squares, blocks, task / splits, tile_rows<T>(panels.width));
            Range own = share(panels.count, splits, task % splits);
            T *inputs = this->scratch_of(words[3 + biased], thread),
              *products = inputs + spread.size();
            this->template to_points<Spread>(inputs, spread, x, source, source.channels, range);
            Lookahead reads = this->after(x, source, range, own.size() * POINTS);
            Lookahead writes = this->after(y, target, range, own.size() * POINTS);
            for (i64 i = own.begin; i < own.end; i++) {
                Tile<T> tile;
                tile.columns = int(packed_width<T>(panels[i].columns));
                tile.depth = source.channels, tile.b_step = weights.row_step;
                for (int point = 0; point < POINTS; point++) {
                    tile.b = weights.of(filters + i * weights.size(), point).data;
                    tile.multiply(mixed.of(products, point), spread.of(inputs, point),
                                  range.size());
                    reads.step(), writes.step();
                }
                from_points(y, products, bias, panels[i], range);
            }
        });
        return {};
    }

private:
    bool biased;
    i64 packed, blocks, splits;

    void pack(T* filters, const T* weight, i64 index, i64 channel) const {
        Panel panel = panels[index];
        T taps[KERNEL * KERNEL][PANEL<T>] = {};
        for (int tap = 0; tap < KERNEL * KERNEL; tap++) {
            Matrix<const T> all =
                this->backward ? shape.weights(weight, 0, KERNEL * KERNEL - 1 - tap).transposed()
                               : shape.weights(weight, 0, tap);
            for (i64 j = 0; j < panel.columns; j++)
                taps[tap][j] = *all.from(channel, panel.first + j).data;
        }
        T* to = filters + index * weights.size() + channel * weights.row_step;
        for (i64 j = 0; j < panel.columns; j += LANES<T>)
            transform<Evaluate<KERNEL>>(
                [&](int y, int x) NF_LAMBDA { return load(taps[y * KERNEL + x] + j); },
                [&](int y, int x, Vec<T> value) NF_LAMBDA {
                    store(weights.of(to, y * SIDE + x).data + j, value * scale(y, x));
                });
    }

    void from_points(T* to, const T* products, const T* bias, Panel panel, Range range) const {
        const Planes planes = mixed;
        this->each_square(target, PITCH, range, [&](i64 i, Square square) NF_LAMBDA {
            each_vector<T>(panel.columns, [&](auto at) NF_LAMBDA {
                const T* from = products + i * planes.row_step + at.index;
                Vec<T> start = bias ? at.load(bias + panel.first) : Vec<T>{};
                transform<Collect<PITCH>>(
                    [&](int y, int x)
                        NF_LAMBDA { return load(from + (y * SIDE + x) * planes.step); },
                    [&](int y, int x, Vec<T> value) NF_LAMBDA {
                        if (square.has(y, x))
                            at.store(to + panel.first + square.at(y, x), value + start);
                    });
            });
        });
    }
};

// At each point, the weights' gradient is a product summed over the squares, in slices of them.
template <int KERNEL>
class FilterGradient : public Pass<KERNEL> {
    using Base = Pass<KERNEL>;
    using Base::shape, Base::source, Base::target, Base::panels, Base::spread, Base::mixed,
        Base::weights, Base::PITCH;

public:
    explicit FilterGradient(Recipe& recipe) : Base(recipe, 96) {
        // Large weights are shared out by panels rather than summed by each thread.
        constexpr i64 LARGE = (1 << 20) / sizeof(T);
        splits = std::min<i64>(
            {panels.count, this->threads, ceil_div(panels.count * weights.size(), LARGE)});
        while (this->threads % splits) splits--;
        slices = std::min(this->threads / splits, this->squares);
        partials = this->template set_aside<T>(slices * panels.count * weights.size());
    }

    BadIndex launch(const Word* words) const override {
        const T *g = pointer<T>(words[0]), *x = pointer<T>(words[1]);
        T* sums = pointer<T>(words[4], partials);
        this->parallel(slices * splits, [&](i64 task, int thread) {
            Range slice = share(this->squares, slices, task / splits);
            i64 blocks = ceil_div(slice.size(), this->block);
            for (i64 i = 0; i < blocks; i++) {
                Range part = share(slice.size(), blocks, i);
                add(sums + task / splits * panels.count * weights.size(), g, x,
                    {slice.begin + part.begin, slice.begin + part.end},
                    share(panels.count, splits, task % splits), i > 0,
                    this->scratch_of(words[4], thread));
            }
        });
        this->parallel_ranges(panels.count * source.channels, [&](Range range) {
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
        this->template to_points<Spread>(inputs, spread, x, source, source.channels, range);
        Lookahead next_x = this->after(x, source, range, own.size() * POINTS);
        Lookahead next_g = this->after(g, target, range, own.size() * POINTS);
        for (i64 i = own.begin; i < own.end; i++) {
            Panel panel = panels[i];
            this->template to_points<Evaluate<PITCH>>(gradients, mixed, g + panel.first, target,
                                                      panel.columns, range);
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
        for (int tap = 0; tap < KERNEL * KERNEL; tap++) {
            Matrix<T> all = shape.weights(gradient, 0, tap);
            for (i64 j = 0; j < panel.columns; j++)
                *all.from(channel, panel.first + j).data = taps[tap][j];
        }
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
