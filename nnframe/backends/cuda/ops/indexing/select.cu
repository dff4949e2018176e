// A radix select, which keeps the first `keep` keys of the order of each tile of dense rows.
//
// A block reads its tile once. It narrows down the last key to keep, a digit at a time from the
// top, by histograms in shared memory. Then it stores the keys below that one and the first of its
// equals, in their order in the row, with their indices. These make shorter rows for a further
// launch.
#include "radix.cuh"

// The keys whose bits from `shift` up are below `prefix` are kept, and `ties` of those that equal
// it.
template <class K>
struct Threshold {
    K prefix;
    int shift, ties;
};

template <int ITEMS, class K>
NF_INLINE Threshold<K> find_threshold(const K (&keys)[ITEMS], int bits, int wanted) {
    __shared__ int counts[RADIX], chosen_digit, chosen_start, chosen_count;
    K prefix = 0;
    counts[threadIdx.x] = 0;
    __syncthreads();
    for (int shift = bits - DIGIT_BITS;; shift -= DIGIT_BITS) {
        prefix <<= DIGIT_BITS;
        NF_UNROLL(i, ITEMS) {
            const K digit = keys[i] >> shift ^ prefix;
            if (digit < RADIX) atomicAdd(&counts[digit], 1);
        }
        __syncthreads();
        const int count = counts[threadIdx.x], start = exclusive_sum(count);
        counts[threadIdx.x] = 0;
        if (start < wanted && wanted <= start + count)
            chosen_digit = threadIdx.x, chosen_start = start, chosen_count = count;
        __syncthreads();
        prefix |= chosen_digit, wanted -= chosen_start;
        if (shift == 0 || wanted == chosen_count) return {prefix, shift, wanted};
    }
}

// The results' rows are `kept` long: `keep` for each tile, or all of a last one that has fewer.
template <class T, int ITEMS>
NF_KERNEL select_in_tiles(Key<T>* to_keys, uint32* to_indices, Rows<T> x, int64 keep, int64 tiles,
                          int64 kept) {
    const int64 row = blockIdx.x / uint32(tiles), tile = blockIdx.x % uint32(tiles);
    const int64 start = tile * (ITEMS * THREADS), target = row * kept + tile * keep;
    Key<T> keys[ITEMS];
    grid_dependency_sync();
    const int filled = x.load(keys, row, start);
    const auto [prefix, shift, ties] = find_threshold(keys, x.bits, min(int(keep), filled));

    constexpr int TIE = 1 << 16;  // so that one scan counts both kinds
    int own = 0;
    NF_UNROLL(i, ITEMS) own += keys[i] >> shift < prefix ? 1 : keys[i] >> shift == prefix ? TIE : 0;
    const int before_warp = __shfl_sync(~0u, exclusive_sum(own), 0);
    int lower_seen = before_warp % TIE, ties_seen = before_warp / TIE;
    NF_UNROLL(i, ITEMS) {
        const Key<T> top = keys[i] >> shift;
        const uint32 either = __ballot_sync(~0u, top <= prefix);
        if (!either) continue;
        const uint32 tied = __ballot_sync(~0u, top == prefix), lower = either ^ tied;
        const int tie_rank = ties_seen + __popc(tied & lower_lanes());
        if (top < prefix || (top == prefix && tie_rank < ties)) {
            const int slot = lower_seen + __popc(lower & lower_lanes()) + min(tie_rank, ties);
            to_keys[target + slot] = keys[i];
            to_indices[target + slot] = x.index(row, start + tile_slot<ITEMS>(i));
        }
        lower_seen += __popc(lower), ties_seen += __popc(tied);
    }
}
