// Copies up to N regions in one launch, each with its own range of blocks. Their alignment is not
// known in advance, so the width of the accesses (16, 4 or 1 bytes) is chosen at run time.
#include "common.cuh"

template <int N>
struct Regions {
    struct {
        const uint8* source;
        uint8* target;
    } ends[N];
    struct {
        int64 end_block, bytes;
    } extents[N];
};

template <class T>
NF_INLINE void copy(const uint8* source, uint8* target, int64 bytes, int64 first, int64 threads) {
    const int64 whole = bytes / sizeof(T);
    for (int64 i = first; i < whole; i += threads) ((T*)target)[i] = ((const T*)source)[i];
    if (const int64 i = whole * sizeof(T) + first; i < bytes) target[i] = source[i];
}

template <int N>
NF_KERNEL stage(const __grid_constant__ Regions<N> regions) {
    grid_dependency_sync();
    int which = 0;
    while (blockIdx.x >= regions.extents[which].end_block) which++;
    const auto [source, target] = regions.ends[which];
    const auto [end_block, bytes] = regions.extents[which];
    const int64 first_block = which ? regions.extents[which - 1].end_block : 0;
    const int64 first = thread_index() - first_block * THREADS;
    const int64 threads = (end_block - first_block) * THREADS;
    const uint64 bits = uint64(source) | uint64(target);
    if (bits % 16 == 0) {
        copy<Pack<uint32, 4>>(source, target, bytes, first, threads);
    } else if (bits % 4 == 0) {
        copy<uint32>(source, target, bytes, first, threads);
    } else {
        copy<uint8>(source, target, bytes, first, threads);
    }
}
