// Detects where Winograd convolution loses accuracy, so that those results are computed directly.
//
// The transforms mix all of a tile's values and cancel them again, so each result carries the
// rounding error of the largest, even if its own window does not contain that one. Magnitudes are
// compared as energies, which are sums of squares. An energy is not finite for a NaN, an infinity,
// or a value that could overflow a transform. Otherwise the checks are invariant to scaling.
#pragma once

#include <limits>

#include "winograd_tiling.h"

namespace nf::winograd {

inline bool is_finite(T energy) { return energy <= std::numeric_limits<T>::max(); }

// Flags the source tiles in which some output's window is tiny compared with the whole tile.
template <int KERNEL>
struct TileCheck {
    // A tile usually has 4 times a window's energy. This allows 128 times that, which is about 11
    // times the usual rounding error.
    static constexpr T RATIO = 1 << 9;

    // Energies: of rows 1 and 2 and of rows 3 and 4 in each column, and of the outer rows.
    struct Sums {
        Vec<T> upper[TILE_SIZE], lower[TILE_SIZE], top{}, bottom{};

        NF_INLINE Sums() {
            NF_UNROLL
            for (int x = 0; x < TILE_SIZE; x++) upper[x] = lower[x] = Vec<T>{};
        }

        NF_INLINE void add(int y, int x, Vec<T> value) {
            if (y == 0) top += value * value;
            else if (y < 3) upper[x] += value * value;
            else if (y < 5) lower[x] += value * value;
            else bottom += value * value;
        }
    };

    const T* pixels;
    Images source, target;
    bool* inaccurate;

    NF_INLINE void check(i64 index, Tile tile, const Sums& sums) const {
        if (!is_balanced(tile, sums)) inaccurate[index] = true;
    }

private:
    bool has_output(Tile tile, int y, int x) const {
        return tile.row + y < target.height && tile.column + x < target.width;
    }

    NF_INLINE bool is_balanced(Tile tile, const Sums& sums) const {
        const auto &upper = sums.upper, &lower = sums.lower;
        const Vec<T> blocks[] = {upper[1] + upper[2], upper[3] + upper[4], lower[1] + lower[2],
                                 lower[3] + lower[4]};
        const Vec<T> border =
            sums.top + sums.bottom + (upper[0] + upper[5] + (lower[0] + lower[5]));
        const Vec<T> whole = border + (blocks[0] + blocks[1] + (blocks[2] + blocks[3]));
        // With 5x5 taps, pixels mix only into the outputs that they reach.
        if (KERNEL == 5) return is_finite(sum_of_lanes(whole));

        // Each window contains one of the four 2x2 blocks around the centre. Most tiles pass a
        // quick test of the smallest block in each lane, and sparse ones a test of each block.
        auto smaller = [](Vec<T> a, Vec<T> b) NF_LAMBDA { return a < b ? a : b; };
        const Vec<T> smallest =
            smaller(smaller(blocks[0], blocks[1]), smaller(blocks[2], blocks[3]));
        if (sum_of_lanes(smallest - whole * (1 / RATIO)) >= 0) return true;
        const T least = sum_of_lanes(whole) / RATIO;
        if (!is_finite(least)) return false;
        NF_UNROLL
        for (int i = 0; i < 4; i++)
            if (sum_of_lanes(blocks[i]) < least && has_output(tile, i / 2 * 2, i % 2 * 2))
                return all_windows_reach(tile, least);
        return true;
    }

    __attribute__((noinline)) bool all_windows_reach(Tile tile, T least) const {
        T energies[TILE_SIZE][TILE_SIZE] = {};
        for (int y = 0; y < TILE_SIZE; y++)
            for (int x = 0; x < TILE_SIZE; x++) {
                if (!tile.has(y, x)) continue;
                const T* pixel = pixels + tile.at(y, x);
                Vec<T> sum{};
                each_vector<T>(source.channels,
                               [&](auto at) { sum += at.load(pixel) * at.load(pixel); });
                energies[y][x] = sum_of_lanes(sum);
            }
        for (int y = 0; y + KERNEL <= TILE_SIZE; y++)
            for (int x = 0; x + KERNEL <= TILE_SIZE; x++) {
                T window = 0;
                for (int i = 0; i < KERNEL * KERNEL; i++)
                    window += energies[y + i / KERNEL][x + i % KERNEL];
                if (window < least && has_output(tile, y, x)) return false;
            }
        return true;
    }
};

// Checks the energies of a filter's taps. A tap of zeros, as in a masked convolution, narrows the
// window, and a huge tap must not disturb the outputs for which it lies in the padding.
template <int KERNEL>
struct FilterCheck {
    static constexpr T RATIO = 1 << 16;

    Vec<T> energies[KERNEL * KERNEL] = {};

    bool is_balanced() const {
        T whole = 0, least = std::numeric_limits<T>::max();
        for (Vec<T> lanes : energies) {
            const T energy = sum_of_lanes(lanes);
            whole += energy, least = std::min(least, energy);
        }
        return is_finite(whole) && least >= whole / RATIO;
    }
};

// The weights' gradient sums over all tiles, so it is checked afterwards, by how much cancelled
// between the points and the taps. This gives the bits that a tap has lost beyond the first 8.
NF_INLINE Vec<T> bits_lost(Vec<T> tap, Vec<T> energy) {
    using Bits = Vec<std::int32_t>;  // those of a float are about 2^23 times its logarithm
    const Vec<T> bits = __builtin_convertvector(Bits(energy) - Bits(tap * tap), Vec<T>) / (1 << 24);
    return bits < 8 ? Vec<T>{} : bits > 24 ? splat<T>(16) : bits - 8;
}

// Whether a channel's largest value is over 2^10 times the geometric mean of its image's nonzeros.
inline bool has_outlier(const T* channel, const Images& images, i64 count) {
    const i64 area = images.height * images.width;
    auto size = [&](i64 pixel) {  // about 2^23 times the logarithm
        return bit_cast<std::int32_t>(channel[pixel * images.channels]) & 0x7fffffff;
    };
    i64 peak = 0, image = 0, sum = 0, nonzeros = 0;
    for (i64 i = 0; i < count; i++) {
        std::int32_t own = 0;
        for (i64 pixel = i * area; pixel < (i + 1) * area; pixel++)
            own = std::max(own, size(pixel));
        if (own > peak) peak = own, image = i;
    }
    for (i64 pixel = image * area; pixel < (image + 1) * area; pixel++)
        sum += size(pixel), nonzeros += size(pixel) != 0;
    return nonzeros && peak - sum / nonzeros > 10 << 23;
}

// The energy of some gradients' points, and their taps' mean `bits_lost` weighted by that energy.
struct Cancellation {
    // Over a whole weight, chance and the sparse gradients of real training stay under 0.2 bits.
    static constexpr T TOLERATED = 0.4f;

    T energy, lost;

    bool is_severe() const { return !is_finite(energy) || lost > TOLERATED * energy; }
};

// Returns whether the weight's gradient is inaccurate, from its Cancellation for each channel of
// `data`, which is x or g. Sparsity alone can make one channel's severe, so that counts only with
// evidence of a huge fill value: the channel dwarfs most others, or it is not negligible and its
// data has an outlier.
inline bool are_inaccurate(const Cancellation* begin, const T* data, const Images& images,
                           i64 count) {
    constexpr T FAR = 1 << 8;
    const Cancellation* end = begin + images.channels;
    Cancellation all{};
    for (const Cancellation* own = begin; own != end; own++)
        all.energy += own->energy, all.lost += own->lost;
    if (all.is_severe()) return true;
    for (const Cancellation* own = begin; own != end; own++) {
        if (!own->is_severe()) continue;
        auto dwarfed = [&](Cancellation other) {
            return other.energy > 0 && other.energy < own->energy / FAR;
        };
        if (2 * std::count_if(begin, end, dwarfed) > images.channels) return true;
        const bool negligible = own->energy < all.energy / images.channels / FAR;
        if (!negligible && has_outlier(data + (own - begin), images, count)) return true;
    }
    return false;
}

}  // namespace nf::winograd
