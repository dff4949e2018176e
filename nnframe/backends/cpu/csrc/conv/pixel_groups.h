// Cuts the images that a convolution writes into regions whose pixels all use the same taps.
//
// Neither the padding nor the gaps of a strided gradient are then ever stored or multiplied, and
// the forward pass and the input's gradient differ only in their regions.
#pragma once

#include "../gemm/microkernel.h"
#include "geometry.h"

namespace nf {

// Evenly spaced places along one axis of the target.
struct Run {
    struct Tap {
        i64 index, source;  // the source's place is for the run's first pixel
    };

    i64 first, count;
    std::vector<Tap> taps;
};

struct Runs {
    i64 source_size, target_size, source_step, target_step;
    std::vector<Run> all;

    // Backward, taps are numbered from the kernel's far end, so that sources rise with them too.
    Runs(const Axis& axis, bool backward)
        : source_size(backward ? axis.out : axis.size),
          target_size(backward ? axis.size : axis.out), source_step(backward ? 1 : axis.stride),
          target_step(backward ? axis.stride : 1) {
        std::vector<Run::Tap> taps;
        for (i64 phase = 0; phase < std::min(target_step, target_size); phase++)
            for (i64 place = phase; place < target_size; place += target_step) {
                taps.clear();
                for (i64 tap = 0; tap < axis.kernel; tap++) {
                    i64 source = backward ? output_of(axis, place, axis.kernel - 1 - tap)
                                          : axis.input(place, tap);
                    if (0 <= source && source < source_size) taps.push_back({tap, source});
                }
                if (place > phase && same_indices(taps, all.back().taps)) all.back().count++;
                else all.push_back({place, 1, taps});
            }
    }

private:
    // The output whose tap meets this input. Negative if there is none.
    static i64 output_of(const Axis& axis, i64 input, i64 tap) {
        i64 distance = input - axis.input(0, tap);
        return distance % axis.stride ? -1 : distance / axis.stride;
    }

    static bool same_indices(const std::vector<Run::Tap>& a, const std::vector<Run::Tap>& b) {
        auto same = [](Run::Tap x, Run::Tap y) { return x.index == y.index; };
        return std::equal(a.begin(), a.end(), b.begin(), b.end(), same);
    }
};

struct Region {
    i64 height, width;
    i64 target;  // the first pixel's number in its image
    std::vector<Span> spans;
    i64 depth;
};

// A task's share of a region, whose pixels are numbered on through the images.
struct Piece {
    i64 region;
    Range pixels;
};

class Regions {
public:
    static constexpr i64 PIECE = 192;  // pixels; whole tiles of any height

    // A source pixel has `channels` elements, of which each sum takes `depth`. `tap_step` is the
    // distance between the packed weights of two taps.
    Regions(const ConvShape& shape, bool backward, i64 channels, i64 depth, i64 tap_step)
        : rows(shape.height, backward), columns(shape.width, backward) {
        bool may_join = channels == depth && !shape.depthwise();
        for (const Run& down : rows.all)
            for (const Run& across : columns.all) {
                i64 joined = may_join && adjacent(across.taps) ? across.taps.size() : 1;
                Region region{down.count,
                              across.count,
                              down.first * columns.target_size + across.first,
                              {},
                              joined * depth};
                for (Run::Tap y : down.taps)
                    for (size_t i = 0; i < across.taps.size(); i += joined) {
                        Run::Tap x = across.taps[i];
                        region.spans.push_back(
                            {(y.source * columns.source_size + x.source) * channels,
                             (y.index * shape.width.kernel + x.index) * tap_step});
                    }
                all.push_back(std::move(region));
            }
    }

    const Region& operator[](const Piece& piece) const { return all[piece.region]; }

    // Goes through `together` images at a time: few enough to stay in the cache from region to
    // region, and enough to fill a tile with their corners.
    std::vector<Piece> pieces(i64 images, i64 together, i64 tile_height) const {
        std::vector<Piece> result;
        for (i64 first = 0; first < images; first += together)
            for (i64 i = 0; i < i64(all.size()); i++) {
                i64 area = all[i].height * all[i].width;
                i64 pixels = std::min(together, images - first) * area,
                    parts = ceil_div(pixels, PIECE);
                for (i64 part = 0; part < parts; part++) {
                    Range own = partition_range(pixels, parts, part, tile_height);
                    result.push_back({i, {first * area + own.begin, first * area + own.end}});
                }
            }
        return result;
    }

    // Calls `visit(source, target)` with each pixel's number in the two batches. The region's spans
    // count from that source.
    template <class Visit>
    void each_pixel(const Piece& piece, const Visit& visit) const {
        const Region& region = all[piece.region];
        i64 line = piece.pixels.begin / region.width, x = piece.pixels.begin % region.width;
        i64 image = line / region.height, y = line % region.height;
        for (i64 left = piece.pixels.size(); left; x = 0) {
            i64 source = (image * rows.source_size + y * rows.source_step) * columns.source_size;
            i64 target = (image * rows.target_size + y * rows.target_step) * columns.target_size;
            for (; x < region.width && left; x++, left--)
                visit(source + x * columns.source_step,
                      region.target + target + x * columns.target_step);
            if (++y == region.height) y = 0, image++;
        }
    }

private:
    Runs rows, columns;
    std::vector<Region> all;

    // Taps that follow each other in both the source and the weights make one span.
    static bool adjacent(const std::vector<Run::Tap>& taps) {
        auto apart = [](Run::Tap a, Run::Tap b) {
            return b.index != a.index + 1 || b.source != a.source + 1;
        };
        return !taps.empty() && std::adjacent_find(taps.begin(), taps.end(), apart) == taps.end();
    }
};

}  // namespace nf
