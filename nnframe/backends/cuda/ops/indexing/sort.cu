// A stable merge sort of each row's positions. Tiles are sorted in shared memory, and each further
// doubling of the sorted runs is a launch.
#include "common.cuh"

constexpr int TILE = 4 * THREADS;

template <class T>
NF_INLINE bool below(T a, T b) { return a < b || (b != b && a == a); }  // NaN is the largest

// Where an element goes when its run is merged: it counts what precedes it in the neighbouring one.
template <class Index, class Key>
NF_INLINE Index merged(Index place, Index run, Index length, bool descending, Key key) {
    const auto own = key(place);
    const bool second = place & run;
    const Index other_run = (place & -run) ^ run;
    Index low = other_run, high = min(other_run + run, length);
    while (low < high) {
        const Index middle = (low + high) / 2;
        const auto other = key(middle);
        const bool tie = !below(own, other) && !below(other, own);
        if (tie ? second : below(other, own) != descending) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return (place & ~run) + (low - other_run);
}

// Each row has `span` slots: a power of two if several share a tile, else a multiple of TILE.
template <class T>
NF_KERNEL sort_tiles(const T* x, int64* to, int64 rows, int64 length, int64 span,
                     int64 descending) {
    __shared__ Compute<T> keys[TILE];
    __shared__ int16 slots[2][TILE];
    const int64 first_row = blockIdx.x * int64(TILE) / span, start = blockIdx.x * int64(TILE) % span;
    const int width = min(span, int64(TILE)), filled = min(length - start, int64(width));
    const auto each_slot = [&](auto action) {
        for (int slot = threadIdx.x; slot < TILE; slot += THREADS) {
            const int place = slot & (width - 1);
            const int64 row = first_row + slot / width;
            if (row < rows && place < filled) action(slot - place, place, row * length + start);
        }
        __syncthreads();
    };
    follow();
    each_slot([&](int base, int place, int64 at) {
        keys[base + place] = widen(x[at + place]), slots[0][base + place] = place;
    });
    int side = 0;
    for (int run = 1; run < filled; run *= 2, side ^= 1) {
        each_slot([&](int base, int place, int64) {
            const int16* from = slots[side] + base;
            const auto key = [&](int j) { return keys[base + from[j]]; };
            slots[side ^ 1][base + merged(place, run, filled, descending, key)] = from[place];
        });
    }
    each_slot([&](int base, int place, int64 at) {
        to[at + place] = start + slots[side][base + place];
    });
}

template <class T>
NF_KERNEL merge_runs(const T* x, const int64* from, int64* to, int64 rows, int64 length, int64 run,
                     int64 descending) {
    follow();
    NF_EACH(i, rows * length) {
        const int64 place = i % length, row = i - place;
        const auto key = [&](int64 j) { return widen(x[row + from[row + j]]); };
        to[row + merged(place, run, length, descending, key)] = from[i];
    }
}
