// Types and helpers that all kernels share. No CUDA header is included, so NVRTC alone is enough at
// run time.
//
// Every kernel parameter is made of 8-byte words, and every block has THREADS threads, apart from
// gemm_nest.cuh's. A "group" is a power-of-two number of a block's threads that work on one output,
// such as a row's sum.
#pragma once

#include "scalar.h"

#define NF_KERNEL __global__ __launch_bounds__(THREADS) void

// Programmatic dependent launch: in a graph, a kernel may start before the kernels that it depends
// on have finished. So every kernel calls this, which waits for them, before it touches memory. No
// input may be __restrict__, which would let its loads move ahead of the wait.
NF_INLINE void grid_dependency_sync() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

using uint8 = unsigned char;
using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint32 = unsigned;
using uint64 = unsigned long long;
using float32 = float;
using float64 = double;

struct float16 {
    unsigned short bits;
    float16() = default;
    NF_INLINE explicit float16(float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
    NF_INLINE explicit float16(double x) { asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits) : "d"(x)); }
    NF_INLINE explicit float16(int64 x) : float16(float(x)) {}
};

struct bfloat16 {
    unsigned short bits;
    bfloat16() = default;
    NF_INLINE explicit bfloat16(float x) {
#if __CUDA_ARCH__ >= 800
        asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
#else
        uint32 word = __float_as_uint(x);
        bits = x != x ? 0x7fc0 : (word + 0x7fff + (word >> 16 & 1)) >> 16;  // ties go to even
#endif
    }
};

// Converts an element to its compute type.
template <class T>
NF_INLINE int64 widen(T x) { return x; }
NF_INLINE float widen(float x) { return x; }
NF_INLINE double widen(double x) { return x; }
NF_INLINE float widen(bfloat16 x) { return __uint_as_float(uint32(x.bits) << 16); }
NF_INLINE float widen(float16 x) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return wide;
}

template <class T>
using Compute = decltype(widen(T()));

template <class A, class B>
constexpr bool same = false;
template <class A>
constexpr bool same<A, A> = true;

template <class To, class From>
NF_INLINE To convert(From x) {
    if constexpr (same<To, From>) {
        return x;
    } else if constexpr (same<To, bool>) {
        return widen(x) != 0;
    } else if constexpr (same<Compute<To>, int64>) {
        return To(int64(widen(x)));  // wraps, where a direct conversion would saturate
    } else {
        return To(widen(x));
    }
}

// Rounds a value as storing it as a T would. For bfloat16, the instruction for pairs is the fast one.
template <class T, class From>
NF_INLINE Compute<T> rounded_to(From x) {
#if __CUDA_ARCH__ >= 800
    if constexpr (same<T, bfloat16> && same<From, float>) {
        uint32 bits;
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(x), "f"(0.0f));
        return __uint_as_float(bits);
    }
#endif
    return widen(convert<T>(x));
}

// Packs two values into a word of half precision. It needs compute capability 8.0.
template <class T>
NF_INLINE uint32 rounded_pair(float low, float high) {
    uint32 bits;
    if constexpr (same<T, float16>)
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    else
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
}

// Tensor cores truncate a float's last 13 bits. Adding half of the last kept bit makes that round to
// nearest.
NF_INLINE float biased_for_tf32(float x) {
    return fmaf(__uint_as_float(__float_as_uint(x) & 0xff800000), 0x1p-11f, x);
}

// Decodes a scalar that is passed by value, as the bits of a float64 or an int64.
template <class T>
NF_INLINE T from_word(uint64 word) {
    return same<T, double> ? T(__longlong_as_double(word)) : T(word);
}

// For results that are rounded to half precision, or are weights of a softmax.
NF_INLINE float fast_exp2(float x) {
    float y;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

NF_INLINE float fast_exp(float x) { return fast_exp2(x * 1.44269504f); }

template <class T>
NF_INLINE T infinity() { return T(__uint_as_float(0x7f800000)); }

// V consecutive elements, which are loaded and stored in vectors of up to 16 bytes.
template <class T, int V>
struct alignas((sizeof(T) * V | 16) & -(sizeof(T) * V | 16)) Pack {
    T lanes[V];
    NF_INLINE T& operator[](int i) { return lanes[i]; }
    NF_INLINE const T& operator[](int i) const { return lanes[i]; }
};

#define NF_UNROLL(i, V) _Pragma("unroll") for (int i = 0; i < V; i++)

template <class T, int V>
NF_INLINE Pack<T, V> operator+(Pack<T, V> a, Pack<T, V> b) {
    NF_UNROLL(i, V) a[i] = a[i] + b[i];
    return a;
}

NF_INLINE int64 thread_index() { return int64(blockIdx.x) * THREADS + threadIdx.x; }

// A grid-stride loop over `count` items.
#define NF_GRID_STRIDE(i, count) \
    for (int64 i = thread_index(), end_ = (count); i < end_; i += int64(gridDim.x) * THREADS)

// Returns `position % size` and leaves `position / size` in `position`.
NF_INLINE int64 unravel(int64& position, int64 size) {
    int64 outer = uint64(position) / uint64(size), inner = position - outer * size;
    position = outer;
    return inner;
}

// Returns the value of the lane whose index differs from this one's in `bit`.
template <class T>
NF_INLINE T shuffle_xor(T value, int bit) {
    uint32 words[sizeof(T) / 4];
    memcpy(words, &value, sizeof value);
    NF_UNROLL(i, sizeof(T) / 4) words[i] = __shfl_xor_sync(~0u, words[i], bit);
    memcpy(&value, words, sizeof value);
    return value;
}

// A deterministic all-reduce within groups of `size` threads whose indices are `step` apart; both
// are powers of two. It uses warp shuffles, and shared memory across warps. The whole block must
// call it.
template <class T, class Merge>
NF_INLINE T group_reduce(T value, int size, int step, Merge merge) {
    const int span = size * step;
    for (; step < min(span, 32); step *= 2) value = merge(value, shuffle_xor(value, step));
    if (step >= span) return value;

    // The first of a group's threads in each warp stores that warp's result.
    __shared__ T table[THREADS];
    const int first = threadIdx.x & ~(span - span / size);
    __syncthreads();
    if (threadIdx.x % 32 == first % 32) table[threadIdx.x] = value;
    __syncthreads();
    value = table[first];
    for (int other = step; other < span; other += step) value = merge(value, table[first + other]);
    return value;
}

template <class T>
NF_INLINE T group_sum(T value, int size, int step = 1) {
    return group_reduce(value, size, step, [](T a, T b) { return a + b; });
}

// Records a device's first bad index or failed assertion. The report lies in pinned host memory, so
// the host checks it without a copy.
struct AssertFlag {
    struct Report {
        int64 op, index, size;
    };
    uint64 raised;
    volatile Report* report;

    NF_INLINE void raise(int64 op, int64 index, int64 size) {
        if (atomicExch(&raised, 1ull)) return;
        report->index = index;
        report->size = size;
        __threadfence_system();
        report->op = op;
    }
};
