// Deterministic prefix sums over the threads of a warp or a block.
#pragma once

#include "common.cuh"

constexpr int WARPS = THREADS / 32;

// Returns the sum over the threads before this one in its group, and leaves the group's in `total`.
// GROUP is 32 or THREADS. The whole group must call it, and a whole block passes a barrier in it.
template <int GROUP = THREADS, class T>
NF_INLINE T exclusive_sum(T value, T& total) {
    const int lane = threadIdx.x % 32;
    NF_UNROLL(level, 5) {
        const T other = __shfl_up_sync(~0u, value, 1 << level);
        if (lane >= 1 << level) value += other;
    }
    T before = __shfl_up_sync(~0u, value, 1);  // a subtraction would fail on infinities
    if (lane == 0) before = 0;
    if constexpr (GROUP == 32) {
        total = __shfl_sync(~0u, value, 31);
    } else {
        __shared__ T totals[WARPS];
        __syncthreads();
        if (lane == 31) totals[threadIdx.x / 32] = value;
        __syncthreads();
        total = 0;
        NF_UNROLL(warp, WARPS) {
            if (warp == threadIdx.x / 32) before += total;
            total += totals[warp];
        }
    }
    return before;
}

template <class T>
NF_INLINE T exclusive_sum(T value) {
    T total;
    return exclusive_sum(value, total);
}
