// What the passes of Winograd's convolution share: covering images with squares, and taking blocks
// of those to the points.
#pragma once

#include "geometry.h"
#include "winograd_transforms.h"

namespace nf::winograd {

using T = float;

// A matrix for each point.
struct Planes {
    i64 row_step, step;

    Planes(i64 rows, i64 columns)
        : row_step(packed_width<T>(columns)), step(odd_lines<T>(rows * row_step)) {}
    i64 size() const { return POINTS * step; }
    Matrix<T> of(T* data, i64 point) const { return {data + point * step, row_step}; }
};

// A batch of images, whose squares start `top` and `left` pixels outside them.
struct Images {
    i64 height, width, channels, top = 0, left = 0;
};

inline Images target_of(const ConvShape& shape, bool backward) {
    if (backward) return {shape.height.size, shape.width.size, shape.inputs};
    return {shape.height.out, shape.width.out, shape.outputs};
}

// The input's gradient is a convolution too, with the kernel flipped and the opposite padding.
inline Images source_of(const ConvShape& shape, bool backward) {
    auto padding = [&](const Axis& axis) {
        return backward ? axis.kernel - 1 - axis.padding : axis.padding;
    };
    Images source = target_of(shape, !backward);
    source.top = padding(shape.height), source.left = padding(shape.width);
    return source;
}

// A square's pixels, of which `inside` has a bit for each that exists.
struct Square {
    i64 offset, line_step, pixel_step;
    Word inside;
    i64 row, column;  // of its first output

    bool has(int y, int x) const { return inside >> (y * SIDE + x) & 1; }
    i64 at(int y, int x) const { return offset + y * line_step + x * pixel_step; }
};

// An observer's Sums are shown a square's pixels as they are read, and it then judges the square.
struct Unobserved {
    struct Sums {
        void add(int, int, Vec<T>) {}
    };
    void judge(i64, Square, const Sums&) const {}
};

class Pass : public Kernel {
protected:
    static constexpr i64 CACHED = (700 << 10) / sizeof(T);

    ConvShape shape;
    bool backward;
    i64 pitch;  // a square's outputs along an axis
    Images source, target;
    i64 down, across, squares;
    Panels<T> panels;
    i64 block;             // squares at a time
    Planes spread, mixed;  // a block of the source, and one panel of it in the target
    Planes weights;        // one panel's
    i64 scratch;           // an offset in the workspace

    // A block has from `least` to `most` squares, by how many fit in a thread's cache.
    Pass(Descriptor& desc, i64 least, i64 most)
        : Kernel(desc), shape(desc), backward(desc.next()),
          pitch(SIDE + 1 - shape.width.kernel), source(source_of(shape, backward)),
          target(target_of(shape, backward)), down(ceil_div(target.height, pitch)),
          across(ceil_div(target.width, pitch)), squares(shape.images * down * across),
          panels(shape, target.channels),
          block(std::clamp(CACHED / (POINTS * (source.channels + panels.width)), least, most)),
          spread(block, source.channels), mixed(block, panels.width),
          weights(source.channels, panels.width) {
        expect_cycles(double(squares) * panels.count * weights.size() / MULTIPLIES_PER_CYCLE<T>);
        scratch = add_workspace<T>(threads * (spread.size() + mixed.size()));
        flush_denormals = interruptible = true;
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
            i64 y = row * pitch - images.top, x = column * pitch - images.left;
            i64 offset = (image * images.height + y) * line_step + x * images.channels;
            Word inside = bits(y, images.height, SIDE) & bits(x, images.width, 1) * EACH_LINE;
            visit(i,
                  Square{offset, line_step, images.channels, inside, row * pitch, column * pitch});
            if (++column < across) continue;
            column = 0;
            if (++row == down) row = 0, image++;
        }
    }

    // Takes some channels of some squares to the points.
    template <class Transform, class Observer = Unobserved>
    void to_points(T* to, Planes planes, const T* from, const Images& images, i64 channels,
                   Range range, const Observer& observer = {}) const {
        each_square(images, Transform::IN, range, [&](i64 i, Square square) NF_LAMBDA {
            typename Observer::Sums sums;
            each_vector<T>(channels, [&](auto at) NF_LAMBDA {
                T* next = to + i * planes.row_step + at.index;
                transform<Transform>(
                    [&](int y, int x) NF_LAMBDA {
                        const Vec<T> value =
                            square.has(y, x) ? at.load(from + square.at(y, x)) : Vec<T>{};
                        sums.add(y, x, value);
                        return value;
                    },
                    [&](int, int, Vec<T> value)
                        NF_LAMBDA { store(next, value), next += planes.step; });
            });
            observer.judge(range.begin + i, square, sums);
        });
    }

    // About the memory of the squares that follow these. They lie along lines of squares, so the
    // next such line is the first that is new.
    Lookahead after(const T* data, const Images& images, Range range, i64 steps) const {
        if (!data) return {};
        i64 each = images.height * images.width * images.channels;
        auto start = [&](i64 square) {
            return data + (square + across + across / 2) * each / (down * across);
        };
        return Lookahead(start(range.end), start(range.end + range.size()), steps);
    }
};

}  // namespace nf::winograd
