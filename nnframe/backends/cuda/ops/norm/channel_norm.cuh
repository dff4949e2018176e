// What batch and group norm share. An image is a (rows, channels) matrix, and a thread takes V of
// its channels. A first launch leaves two sums for each channel and block, and a second uses them.
//
// A layer of a small model is over in a few trips to the L2 cache, so loads go out in batches.
#pragma once

#include "common.cuh"

constexpr int BATCH = 4;    // loads of one operand that a thread has in flight
constexpr int WIDEST = 64;  // channels of a block

using Sums = Pack<double, 2>;

// A block covers `columns` packs of channels, a power of two, and one in `splits` of an image's rows.
// The second launch finds `parts` sums for each channel: the splits', or their total.
struct Tiling {
    int64 images, rows, packs, columns, splits, parts;
};

// One thread's share: a pack of channels, and some of its rows. Between the two launches it
// stands for a single channel instead. Threads past the last channel repeat it, and store nothing.
template <int V>
struct Share : Tiling {
    int64 pack, channel, first_row, stride;
    int image, split, team, width;
    bool idle, speaks, leads;

    NF_INLINE explicit Share(Tiling tiling) : Tiling(tiling) {
        const int bits = __ffs(columns) - 1;
        const uint32 tile = blockIdx.x / uint32(splits);
        const int64 first = int64(tile / uint32(images)) << bits;
        image = tile % uint32(images);
        split = blockIdx.x % uint32(splits), team = THREADS >> bits, width = V << bits;
        first_row = split * team + (threadIdx.x >> bits), stride = splits * team;
        pack = first + (threadIdx.x & (columns - 1));
        channel = first * V + (threadIdx.x & (width - 1));
        idle = pack >= packs, speaks = threadIdx.x < width && channel < packs * V;
        leads = speaks && split == 0;
        pack = min(pack, packs - 1), channel = min(channel, packs * V - 1);
    }

    NF_INLINE int64 place(int64 row) const { return (image * rows + row) * packs + pack; }

    // Which statistic this thread's i-th channel has, if `group` channels share one.
    NF_INLINE int64 statistic(int i, int64 group) const {
        const int64 own = (image * packs + pack) * V + i;
        return group == 1 ? own : own / group;
    }

    // Calls `use(at, each source's pack)` for each row, and `prepare()` while the first are on their
    // way. The second launch goes BACKWARDS, as what the first read last is still in the cache.
    template <bool BACKWARDS = false, class P, int N, class Prepare, class Use>
    NF_INLINE void each_row(const P* const (&sources)[N], Prepare prepare, Use use) const {
        constexpr int DEPTH = N == 1 && V == 8 ? 2 * BATCH : BATCH;  // to keep the memory busy
        P batch[DEPTH][N];
        const auto nth = [&](int64 row) { return place(BACKWARDS ? rows - 1 - row : row); };
        const auto load = [&](int64 row) {
            NF_LANES(i, DEPTH) NF_LANES(k, N)
                batch[i][k] = sources[k][nth(min(row + i * stride, rows - 1))];
        };
        load(first_row);
        prepare();
        for (int64 row = first_row; !idle; load(row)) {
            NF_LANES(i, DEPTH) {
                if (row < rows) use(nth(row), batch[i]);
                row += stride;
            }
            if (row >= rows) break;
        }
    }

    // From each thread's sums for `pack` to the block's for `channel`.
    NF_INLINE void publish(Pack<Sums, V> own, Sums* partial) const {
        __shared__ Sums table[V][THREADS + 1];
        NF_LANES(i, V) table[i][threadIdx.x] = own[i];
        __syncthreads();
        const int members = THREADS / width, lane = threadIdx.x % V, first = threadIdx.x / V;
        Sums sums = {};
        NF_LANES(i, V) sums = sums + table[lane][first + i * THREADS / V];
        sums = sum_team(sums, members, width);
        if (speaks) partial[(image * splits + split) * packs * V + channel] = sums;
    }

    // The sums of `channel` over all blocks, if there is one image.
    NF_INLINE Sums total(const Sums* partial) const {
        const int members = THREADS / width;
        Sums sums = {};
        for (int first = threadIdx.x / width; first < parts; first += 2 * BATCH * members) {
            Sums some[2 * BATCH];
            NF_LANES(i, 2 * BATCH)
                some[i] = partial[min(first + i * members, int(parts) - 1) * packs * V + channel];
            NF_LANES(i, 2 * BATCH) if (first + i * members < parts) sums = sums + some[i];
        }
        return sum_team(sums, members, width);
    }

    // From a value for `channel` to those for `pack`.
    template <class Value>
    NF_INLINE Pack<Value, V> spread(Value value) const {
        __shared__ Pack<Value, V> table[WIDEST / V];
        if (threadIdx.x < width) table[threadIdx.x / V][threadIdx.x % V] = value;
        __syncthreads();
        return table[threadIdx.x & (columns - 1)];
    }
};

// The sums of x and its square, measured from the first row. A thread measures from its own first
// element instead, and moves its sums over in float64, so that a large mean costs no digits.
template <class T, int V, class P = Pack<T, V>>
NF_KERNEL moments(const P* x, Sums* partial, Tiling tiling) {
    const Share<V> share(tiling);
    follow();
    const P origin = x[share.place(0)];
    const P own = x[share.place(min(share.first_row, share.rows - 1))];
    Compute<T> first[V] = {}, second[V] = {};
    int64 count = 0;
    share.each_row({x}, [] {}, [&](int64, auto& row) {
        NF_LANES(i, V) {
            const auto deviation = widen(row[0][i]) - widen(own[i]);
            first[i] += deviation;
            second[i] += deviation * deviation;
        }
        count++;
    });
    Pack<Sums, V> sums;
    NF_LANES(i, V) {
        const double shift = double(widen(own[i])) - widen(origin[i]);
        sums[i][0] = first[i] + count * shift;
        sums[i][1] = second[i] + shift * (first[i] + sums[i][0]);
    }
    share.publish(sums, partial);
}

// The sums of g and of g * (x - mean). `sources` begin with x, and `grads_of(at, row)` gives g.
template <int V, int N, class P, class W, class Grads>
NF_INLINE void take_sums(const Share<V>& share, const P* const (&sources)[N], const W* means,
                         int64 group, Sums* partial, Grads grads_of) {
    W mean[V], first[V] = {}, second[V] = {};
    NF_LANES(i, V) mean[i] = means[share.statistic(i, group)];
    share.each_row(sources, [] {}, [&](int64 at, auto& row) {
        const P grads = grads_of(at, row);
        NF_LANES(i, V) {
            first[i] += widen(grads[i]);
            second[i] += widen(grads[i]) * (widen(row[0][i]) - mean[i]);
        }
    });
    Pack<Sums, V> sums;
    NF_LANES(i, V) sums[i] = {first[i], second[i]};
    share.publish(sums, partial);
}

template <class T, int V, class W = Compute<T>, class P = Pack<T, V>>
NF_KERNEL gradient_sums(const P* g, const P* x, const W* means, Sums* partial, Tiling tiling,
                        int64 group) {
    const Share<V> share(tiling);
    follow();
    take_sums(share, {x, g}, means, group, partial, [](int64, auto& row) { return row[1]; });
}
