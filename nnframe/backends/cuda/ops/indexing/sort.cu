// Stable sorts of dense rows, which write the first `keep` indices of each row's order.
//
// A row of up to half a block is sorted by counting ranks, and one of up to a tile by an LSD radix
// sort in shared memory. A longer one takes two launches for each digit, so that no block waits for
// another: `count_digits` makes a histogram of each chunk of tiles, and `scatter_by_digit` moves
// it.
#include "radix.cuh"

// A thread counts the keys that go before its own. A block takes as many whole rows as fit.
template <class T>
NF_KERNEL sort_by_ranks(int64* order, Rows<T> x, int64 keep, int64 rows) {
    __shared__ Key<T> keys[THREADS];
    const int length = x.length, column = threadIdx.x % length, together = THREADS / length;
    const int64 row = int64(blockIdx.x) * together + threadIdx.x / length;
    const bool is_active = threadIdx.x < together * length && row < rows;
    grid_dependency_sync();
    if (is_active) keys[threadIdx.x] = x.key(x.elements[row * length + column]);
    __syncthreads();
    if (!is_active) return;
    const Key<T> own = keys[threadIdx.x], *others = keys + (threadIdx.x - column);
    int rank = 0;
    for (int j = 0; j < length; j++) rank += j < column ? others[j] <= own : others[j] < own;
    if (rank < keep) order[row * keep + rank] = x.index(row, column);
}

// A block sorts a row, and skips the digits in which all of its keys agree.
template <class T, int ITEMS>
NF_KERNEL sort_tile(int64* order, Rows<T> x, int64 keep) {
    __shared__ Key<T> moved_keys[ITEMS * THREADS];
    __shared__ int16 moved_columns[ITEMS * THREADS];
    const int64 row = blockIdx.x;
    Key<T> keys[ITEMS], differing = 0;
    int columns[ITEMS], slots[ITEMS];
    grid_dependency_sync();
    const Key<T> first = x.key(x.elements[row * x.length]);
    const int filled = x.load(keys, row, 0);
    NF_UNROLL(i, ITEMS) {
        columns[i] = tile_slot<ITEMS>(i);
        if (columns[i] < filled) differing |= keys[i] ^ first;
    }
    differing = group_reduce(differing, THREADS, 1, [](Key<T> a, Key<T> b) { return a | b; });
    for (int shift = 0; shift < x.bits; shift += DIGIT_BITS) {
        // The vote shows ptxas that the warp stays together, or it runs out of predicates.
        if (!__any_sync(~0u, digit_of(differing, shift))) continue;
        rank_by_digit(keys, shift, slots);
        NF_UNROLL(i, ITEMS) moved_keys[slots[i]] = keys[i], moved_columns[slots[i]] = columns[i];
        __syncthreads();
        NF_UNROLL(i, ITEMS) {
            keys[i] = moved_keys[tile_slot<ITEMS>(i)];
            columns[i] = moved_columns[tile_slot<ITEMS>(i)];
        }
    }
    NF_UNROLL(i, ITEMS) {
        const int slot = tile_slot<ITEMS>(i);
        if (slot < keep) order[row * keep + slot] = x.index(row, columns[i]);
    }
}

// One digit's pass over long rows. Each block has a chunk, and FAN chunks make a section. The sums
// over sections let a block find the counts before its chunk in few reads.
template <class T>
struct Pass {
    static constexpr int FAN = 32;
    uint32* chunk_counts;    // (rows, chunks, RADIX)
    uint32* section_counts;  // (rows, sections, RADIX), which start at 0
    Rows<T> x;
    int64 shift, chunks, chunk_length;

    NF_INLINE int64 row() const { return blockIdx.x / uint32(chunks); }
    NF_INLINE int chunk() const { return blockIdx.x % uint32(chunks); }
    NF_INLINE int64 begin() const { return chunk() * chunk_length; }
    NF_INLINE int64 end() const { return min(begin() + chunk_length, x.length); }
    NF_INLINE int sections() const { return (int(chunks) + FAN - 1) / FAN; }

    // These are the counts of the digit `threadIdx.x`.
    NF_INLINE uint32& of_chunk(int i) const {
        return chunk_counts[(row() * chunks + i) * RADIX + threadIdx.x];
    }
    NF_INLINE uint32& of_section(int i) const {
        return section_counts[(row() * sections() + i) * RADIX + threadIdx.x];
    }

    // Returns the column that this chunk's first key with the digit `threadIdx.x` goes to.
    NF_INLINE uint32 destination() const {
        const int section = chunk() / FAN;
        uint32 total = 0, before = 0;
#pragma unroll 8
        for (int i = 0; i < sections(); i++) {
            total += of_section(i);
            if (i < section) before = total;
        }
#pragma unroll 8
        for (int i = section * FAN; i < chunk(); i++) before += of_chunk(i);
        return before + exclusive_sum(total);
    }
};

template <class T, int ITEMS>
NF_KERNEL count_digits(Pass<T> pass) {
    __shared__ uint32 counts[RADIX];
    counts[threadIdx.x] = 0;
    __syncthreads();
    grid_dependency_sync();
    for (int64 start = pass.begin(); start < pass.end(); start += ITEMS * THREADS) {
        Key<T> keys[ITEMS];
        pass.x.load(keys, pass.row(), start);  // the padding has the last digit, so it moves no key
        NF_UNROLL(i, ITEMS) atomicAdd(&counts[digit_of(keys[i], pass.shift)], 1u);
    }
    __syncthreads();
    pass.of_chunk(pass.chunk()) = counts[threadIdx.x];
    atomicAdd(&pass.of_section(pass.chunk() / pass.FAN), counts[threadIdx.x]);
}

// Each tile is sorted in shared memory first, so that the keys with one digit are stored together.
// The LAST pass stores no keys, and its indices are the int64 result.
template <class T, int ITEMS, bool LAST, class Index>
__global__ __launch_bounds__(THREADS, 3) void scatter_by_digit(
    Key<T>* to_keys, Index* to_indices, Pass<T> pass, int64 keep) {
    __shared__ Key<T> moved_keys[ITEMS * THREADS];
    __shared__ uint32 moved_indices[ITEMS * THREADS], offsets[RADIX];
    const int64 row = pass.row();
    grid_dependency_sync();
    uint32 destination = pass.destination();
    for (int64 start = pass.begin(); start < pass.end(); start += ITEMS * THREADS) {
        Key<T> keys[ITEMS];
        int slots[ITEMS];
        uint32 indices[ITEMS];
        const int filled = pass.x.load(keys, row, start);
        const Bucket bucket = rank_by_digit(keys, pass.shift, slots);
        offsets[threadIdx.x] = destination - bucket.start;
        destination += bucket.count;
        NF_UNROLL(i, ITEMS) moved_keys[slots[i]] = keys[i];
        pass.x.load_indices(indices, row, start, filled);
        NF_UNROLL(i, ITEMS) moved_indices[slots[i]] = indices[i];
        __syncthreads();
        NF_UNROLL(i, ITEMS) {
            const int slot = i * THREADS + threadIdx.x;
            const Key<T> key = moved_keys[slot];
            const uint32 column = offsets[digit_of(key, pass.shift)] + slot;
            const uint32 index = moved_indices[slot];
            if (slot < filled && (!LAST || column < uint32(keep))) {
                if constexpr (!LAST) (to_keys + row * keep)[column] = key;
                (to_indices + row * keep)[column] = index;
            }
        }
    }
}
