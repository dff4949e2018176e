// Weights that stay with a warp, as operands of the tensor cores: in registers, and what those
// cannot hold in shared memory.
//
// They come in patches of 32 rows by 16 values of k. The order of both is free, so thread
// (g, q) = (lane / 4, lane % 4) has four rows, `4 g + r`, and of each the four values `4 q + k`.
// A patch multiplies 8 columns, of which that thread gives column g, and gets 2 q and 2 q + 1.
#pragma once

#include "common.cuh"

using Packet = Pack<float, 4>;

// Four values of k, in TF32 or in half precision.
template <class T>
using Quad = Pack<uint32, sizeof(T)>;

template <class T>
NF_INLINE Quad<T> narrowed(const Packet& x) {
    Quad<T> words;
    NF_LANES(i, sizeof(T)) {
        if constexpr (same<T, float>)
            asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(words[i]) : "f"(x[i]));
        else if constexpr (same<T, float16>)
            asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(words[i]) : "f"(x[2 * i + 1]), "f"(x[2 * i]));
        else
            asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(words[i]) : "f"(x[2 * i + 1]), "f"(x[2 * i]));
    }
    return words;
}

template <class T>
NF_INLINE void mma(float& y00, float& y01, float& y10, float& y11, const Pack<uint32, 4>& a,
                   uint32 b0, uint32 b1) {
#define NF_MMA(shape, type)                                                          \
    asm("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32"               \
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"           \
        : "+f"(y00), "+f"(y01), "+f"(y10), "+f"(y11)                                 \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
    if constexpr (same<T, float>) NF_MMA("m16n8k8", "tf32");
    else if constexpr (same<T, float16>) NF_MMA("m16n8k16", "f16");
    else NF_MMA("m16n8k16", "bf16");
#undef NF_MMA
}

// `patch` is always a constant of an unrolled loop.
template <class T, int PATCHES, int HELD>
struct Weights {
    static constexpr int PARTS = sizeof(T);  // instructions for a patch: half the rows, some k
    static constexpr int SHARED = (PATCHES - HELD) * PARTS * THREADS;
    using Part = Pack<uint32, 4>;

    Part* shared;
    Part held[HELD * PARTS];

    NF_INLINE Part& part(int patch, int i) {
        if (patch < HELD) return held[patch * PARTS + i];
        return shared[((patch - HELD) * PARTS + i) * THREADS + threadIdx.x];
    }

    template <class Value>
    NF_INLINE void load(int patch, Value value) {
        Quad<T> rows[4];
        NF_LANES(r, 4) rows[r] = narrowed<T>({value(r, 0), value(r, 1), value(r, 2), value(r, 3)});
        NF_LANES(i, PARTS) {
            const int r = i % 2 * 2, k = i / 2 * 2;
            part(patch, i) = {rows[r][k], rows[r + 1][k], rows[r][k + 1], rows[r + 1][k + 1]};
        }
    }

    // For TILES sets of 8 columns. A packet of sums is a thread's four rows in one of its columns.
    template <int TILES>
    NF_INLINE void multiply(int patch, Packet (&sums)[TILES][2], const Quad<T>* columns) {
        NF_LANES(i, PARTS) {
            const int r = i % 2 * 2, k = i / 2 * 2;
            const Part a = part(patch, i);
            NF_LANES(n, TILES) {
                Packet &even = sums[n][0], &odd = sums[n][1];
                mma<T>(even[r], odd[r], even[r + 1], odd[r + 1], a, columns[n][k], columns[n][k + 1]);
            }
        }
    }
};
