// The two-launch column reduction that batch norm and group norm share. A channels-last image is a
// (rows, channels) matrix, and a thread takes V channels of some rows. The first launch stores two
// float64 partial sums for each channel and block, and the second adds them up and applies them.
//
// Small layers are bound by the latency of the L2 cache, so each thread issues several loads at
// once.
#pragma once

#include "common.cuh"

constexpr int IN_FLIGHT = 4;    // loads of one operand by one thread
constexpr int MAX_CHANNELS = 64;  // of a block

using Sums = Pack<double, 2>;

// A block covers `columns` packs of channels, a power of two, and 1 / `splits` of an image's rows.
// The second launch finds `parts` partial sums for each channel: `splits`, or 1 after `add_splits`.
struct Tiling {
    int64 images, rows, packs, columns, splits, parts;
};

// A thread's part of the work. While it reads rows it owns `pack`, and while the block combines
// sums it owns the single `channel`. Threads past the last channel repeat that one and store
// nothing.
template <int V>
struct ThreadSlice : Tiling {
    int64 pack, channel, first_row, stride;
    int image, split, block_rows, width;
    bool idle, owns_channel, is_leader;

    NF_INLINE explicit ThreadSlice(Tiling tiling) : Tiling(tiling) {
        const int bits = __ffs(columns) - 1;
        const uint32 tile = blockIdx.x / uint32(splits);
        const int64 first = int64(tile / uint32(images)) << bits;
        image = tile % uint32(images);
        split = blockIdx.x % uint32(splits), block_rows = THREADS >> bits, width = V << bits;
        first_row = split * block_rows + (threadIdx.x >> bits), stride = splits * block_rows;
        pack = first + (threadIdx.x & (columns - 1));
        channel = first * V + (threadIdx.x & (width - 1));
        idle = pack >= packs, owns_channel = threadIdx.x < width && channel < packs * V;
        is_leader = owns_channel && split == 0;
        pack = min(pack, packs - 1), channel = min(channel, packs * V - 1);
    }

    NF_INLINE int64 offset_of(int64 row) const { return (image * rows + row) * packs + pack; }

    // Returns the index of the statistic of this thread's i-th channel, if `group` channels share
    // one.
    NF_INLINE int64 statistic(int i, int64 group) const {
        const int64 own = (image * packs + pack) * V + i;
        return group == 1 ? own : own / group;
    }

    // Calls `use(offset, each source's pack)` for each row, and `prepare()` while the first loads
    // are in flight. The second launch runs BACKWARDS, as the rows that the first read last are
    // still cached.
    template <bool BACKWARDS = false, class P, int N, class Prepare, class Use>
    NF_INLINE void each_row(const P* const (&sources)[N], Prepare prepare, Use use) const {
        constexpr int DEPTH =
            N == 1 && V == 8 ? 2 * IN_FLIGHT : IN_FLIGHT;  // to keep the memory busy
        P batch[DEPTH][N];
        const auto nth = [&](int64 row) { return offset_of(BACKWARDS ? rows - 1 - row : row); };
        const auto load = [&](int64 row) {
            NF_UNROLL(i, DEPTH) NF_UNROLL(k, N)
                batch[i][k] = sources[k][nth(min(row + i * stride, rows - 1))];
        };
        load(first_row);
        prepare();
        for (int64 row = first_row; !idle; load(row)) {
            NF_UNROLL(i, DEPTH) {
                if (row < rows) use(nth(row), batch[i]);
                row += stride;
            }
            if (row >= rows) break;
        }
    }

    // Reduces the threads' sums over the block, and stores them as this split's partial sums.
    NF_INLINE void store_partial(Pack<Sums, V> own, Sums* partial) const {
        __shared__ Sums table[V][THREADS + 1];
        NF_UNROLL(i, V) table[i][threadIdx.x] = own[i];
        __syncthreads();
        const int reducers = THREADS / width, lane = threadIdx.x % V, first = threadIdx.x / V;
        Sums sums = {};
        NF_UNROLL(i, V) sums = sums + table[lane][first + i * THREADS / V];
        sums = group_sum(sums, reducers, width);
        if (owns_channel) partial[(image * splits + split) * packs * V + channel] = sums;
    }

    // Adds up the partial sums of `channel`, if there is one image.
    NF_INLINE Sums total(const Sums* partial) const {
        const int reducers = THREADS / width;
        Sums sums = {};
        for (int first = threadIdx.x / width; first < parts; first += 2 * IN_FLIGHT * reducers) {
            Sums some[2 * IN_FLIGHT];
            NF_UNROLL(i, 2 * IN_FLIGHT)
                some[i] = partial[min(first + i * reducers, int(parts) - 1) * packs * V + channel];
            NF_UNROLL(i, 2 * IN_FLIGHT) if (first + i * reducers < parts) sums = sums + some[i];
        }
        return group_sum(sums, reducers, width);
    }

    // Takes each thread's value for `channel`, and returns the V values for its `pack`.
    template <class Value>
    NF_INLINE Pack<Value, V> broadcast(Value value) const {
        __shared__ Pack<Value, V> table[MAX_CHANNELS / V];
        if (threadIdx.x < width) table[threadIdx.x / V][threadIdx.x % V] = value;
        __syncthreads();
        return table[threadIdx.x & (columns - 1)];
    }
};

// Partial sums of x and x squared, shifted by the first row so that a large mean does not cancel. A
// thread shifts by its own first element, and converts its sums to the common shift in float64.
template <class T, int V, class P = Pack<T, V>>
NF_KERNEL moments(const P* x, Sums* partial, Tiling tiling) {
    const ThreadSlice<V> slice(tiling);
    grid_dependency_sync();
    const P origin = x[slice.offset_of(0)];
    const P own = x[slice.offset_of(min(slice.first_row, slice.rows - 1))];
    Compute<T> first[V] = {}, second[V] = {};
    int64 count = 0;
    slice.each_row({x}, [] {}, [&](int64, auto& row) {
        NF_UNROLL(i, V) {
            const auto deviation = widen(row[0][i]) - widen(own[i]);
            first[i] += deviation;
            second[i] += deviation * deviation;
        }
        count++;
    });
    Pack<Sums, V> sums;
    NF_UNROLL(i, V) {
        const double shift = double(widen(own[i])) - widen(origin[i]);
        sums[i][0] = first[i] + count * shift;
        sums[i][1] = second[i] + shift * (first[i] + sums[i][0]);
    }
    slice.store_partial(sums, partial);
}

// Partial sums of g and g * (x - mean). `sources` begin with x, and `grads_of(at, row)` returns g.
template <int V, int N, class P, class W, class Grads>
NF_INLINE void partial_sums(const ThreadSlice<V>& slice, const P* const (&sources)[N],
                            const W* means, int64 group, Sums* partial, Grads grads_of) {
    W mean[V], first[V] = {}, second[V] = {};
    NF_UNROLL(i, V) mean[i] = means[slice.statistic(i, group)];
    slice.each_row(sources, [] {}, [&](int64 at, auto& row) {
        const P grads = grads_of(at, row);
        NF_UNROLL(i, V) {
            first[i] += widen(grads[i]);
            second[i] += widen(grads[i]) * (widen(row[0][i]) - mean[i]);
        }
    });
    Pack<Sums, V> sums;
    NF_UNROLL(i, V) sums[i] = {first[i], second[i]};
    slice.store_partial(sums, partial);
}

template <class T, int V, class W = Compute<T>, class P = Pack<T, V>>
NF_KERNEL gradient_sums(const P* g, const P* x, const W* means, Sums* partial, Tiling tiling,
                        int64 group) {
    const ThreadSlice<V> slice(tiling);
    grid_dependency_sync();
    partial_sums(slice, {x, g}, means, group, partial, [](int64, auto& row) { return row[1]; });
}
