// Thread block clusters, and barriers in their shared memory. They need compute capability 9.0.
#pragma once

#include "common.cuh"

NF_INLINE uint32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Returns the same place in another block of this cluster.
NF_INLINE uint32 shared_address(int block, const void* pointer) {
    uint32 address;
    asm("mapa.shared::cluster.u32 %0, %1, %2;"
        : "=r"(address)
        : "r"(shared_address(pointer)), "r"(block));
    return address;
}

NF_INLINE void cluster_sync() {
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// A phase ends when its arrivals have come, and all bytes that they have announced.
struct MBarrier {
    uint64 state;

    NF_INLINE void init(int arrivals) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1; fence.mbarrier_init.release.cluster;"
                     ::"r"(shared_address(this)), "r"(arrivals) : "memory");
    }

    NF_INLINE void arrive() {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];"
                     ::"r"(shared_address(this)) : "memory");
    }

    NF_INLINE void arrive_in(int block) {
        asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];"
                     ::"r"(shared_address(block, this)) : "memory");
    }

    NF_INLINE void arrive_expecting(int bytes) {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                     ::"r"(shared_address(this)), "r"(bytes) : "memory");
    }

    // Waits for the end of the current phase or the last one. Phase -1 has always ended.
    NF_INLINE void wait(uint32 phase) const {
        for (uint32 done = 0; !done;)
            asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
                         " selp.u32 %0, 1, 0, p; }"
                         : "=r"(done) : "r"(shared_address(this)), "r"(phase % 2) : "memory");
    }
};
