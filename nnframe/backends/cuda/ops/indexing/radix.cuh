// What the radix sort and the radix select share: keys, tiles, and the ranking of a tile by a
// digit.
//
// A key is an unsigned integer that sorts as its element does: NaN is the largest, and -0.0 equals
// 0.0. A tile is ITEMS keys for each thread of a block, in registers and warp-striped: each warp
// holds a run of 32 * ITEMS, and its lanes hold consecutive ones. Indices within a row take 32
// bits.
#pragma once

#include "block_scan.cuh"

constexpr int DIGIT_BITS = 8, RADIX = 1 << DIGIT_BITS;
static_assert(RADIX == THREADS, "each thread looks after one digit");

template <int BYTES>
struct KeyOfSize { using Type = uint32; };
template <>
struct KeyOfSize<8> { using Type = uint64; };
template <class T>
using Key = typename KeyOfSize<sizeof(T)>::Type;

// The key uses as many bits as T has. A uint32 or a uint64 is a key already.
template <class T>
NF_INLINE Key<T> key_of(T x) {
    constexpr Key<T> SIGN = Key<T>(1) << (8 * sizeof(T) - 1), ALL = SIGN | (SIGN - 1);
    if constexpr (same<Compute<T>, int64>) {
        return T(-1) < T(0) ? (Key<T>(x) ^ SIGN) & ALL : Key<T>(x);
    } else {
        constexpr int FRACTION =
            same<T, double> ? 52 : same<T, float> ? 23 : same<T, float16> ? 10 : 7;
        constexpr Key<T> INFINITE = (SIGN - 1) >> FRACTION << FRACTION;
        Key<T> bits = 0;
        memcpy(&bits, &x, sizeof x);
        const Key<T> magnitude = bits & (SIGN - 1);
        return magnitude > INFINITE ? ALL : bits & SIGN ? SIGN - magnitude : SIGN + magnitude;
    }
}

template <class K>
NF_INLINE int digit_of(K key, int shift) { return key >> shift & (RADIX - 1); }

// Returns the place in its tile of this thread's item number i.
template <int ITEMS>
NF_INLINE int tile_slot(int i) {
    return threadIdx.x / 32 * (32 * ITEMS) + threadIdx.x % 32 + 32 * i;
}

NF_INLINE uint32 lower_lanes() { return (1u << threadIdx.x % 32) - 1; }

// Dense rows of elements, or of the keys and indices that an earlier launch left.
template <class T>
struct Rows {
    const T* elements;
    const uint32* indices;  // null if they count from 0 in each row
    int64 length;
    int64 bits;        // the low bits of a key that decide its order, in whole digits
    int64 descending;  // which inverts the keys

    NF_INLINE Key<T> last_key() const { return ~Key<T>(0) >> (8 * sizeof(Key<T>) - bits); }

    NF_INLINE Key<T> key(T x) const { return key_of(x) ^ (descending ? last_key() : 0); }

    NF_INLINE uint32 index(int64 row, uint32 column) const {
        return indices ? indices[row * length + column] : column;
    }

    // Loads the tile from column `start` on, and returns how many of its slots the row fills. The
    // others get the last key, so whatever is stable leaves them at the end.
    template <int ITEMS>
    NF_INLINE int load(Key<T> (&keys)[ITEMS], int64 row, int64 start) const {
        const int filled = min(length - start, int64(ITEMS * THREADS));
        const T* own = elements + row * length + start + tile_slot<ITEMS>(0);
        const int left = filled - tile_slot<ITEMS>(0);
        T loaded[ITEMS];
        NF_UNROLL(i, ITEMS) loaded[i] = 32 * i < left ? own[32 * i] : T();
        NF_UNROLL(i, ITEMS) keys[i] = 32 * i < left ? key(loaded[i]) : last_key();
        return filled;
    }

    template <int ITEMS>
    NF_INLINE void load_indices(uint32 (&to)[ITEMS], int64 row, int64 start, int filled) const {
        const int first = tile_slot<ITEMS>(0);
        NF_UNROLL(i, ITEMS) to[i] = start + first + 32 * i;
        if (!indices) return;
        const uint32* own = indices + row * length + start + first;
        NF_UNROLL(i, ITEMS) if (32 * i < filled - first) to[i] = own[32 * i];
    }
};

// Returns the lanes of this warp that have the same digit. Ballots are faster than `match.any`.
NF_INLINE uint32 peers_of(int digit) {
    uint32 others = 0;
    NF_UNROLL(bit, DIGIT_BITS) {
        int is_set;  // in PTX, or the compiler spends a shift and a comparison on each bit
        asm("and.b32 %0, %1, %2;" : "=r"(is_set) : "r"(digit), "r"(1 << bit));
        uint32 differing = __ballot_sync(~0u, is_set);
        if (is_set) differing = ~differing;
        others |= differing;
    }
    return ~others;
}

// The slots that the keys with one digit take in a sorted tile.
struct Bucket {
    int start, count;
};

// Finds each key's slot after a stable sort of the tile by one digit, and returns the bucket of the
// digit `threadIdx.x`. Each warp counts its own keys in order, and a scan then joins the warps.
template <int ITEMS, class K>
NF_INLINE Bucket rank_by_digit(const K (&keys)[ITEMS], int shift, int (&slots)[ITEMS]) {
    __shared__ int counts[WARPS][RADIX];
    int* own = counts[threadIdx.x / 32];
    __syncwarp();
    NF_UNROLL(i, RADIX / 32) own[32 * i + threadIdx.x % 32] = 0;
    NF_UNROLL(i, ITEMS) {
        const int digit = digit_of(keys[i], shift);
        const uint32 peers = peers_of(digit);
        __syncwarp();
        slots[i] = own[digit] + __popc(peers & lower_lanes());
        __syncwarp();
        if (peers >> threadIdx.x % 32 == 1) own[digit] = slots[i] + 1;  // the last of the peers
    }
    __syncthreads();
    int before[WARPS], count = 0;
    NF_UNROLL(warp, WARPS) before[warp] = count, count += counts[warp][threadIdx.x];
    const int start = exclusive_sum(count);
    NF_UNROLL(warp, WARPS) counts[warp][threadIdx.x] = start + before[warp];
    __syncthreads();
    NF_UNROLL(i, ITEMS) slots[i] += own[digit_of(keys[i], shift)];
    return {start, count};
}
