// Double-buffered exchange of the hidden state, or of its gradient, between the blocks (CTAs) of a
// persistent kernel. In each round a block sends, calls `wait`, receives, and calls `next`.
//
// Two buffers are enough, because every block receives from every other in each round, and
// synchronises its threads between receiving one round and sending the next.
#pragma once

#include "cluster.cuh"
#include "weight_fragments.cuh"

// The exchange within a thread block cluster, through distributed shared memory (compute capability
// 9.0). An mbarrier counts the bytes that arrive. A buffer has SIZE floats, of which SENT arrive in
// a round.
template <int BLOCKS, int SIZE, int SENT, bool BROADCAST>
struct ClusterExchange {
    struct Shared {
        alignas(16) float buffers[2][SIZE];
        MBarrier barriers[2];
    };

    Shared& shared;
    uint32 round = 0;

    NF_INLINE ClusterExchange(Shared& shared, float*) : shared(shared) {
        if (threadIdx.x < 2) shared.barriers[threadIdx.x].init(1);
        cluster_sync();
    }

    NF_INLINE ~ClusterExchange() { cluster_sync(); }

    NF_INLINE void send(int block, int index, const Float4& x) const {
        asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
                     " [%0], {%1, %2, %3, %4}, [%5];"
                     ::"r"(shared_address(block, shared.buffers[round % 2] + index)),
                     "f"(x[0]), "f"(x[1]), "f"(x[2]), "f"(x[3]),
                     "r"(shared_address(block, shared.barriers + round % 2))
                     : "memory");
    }

    // A whole warp must call this. Four consecutive threads have consecutive indices; they pool
    // their values into one vector, and divide the receiving blocks among them.
    NF_INLINE void broadcast(int index, float value) const {
        Float4 values;
        NF_UNROLL(i, 4) values[i] = __shfl_sync(~0u, value, i, 4);
        NF_UNROLL(i, (BLOCKS + 3) / 4) {
            const int block = 4 * i + threadIdx.x % 4;
            if (block < BLOCKS) send(block, index & ~3, values);
        }
    }

    NF_INLINE void wait() const {
        MBarrier& barrier = shared.barriers[round % 2];
        if (threadIdx.x == 0) barrier.arrive_expecting(4 * SENT);
        barrier.wait(round / 2);
    }

    // Loads item i from `offset(i)`, or zeros if that is negative.
    template <int V, int COUNT, class Offset>
    NF_INLINE void receive(Pack<float, V> (&items)[COUNT], Offset offset) const {
        NF_UNROLL(i, COUNT) {
            const float* from = shared.buffers[round % 2] + offset(i);
            items[i] = offset(i) < 0 ? Pack<float, V>{} : *(const Pack<float, V>*)from;
        }
    }

    NF_INLINE void next() { round++; }
};

// The exchange within a cooperative grid, through global memory and without a barrier. The lowest
// bit of each float is a tag for its round, which readers poll for. The buffers must start as
// zeros. With BROADCAST, all the blocks read one buffer.
template <int BLOCKS, int SIZE, int SENT, bool BROADCAST>
struct GridExchange {
    static constexpr int BUFFERS = BROADCAST ? 1 : BLOCKS;
    struct Shared {};

    float* group_buffers;
    uint32 round = 0;

    NF_INLINE GridExchange(Shared&, float* workspace)
        : group_buffers(workspace + int64(blockIdx.x / BLOCKS) * 2 * BUFFERS * SIZE) {}

    NF_INLINE void send(int block, int index, const Float4& x) const {
        asm volatile("st.relaxed.gpu.global.v4.b32 [%0], {%1, %2, %3, %4};"
                     ::"l"(buffer(block) + index), "r"(tagged(x[0])), "r"(tagged(x[1])),
                     "r"(tagged(x[2])), "r"(tagged(x[3])));
    }

    NF_INLINE void broadcast(int index, float value) const {
        asm volatile("st.relaxed.gpu.global.b32 [%0], %1;" ::"l"(buffer(0) + index),
                     "r"(tagged(value)));
    }

    NF_INLINE void wait() const {}

    // A whole warp must call this.
    template <int V, int COUNT, class Offset>
    NF_INLINE void receive(Pack<float, V> (&items)[COUNT], Offset offset) const {
        const float* own = buffer(blockIdx.x % BUFFERS);
        constexpr int EACH = (COUNT + 3) / 4;  // items that are polled together
        Pack<uint32, V> words[COUNT];
        NF_UNROLL(i, COUNT) NF_UNROLL(k, V) words[i][k] = tag();
        for (uint32 missing = 15; __any_sync(~0u, missing);) {
            NF_UNROLL(i, COUNT)
            if (missing >> i / EACH & 1 && offset(i) >= 0) poll(words[i], own + offset(i));
            missing = 0;
            NF_UNROLL(part, 4) {
                uint32 differences = 0;
                NF_UNROLL(i, COUNT) if (i / EACH == part) NF_UNROLL(k, V)
                    differences |= words[i][k] ^ tag();
                missing |= (differences & 1) << part;
            }
        }
        NF_UNROLL(i, COUNT) NF_UNROLL(k, V) items[i][k] = __uint_as_float(words[i][k] & ~1u);
    }

    NF_INLINE void next() { round++; }

private:
    NF_INLINE float* buffer(int block) const {
        return group_buffers + (round % 2 * BUFFERS + block) * SIZE;
    }
    NF_INLINE uint32 tag() const { return ~round / 2 % 2; }
    NF_INLINE uint32 tagged(float x) const { return (__float_as_uint(x) & ~1u) | tag(); }

    static NF_INLINE void poll(Pack<uint32, 1>& x, const float* from) {
        asm volatile("ld.relaxed.gpu.global.b32 %0, [%1];" : "=r"(x[0]) : "l"(from));
    }

    static NF_INLINE void poll(Pack<uint32, 4>& x, const float* from) {
        asm volatile("ld.relaxed.gpu.global.v4.b32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3]) : "l"(from));
    }
};
