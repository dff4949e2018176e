// A warp's recurrent weights as mma operands, kept for the whole launch: in registers, with the
// overflow in shared memory.
//
// A fragment has 32 rows by 16 values of k. The order of both is free, so thread (g, q) = (lane /
// 4, lane % 4) has four rows, `4 g + r`, and of each the four values `4 q + k`. A fragment
// multiplies 8 columns, of which that thread supplies column g, and gets 2 q and 2 q + 1.
#pragma once

#include "common.cuh"

using Float4 = Pack<float, 4>;

// Four values of k, in TF32 or in half precision.
template <class T>
using Quad = Pack<uint32, sizeof(T)>;

template <class T>
NF_INLINE Quad<T> narrowed(const Float4& x) {
    Quad<T> words;
    NF_UNROLL(i, sizeof(T)) {
        if constexpr (same<T, float>)
            asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(words[i]) : "f"(x[i]));
        else
            words[i] = rounded_pair<T>(x[2 * i], x[2 * i + 1]);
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

// `fragment` is always a constant of an unrolled loop.
template <class T, int FRAGMENTS, int IN_REGISTERS>
struct WeightFragments {
    static constexpr int PARTS = sizeof(T);  // mma instructions for a fragment
    static constexpr int SHARED = (FRAGMENTS - IN_REGISTERS) * PARTS * THREADS;
    using Part = Pack<uint32, 4>;

    Part* shared;
    Part registers[IN_REGISTERS * PARTS];

    NF_INLINE Part& part(int fragment, int i) {
        if (fragment < IN_REGISTERS) return registers[fragment * PARTS + i];
        return shared[((fragment - IN_REGISTERS) * PARTS + i) * THREADS + threadIdx.x];
    }

    template <class Value>
    NF_INLINE void load(int fragment, Value value) {
        Quad<T> rows[4];
        NF_UNROLL(r, 4) rows[r] = narrowed<T>({value(r, 0), value(r, 1), value(r, 2), value(r, 3)});
        NF_UNROLL(i, PARTS) {
            const int r = i % 2 * 2, k = i / 2 * 2;
            part(fragment, i) = {rows[r][k], rows[r + 1][k], rows[r][k + 1], rows[r + 1][k + 1]};
        }
    }

    // Multiplies a fragment by TILES sets of 8 columns. A Float4 of `sums` is a thread's four rows
    // in one of its columns.
    template <int TILES>
    NF_INLINE void multiply(int fragment, Float4 (&sums)[TILES][2], const Quad<T>* columns) {
        NF_UNROLL(i, PARTS) {
            const int r = i % 2 * 2, k = i / 2 * 2;
            const Part a = part(fragment, i);
            NF_UNROLL(n, TILES) {
                Float4 &even = sums[n][0], &odd = sums[n][1];
                mma<T>(even[r], odd[r], even[r + 1], odd[r + 1], a, columns[n][k],
                       columns[n][k + 1]);
            }
        }
    }
};
