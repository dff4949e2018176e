// How the blocks of a team pass floats to each other, in rounds. In a round each block sends, then
// calls `wait`, receives, and calls `next`.
//
// Two boxes take turns. That is safe because every block hears from every other in each round, and
// synchronises its threads between receiving one round and sending the next.
#pragma once

#include "weight_fragments.cuh"

// A cluster's blocks write into each other's shared memory, where a barrier counts the bytes.
// A box has SIZE floats, of which SENT arrive in a round.
template <int BLOCKS, int SIZE, int SENT, bool BROADCAST>
struct ClusterMail {
    struct Shared {
        alignas(16) float boxes[2][SIZE];
        uint64 barriers[2];
    };

    Shared& shared;
    uint32 round = 0;

    NF_INLINE ClusterMail(Shared& shared, float*) : shared(shared) {
        if (threadIdx.x < 2)
            asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;"
                         "fence.mbarrier_init.release.cluster;"
                         ::"r"(local(shared.barriers + threadIdx.x)) : "memory");
        meet();
    }

    NF_INLINE ~ClusterMail() { meet(); }

    NF_INLINE void send(int block, int index, const Packet& x) const {
        asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
                     " [%0], {%1, %2, %3, %4}, [%5];"
                     ::"r"(remote(block, shared.boxes[round % 2] + index)), "f"(x[0]), "f"(x[1]),
                     "f"(x[2]), "f"(x[3]), "r"(remote(block, shared.barriers + round % 2))
                     : "memory");
    }

    // By a whole warp. Four neighbouring threads have neighbouring places, and share out the blocks.
    NF_INLINE void broadcast(int index, float value) const {
        Packet packet;
        NF_LANES(i, 4) packet[i] = __shfl_sync(~0u, value, i, 4);
        NF_LANES(i, (BLOCKS + 3) / 4) {
            const int block = 4 * i + threadIdx.x % 4;
            if (block < BLOCKS) send(block, index & ~3, packet);
        }
    }

    NF_INLINE void wait() const {
        const uint32 barrier = local(shared.barriers + round % 2);
        if (threadIdx.x == 0)
            asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                         ::"r"(barrier), "r"(4 * SENT) : "memory");
        for (uint32 done = 0; !done;)
            asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
                         " selp.u32 %0, 1, 0, p; }"
                         : "=r"(done) : "r"(barrier), "r"(round / 2 % 2) : "memory");
    }

    // Item i is what lies at `place(i)`, or zeros if that is negative.
    template <int V, int COUNT, class Place>
    NF_INLINE void receive(Pack<float, V> (&items)[COUNT], Place place) const {
        NF_LANES(i, COUNT) {
            const float* from = shared.boxes[round % 2] + place(i);
            items[i] = place(i) < 0 ? Pack<float, V>{} : *(const Pack<float, V>*)from;
        }
    }

    NF_INLINE void next() { round++; }

private:
    static NF_INLINE uint32 local(const void* pointer) { return __cvta_generic_to_shared(pointer); }

    static NF_INLINE uint32 remote(int block, const void* pointer) {
        uint32 address;
        asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(local(pointer)), "r"(block));
        return address;
    }

    static NF_INLINE void meet() {
        asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
    }
};

// The blocks of a cooperative grid go through the L2 cache, with no barrier: each float's lowest
// bit tells its round, and readers poll for that. The boxes start as zeros. With BROADCAST, one box
// serves the whole team.
template <int BLOCKS, int SIZE, int SENT, bool BROADCAST>
struct GridMail {
    static constexpr int BOXES = BROADCAST ? 1 : BLOCKS;
    struct Shared {};

    float* team;
    uint32 round = 0;

    NF_INLINE GridMail(Shared&, float* space)
        : team(space + int64(blockIdx.x / BLOCKS) * 2 * BOXES * SIZE) {}

    NF_INLINE void send(int block, int index, const Packet& x) const {
        asm volatile("st.relaxed.gpu.global.v4.b32 [%0], {%1, %2, %3, %4};"
                     ::"l"(box(block) + index), "r"(marked(x[0])), "r"(marked(x[1])),
                     "r"(marked(x[2])), "r"(marked(x[3])));
    }

    NF_INLINE void broadcast(int index, float value) const {
        asm volatile("st.relaxed.gpu.global.b32 [%0], %1;" ::"l"(box(0) + index), "r"(marked(value)));
    }

    NF_INLINE void wait() const {}

    // By a whole warp.
    template <int V, int COUNT, class Place>
    NF_INLINE void receive(Pack<float, V> (&items)[COUNT], Place place) const {
        const float* own = box(blockIdx.x % BOXES);
        constexpr int EACH = (COUNT + 3) / 4;  // items that are asked for again together
        Pack<uint32, V> words[COUNT];
        NF_LANES(i, COUNT) NF_LANES(k, V) words[i][k] = mark();
        for (uint32 missing = 15; __any_sync(~0u, missing);) {
            NF_LANES(i, COUNT)
            if (missing >> i / EACH & 1 && place(i) >= 0) poll(words[i], own + place(i));
            missing = 0;
            NF_LANES(part, 4) {
                uint32 differences = 0;
                NF_LANES(i, COUNT) if (i / EACH == part) NF_LANES(k, V)
                    differences |= words[i][k] ^ mark();
                missing |= (differences & 1) << part;
            }
        }
        NF_LANES(i, COUNT) NF_LANES(k, V) items[i][k] = __uint_as_float(words[i][k] & ~1u);
    }

    NF_INLINE void next() { round++; }

private:
    NF_INLINE float* box(int block) const { return team + (round % 2 * BOXES + block) * SIZE; }
    NF_INLINE uint32 mark() const { return ~round / 2 % 2; }
    NF_INLINE uint32 marked(float x) const { return (__float_as_uint(x) & ~1u) | mark(); }

    static NF_INLINE void poll(Pack<uint32, 1>& x, const float* from) {
        asm volatile("ld.relaxed.gpu.global.b32 %0, [%1];" : "=r"(x[0]) : "l"(from));
    }

    static NF_INLINE void poll(Pack<uint32, 4>& x, const float* from) {
        asm volatile("ld.relaxed.gpu.global.v4.b32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3]) : "l"(from));
    }
};
