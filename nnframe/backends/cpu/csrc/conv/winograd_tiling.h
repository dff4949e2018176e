// What the Winograd kernels share: the tiling of the images, and the transform of blocks of tiles.
// The source is the images that a pass reads, and the target those that it writes.
#pragma once

#include "geometry.h"
#include "winograd_transforms.h"

namespace nf::winograd {

using T = float;

// The layout of transformed data: one matrix for each of the 36 points.
struct Planes {
    i64 row_stride, step;

    Planes(i64 rows, i64 columns)
        : row_stride(packed_width<T>(columns)), step(padded_stride<T>(rows * row_stride)) {}
    i64 size() const { return POINTS * step; }
    Matrix<T> of(T* data, i64 point) const { return {data + point * step, row_stride}; }
};

// A batch of images, whose tiles start `top` and `left` pixels outside them.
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

// A tile's pixels, of which `inside` has a bit for each that exists.
struct Tile {
    i64 offset, line_stride, pixel_stride;
    Word inside;
    i64 row, column;  // of its first output

    bool has(int y, int x) const { return inside >> (y * TILE_SIZE + x) & 1; }
    i64 at(int y, int x) const { return offset + y * line_stride + x * pixel_stride; }
};

// A check accumulates Sums over a tile's pixels as they are loaded. This one does nothing.
struct NoCheck {
    struct Sums {
        void add(int, int, Vec<T>) {}
    };
    void check(i64, Tile, const Sums&) const {}
};

class Pass : public Kernel {
protected:
    static constexpr i64 CACHED = (700 << 10) / sizeof(T);

    ConvShape shape;
    bool backward;
    i64 output_size;  // a tile's outputs along an axis
    Images source, target;
    i64 down, across, tiles;
    Panels<T> panels;
    i64 block;                           // tiles at a time
    Planes input_planes, output_planes;  // a transformed block, and its product with one panel
    Planes weights;                      // one panel's

    // A block has from `least` to `most` tiles, by how many fit in a thread's cache.
    Pass(Descriptor& desc, i64 least, i64 most)
        : Kernel(desc), shape(desc), backward(desc.next()),
          output_size(TILE_SIZE + 1 - shape.width.kernel), source(source_of(shape, backward)),
          target(target_of(shape, backward)), down(ceil_div(target.height, output_size)),
          across(ceil_div(target.width, output_size)), tiles(shape.images * down * across),
          panels(shape, backward),
          block(std::clamp(CACHED / (POINTS * (source.channels + panels.width)), least, most)),
          input_planes(block, source.channels), output_planes(block, panels.width),
          weights(source.channels, panels.width) {
        expect_cycles(double(tiles) * panels.count * weights.size() / MULTIPLIES_PER_CYCLE<T>);
        flush_denormals = interruptible = true;
    }

    // Calls `body(task, scratch)`, with room for a block's input planes and output planes.
    template <class Body>
    void parallel_blocks(i64 tasks, const Body& body) const {
        parallel_with_scratch<T>(tasks, input_planes.size() + output_planes.size(), body);
    }

    // Calls `visit(index in the range, tile)`, for tiles of `side` by `side` pixels.
    template <class Visit>
    NF_INLINE void each_tile(const Images& images, int side, Range range,
                             const Visit& visit) const {
        i64 line = range.begin / across, column = range.begin % across;
        i64 image = line / down, row = line % down, line_stride = images.width * images.channels;
        auto bits = [&](i64 first, i64 size, int step) {
            auto below = [&](i64 place) {
                return (Word(1) << step * std::clamp<i64>(place - first, 0, side)) - 1;
            };
            return below(size) & ~below(0);
        };
        for (i64 i = 0; i < range.size(); i++) {
            constexpr Word EACH_LINE = ((Word(1) << POINTS) - 1) / ((1 << TILE_SIZE) - 1);
            i64 y = row * output_size - images.top, x = column * output_size - images.left;
            i64 offset = (image * images.height + y) * line_stride + x * images.channels;
            Word inside = bits(y, images.height, TILE_SIZE) & bits(x, images.width, 1) * EACH_LINE;
            visit(i, Tile{offset, line_stride, images.channels, inside, row * output_size,
                          column * output_size});
            if (++column < across) continue;
            column = 0;
            if (++row == down) row = 0, image++;
        }
    }

    // Transforms some channels of a range of tiles to the Winograd domain.
    template <class Transform, class Check = NoCheck>
    void transform_tiles(T* to, Planes planes, const T* from, const Images& images, i64 channels,
                         Range range, const Check& checker = {}) const {
        each_tile(images, Transform::IN, range, [&](i64 i, Tile tile) NF_LAMBDA {
            typename Check::Sums sums;
            each_vector<T>(channels, [&](auto at) NF_LAMBDA {
                T* next = to + i * planes.row_stride + at.index;
                transform<Transform>(
                    [&](int y, int x) NF_LAMBDA {
                        const Vec<T> value =
                            tile.has(y, x) ? at.load(from + tile.at(y, x)) : Vec<T>{};
                        sums.add(y, x, value);
                        return value;
                    },
                    [&](int, int, Vec<T> value)
                        NF_LAMBDA { store(next, value), next += planes.step; });
            });
            checker.check(range.begin + i, tile, sums);
        });
    }

    // Returns a prefetcher for the next block of tiles. Its new pixels start about one row of tiles
    // further on.
    Prefetcher prefetch_after(const T* data, const Images& images, Range range, i64 steps) const {
        if (!data) return {};
        i64 each = images.height * images.width * images.channels;
        auto start = [&](i64 tile) {
            return data + (tile + across + across / 2) * each / (down * across);
        };
        return Prefetcher(start(range.end), start(range.end + range.size()), steps);
    }
};

}  // namespace nf::winograd
