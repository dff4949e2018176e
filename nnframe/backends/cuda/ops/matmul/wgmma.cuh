// Hopper's instructions for GEMMs in half precision: copies by the tensor memory accelerator (TMA),
// and products of a warpgroup (wgmma). Both work on boxes of 64 x 64 with the 128-byte swizzle.
#pragma once

#include "cluster.cuh"

constexpr int WARPGROUP = 128, BOX = 64;

struct alignas(64) TensorMap {
    uint64 opaque[16];
};

struct alignas(1024) Box {
    unsigned short elements[BOX * BOX];

    // Copies from a matrix, with zeros beyond its edges, and counts the bytes at a barrier.
    NF_INLINE void load(const TensorMap& map, int row, int column, MBarrier& barrier) {
        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     " [%0], [%1, {%2, %3}], [%4];"
                     ::"r"(shared_address(this)), "l"(&map), "r"(column), "r"(row),
                     "r"(shared_address(&barrier)) : "memory");
    }

    // Does so in both blocks of a cluster.
    NF_INLINE void multicast(const TensorMap& map, int row, int column, MBarrier& barrier) {
        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;"
                     ::"r"(shared_address(this)), "l"(&map), "r"(column), "r"(row),
                     "r"(shared_address(&barrier)), "h"(short(3)) : "memory");
    }

    // Returns wgmma's descriptor for a quarter of the depth, in this box and those after it. The
    // depth runs along the rows if K_MAJOR, and otherwise down the columns.
    template <bool K_MAJOR>
    NF_INLINE uint64 descriptor(int quarter) const {
        const uint32 start = (shared_address(this) & 0x3ffff) / 16 + quarter * (K_MAJOR ? 2 : 128);
        const uint64 leading = K_MAJOR ? 1 : sizeof(Box) / 16, eight_rows = 1024 / 16, swizzle = 1;
        return start | leading << 16 | eight_rows << 32 | swizzle << 62;
    }
};

#define NF_ACCUMULATORS \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, " \
    "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, " \
    "%36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, " \
    "%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define NF_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define NF_16(i) NF_4(i), NF_4(i + 4), NF_4(i + 8), NF_4(i + 12)
#define NF_64(i) NF_16(i), NF_16(i + 16), NF_16(i + 32), NF_16(i + 48)
#define NF_WGMMA(type)                                                                  \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %66, 0;"                               \
                 " wgmma.mma_async.sync.aligned.m64n128k16.f32." type "." type          \
                 " {" NF_ACCUMULATORS "}, %64, %65, p, 1, 1, 0, %67; }"                 \
                 : NF_64(64 * half)                                                     \
                 : "l"(a.descriptor<true>(i)), "l"(b[2 * half].descriptor<K_MAJOR>(i)), \
                   "r"(int(adds || i)), "n"(int(!K_MAJOR)))

// Multiplies one box by four, into a warpgroup's 64 x 256 sums. Of each 8 columns, a thread has
// two neighbours in its row of its warp's 16, and then those 8 rows further down.
// It takes two instructions of 128 columns, as one of 256 needs 154 registers a thread at launch.
template <class T, bool K_MAJOR>
NF_INLINE void multiply(const Box& a, const Box (&b)[4], float (&sums)[128], bool adds) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    NF_UNROLL(i, 4) NF_UNROLL(half, 2) {
        if constexpr (same<T, float16>) NF_WGMMA("f16");
        else NF_WGMMA("bf16");
    }
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
                 : NF_64(0), NF_64(64) :: "memory");
}

// Stores a warp's four matrices of 8 x 8. Each thread gives the address of one of their rows.
NF_INLINE void store_matrices(void* row, const uint32 (&pairs)[4]) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                 ::"r"(shared_address(row)), "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]),
                 "r"(pairs[3]) : "memory");
}
