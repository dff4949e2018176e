// Philox4x32-10 (Salmon et al., 2011). The key is the seed, and the counter is (block, draw).
#pragma once

#include "common.cuh"

// Returns the uniform numbers of a block of four positions.
NF_INLINE Pack<float, 4> philox(uint64 block, uint64 seed, uint64 draw) {
    Pack<uint32, 4> c = {uint32(block), uint32(block >> 32), uint32(draw), uint32(draw >> 32)};
    uint32 key0 = seed, key1 = seed >> 32;
    NF_UNROLL(round, 10) {
        const uint64 p = c[0] * 0xD2511F53ull, q = c[2] * 0xCD9E8D57ull;
        const uint32 p_high = p >> 32, q_high = q >> 32;
        c = {q_high ^ c[1] ^ key0, uint32(q), p_high ^ c[3] ^ key1, uint32(p)};
        key0 += 0x9E3779B9;
        key1 += 0xBB67AE85;
    }
    Pack<float, 4> numbers;
    NF_UNROLL(i, 4) numbers[i] = (c[i] >> 8) * 0x1p-24f;
    return numbers;
}
