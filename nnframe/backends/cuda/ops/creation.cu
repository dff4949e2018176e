// Kernels that compute each element from its index alone: `arange` and uniform random numbers.
#include "philox.cuh"

NF_KERNEL iota(int64* y, int64 count) {
    grid_dependency_sync();
    NF_GRID_STRIDE(i, count) y[i] = i;
}

// With `advances`, the grid must be one block, which also counts the draw in the state.
NF_KERNEL uniform(uint64* state, float* y, int64 count, int64 advances) {
    grid_dependency_sync();
    const uint64 seed = state[0], draw = state[1];
    if (advances) {
        __syncthreads();
        if (threadIdx.x == 0) state[1] = draw + 1;
    }
    NF_GRID_STRIDE(block, (count + 3) / 4) {
        const Pack<float, 4> numbers = philox(block, seed, draw);
        NF_UNROLL(i, 4) if (4 * block + i < count) y[4 * block + i] = numbers[i];
    }
}
