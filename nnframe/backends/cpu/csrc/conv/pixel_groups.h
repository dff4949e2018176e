// Partitions the pixels that a convolution writes (the target) into groups that use the same taps.
//
// Each group is one indirect GEMM. Neither the padding nor the zeros that a strided gradient would
// insert are stored or multiplied, and the forward pass and the input's gradient differ only in
// their groups.
#pragma once

#include "../gemm/microkernel.h"
#include "geometry.h"

namespace nf {

// Evenly spaced positions along one axis of the target, which all use the same taps.
struct Segment {
    struct Tap {
        i64 index, source;  // `source` is the position read for the segment's first pixel
    };

    i64 first, count;
    std::vector<Tap> taps;
};

struct Segments {
    i64 source_size, target_size, source_stride, target_stride;
    std::vector<Segment> all;

    // Backward, taps are numbered from the kernel's far end, so that sources rise with them too.
    Segments(const Axis& axis, bool backward)
        : source_size(backward ? axis.out : axis.size),
          target_size(backward ? axis.size : axis.out), source_stride(backward ? 1 : axis.stride),
          target_stride(backward ? axis.stride : 1) {
        std::vector<Segment::Tap> taps;
        for (i64 phase = 0; phase < std::min(target_stride, target_size); phase++)
            for (i64 place = phase; place < target_size; place += target_stride) {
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

    static bool same_indices(const std::vector<Segment::Tap>& a,
                             const std::vector<Segment::Tap>& b) {
        auto same = [](Segment::Tap x, Segment::Tap y) { return x.index == y.index; };
        return std::equal(a.begin(), a.end(), b.begin(), b.end(), same);
    }
};

struct PixelGroup {
    i64 height, width;
    i64 target;  // the first pixel's number in its image
    std::vector<Span> spans;
    i64 depth;
};

// One task's part of a group. Its pixels are numbered consecutively across the images.
struct PixelBlock {
    i64 pixel_group;
    Range pixels;
};

class PixelGroups {
public:
    static constexpr i64 BLOCK_PIXELS = 192;  // a multiple of every register tile's height

    // A source pixel has `channels` elements, of which each sum takes `depth`. `tap_stride` is the
    // distance between the packed weights of two taps.
    PixelGroups(const ConvShape& shape, bool backward, i64 channels, i64 depth, i64 tap_stride)
        : rows(shape.height, backward), columns(shape.width, backward) {
        bool may_join = channels == depth && !shape.depthwise();
        for (const Segment& down : rows.all)
            for (const Segment& across : columns.all) {
                i64 joined = may_join && adjacent(across.taps) ? across.taps.size() : 1;
                PixelGroup pixel_group{down.count,
                                       across.count,
                                       down.first * columns.target_size + across.first,
                                       {},
                                       joined * depth};
                for (Segment::Tap y : down.taps)
                    for (size_t i = 0; i < across.taps.size(); i += joined) {
                        Segment::Tap x = across.taps[i];
                        pixel_group.spans.push_back(
                            {(y.source * columns.source_size + x.source) * channels,
                             (y.index * shape.width.kernel + x.index) * tap_stride});
                    }
                all.push_back(std::move(pixel_group));
            }
    }

    const PixelGroup& operator[](const PixelBlock& block) const { return all[block.pixel_group]; }

    // Cuts the groups into blocks, `images_per_pass` images at a time: few enough to stay in the
    // cache from group to group, and enough that their corner pixels fill a register tile.
    std::vector<PixelBlock> blocks(i64 images, i64 images_per_pass, i64 tile_height) const {
        std::vector<PixelBlock> result;
        for (i64 first = 0; first < images; first += images_per_pass)
            for (i64 i = 0; i < i64(all.size()); i++) {
                i64 area = all[i].height * all[i].width;
                i64 pixels = std::min(images_per_pass, images - first) * area,
                    parts = ceil_div(pixels, BLOCK_PIXELS);
                for (i64 part = 0; part < parts; part++) {
                    Range own = partition_range(pixels, parts, part, tile_height);
                    result.push_back({i, {first * area + own.begin, first * area + own.end}});
                }
            }
        return result;
    }

    // Calls `visit(source, target)` with each pixel's number in the two batches. The group's spans
    // count from that source.
    template <class Visit>
    void each_pixel(const PixelBlock& block, const Visit& visit) const {
        const PixelGroup& pixel_group = all[block.pixel_group];
        i64 line = block.pixels.begin / pixel_group.width,
            x = block.pixels.begin % pixel_group.width;
        i64 image = line / pixel_group.height, y = line % pixel_group.height;
        for (i64 left = block.pixels.size(); left; x = 0) {
            i64 source = (image * rows.source_size + y * rows.source_stride) * columns.source_size;
            i64 target = (image * rows.target_size + y * rows.target_stride) * columns.target_size;
            for (; x < pixel_group.width && left; x++, left--)
                visit(source + x * columns.source_stride,
                      pixel_group.target + target + x * columns.target_stride);
            if (++y == pixel_group.height) y = 0, image++;
        }
    }

private:
    Segments rows, columns;
    std::vector<PixelGroup> all;

    // Taps that follow each other in both the source and the weights make one span.
    static bool adjacent(const std::vector<Segment::Tap>& taps) {
        auto apart = [](Segment::Tap a, Segment::Tap b) {
            return b.index != a.index + 1 || b.source != a.source + 1;
        };
        return !taps.empty() && std::adjacent_find(taps.begin(), taps.end(), apart) == taps.end();
    }
};

}  // namespace nf
