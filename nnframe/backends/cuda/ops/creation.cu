// Kernels that compute each element from its index alone: `arange` and uniform random numbers.
#include "common.cuh"

NF_KERNEL iota(int64* y, int64 count) {
    grid_dependency_sync();
    NF_GRID_STRIDE(i, count) y[i] = i;
}

// Philox4x32-10 (Salmon et al., 2011). The key is the seed, and the counter is (block, draw).
// With `advances`, the grid must be one block, which also counts the draw in the state.
NF_KERNEL uniform(uint64* state, float* y, int64 count, int64 advances) {
    grid_dependency_sync();
    const uint64 seed = state[0], draw = state[1];
    if (advances) {
        __syncthreads();
        if (threadIdx.x == 0) state[1] = draw + 1;
    }
    NF_GRID_STRIDE(block, (count + 3) / 4) {
        Pack<uint32, 4> c = {uint32(block), uint32(block >> 32), uint32(draw), uint32(draw >> 32)};
        uint32 key0 = seed, key1 = seed >> 32;
        NF_UNROLL(round, 10) {
            const uint64 p = c[0] * 0xD2511F53ull, q = c[2] * 0xCD9E8D57ull;
            const uint32 p_high = p >> 32, q_high = q >> 32;
            c = {q_high ^ c[1] ^ key0, uint32(q), p_high ^ c[3] ^ key1, uint32(p)};
            key0 += 0x9E3779B9;
            key1 += 0xBB67AE85;
        }
        NF_UNROLL(i, 4) if (4 * block + i < count) y[4 * block + i] = (c[i] >> 8) * 0x1p-24f;
    }
}
