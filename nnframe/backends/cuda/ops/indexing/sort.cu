// A stable merge sort that returns each dense row's indices in order. `sort_tiles` sorts TILE
// elements in shared memory, and each launch of `merge_runs` then doubles the length of the sorted
// runs.
#include "common.cuh"

constexpr int TILE = 4 * THREADS;

template <class T>
NF_INLINE bool below(T a, T b) { return a < b || (b != b && a == a); }  // NaN is the largest

// Returns an element's index after its run is merged, by a binary search in the neighbouring run.
template <class Index, class Key>
NF_INLINE Index merged(Index index, Index run, Index length, bool descending, Key key) {
    const auto own = key(index);
    const bool second = index & run;
    const Index other_run = (index & -run) ^ run;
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
    return (index & ~run) + (low - other_run);
}

// Each row has `span` slots: a power of two if several share a tile, else a multiple of TILE.
template <class T>
NF_KERNEL sort_tiles(const T* x, int64* to, int64 rows, int64 length, int64 span,
                     int64 descending) {
    __shared__ Compute<T> keys[TILE];
    __shared__ int16 slots[2][TILE];
    const int64 first_row = blockIdx.x * int64(TILE) / span,
                start = blockIdx.x * int64(TILE) % span;
    const int width = min(span, int64(TILE)), filled = min(length - start, int64(width));
    const auto each_slot = [&](auto action) {
        for (int slot = threadIdx.x; slot < TILE; slot += THREADS) {
            const int index = slot & (width - 1);
            const int64 row = first_row + slot / width;
            if (row < rows && index < filled) action(slot - index, index, row * length + start);
        }
        __syncthreads();
    };
    grid_dependency_sync();
    each_slot([&](int base, int index, int64 at) {
        keys[base + index] = widen(x[at + index]), slots[0][base + index] = index;
    });
    int side = 0;
    for (int run = 1; run < filled; run *= 2, side ^= 1) {
        each_slot([&](int base, int index, int64) {
            const int16* from = slots[side] + base;
            const auto key = [&](int j) { return keys[base + from[j]]; };
            slots[side ^ 1][base + merged(index, run, filled, descending, key)] = from[index];
        });
    }
    each_slot([&](int base, int index, int64 at) {
        to[at + index] = start + slots[side][base + index];
    });
}

template <class T>
NF_KERNEL merge_runs(const T* x, const int64* from, int64* to, int64 rows, int64 length, int64 run,
                     int64 descending) {
    grid_dependency_sync();
    NF_GRID_STRIDE(i, rows * length) {
        const int64 index = i % length, row = i - index;
        const auto key = [&](int64 j) { return widen(x[row + from[row + j]]); };
        to[row + merged(index, run, length, descending, key)] = from[i];
    }
}
