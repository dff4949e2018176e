// Random bits that read as floats of a moderate size in any precision.
#include "common.cuh"

NF_KERNEL fill_with_noise(uint32* words, int64 count) {
    grid_dependency_sync();
    NF_GRID_STRIDE(i, count) words[i] = nf::dropout_hash(i, i >> 16) & 0x81ff81ff | 0x3c003c00;
}
