// Portable SIMD vectors (GCC's vector extensions) of this build's width, with masked loop tails.
#pragma once

#include <type_traits>
#include <utility>

#include "../../../common/scalar.h"
#include "../kernel.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

// Any width works on any processor, so wide builds can be checked on a narrow one.
#ifndef NF_VECTOR_BYTES
#if defined(__AVX512F__)
#define NF_VECTOR_BYTES 64
#elif defined(__AVX2__)
#define NF_VECTOR_BYTES 32
#else
#define NF_VECTOR_BYTES 16
#endif
#endif

#define NF_UNROLL _Pragma("GCC unroll 16")
#define NF_LAMBDA __attribute__((always_inline))
#define NF_OUTLINE __attribute__((noinline))

// Promises that no iteration of a loop reads what another writes.
#if defined(__clang__)
#define NF_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define NF_INDEPENDENT _Pragma("GCC ivdep")
#endif

// Interleaves a function's independent chains of instructions, as GCC does by itself only on Arm.
// Before version 12, the attribute would drop the command line's other options.
#if defined(__x86_64__) && __GNUC__ >= 12
#define NF_INTERLEAVE __attribute__((optimize("schedule-insns", "sched-pressure")))
#else
#define NF_INTERLEAVE
#endif

namespace nf {

constexpr int VECTOR_BYTES = NF_VECTOR_BYTES;

template <class T>
constexpr int LANES = VECTOR_BYTES / sizeof(T);

template <class T, int N>
struct VectorOf {
    typedef T type __attribute__((vector_size(N * sizeof(T))));
};

template <class T, int N = LANES<T>>
using Vec = typename VectorOf<T, N>::type;

template <class T, int N = LANES<T>>
NF_INLINE Vec<T, N> splat(T value) {
    return value - Vec<T, N>{};  // adding would lose the sign of -0
}

template <class T, int N = LANES<T>>
NF_INLINE Vec<T, N> load(const T* from) {
    Vec<T, N> value;
    std::memcpy(&value, from, sizeof value);
    return value;
}

template <class T, class V>
NF_INLINE void store(T* to, V value) {
    typedef T Unaligned __attribute__((vector_size(sizeof(V)), aligned(alignof(T))));
    *reinterpret_cast<Unaligned*>(to) = value;
}

#if defined(__AVX2__) && !defined(__AVX512F__)
NF_INLINE __m256i first_words(int count) {
    return __m256i(Vec<int, 8>{0, 1, 2, 3, 4, 5, 6, 7} < count);
}
#endif

// AddressSanitizer cannot see into masked loads and stores.
constexpr bool MASKS = !SANITIZED;

// Loads the first `count` lanes and zeroes the rest. It touches no memory beyond them.
template <class T, int N = LANES<T>>
NF_INLINE Vec<T, N> load_part(const T* from, int count) {
    using V = Vec<T, N>;
    [[maybe_unused]] int words = count * int(sizeof(T) / 4);
#if defined(__AVX512F__)
    if constexpr (MASKS && sizeof(V) == 64 && sizeof(T) >= 4)
        return V(_mm512_maskz_loadu_ps((1u << words) - 1, from));
#elif defined(__AVX2__)
    if constexpr (MASKS && sizeof(V) == 32 && sizeof(T) >= 4)
        return V(_mm256_maskload_ps(reinterpret_cast<const float*>(from), first_words(words)));
#endif
    V value{};
    std::memcpy(&value, from, count * sizeof(T));
    return value;
}

template <class T, class V>
NF_INLINE void store_part(T* to, V value, int count) {
#if defined(__AVX512F__)
    if constexpr (MASKS && sizeof(V) == 64 && sizeof(T) >= 4)
        return _mm512_mask_storeu_ps(to, (1u << count * sizeof(T) / 4) - 1, __m512(value));
#endif
    // Stores in pieces of halving size, as AVX2's masked store is very slow on AMD's processors.
    T lanes[sizeof(V) / sizeof(T)];
    store(lanes, value);
    int done = 0;
    NF_UNROLL
    for (int piece = sizeof(V) / sizeof(T) / 2; piece; piece /= 2) {
        if (!(count & piece)) continue;
        std::memcpy(to + done, lanes + done, piece * sizeof(T));
        done += piece;
    }
}

// One vector's position in a loop over arrays: N lanes from `index` on, or `count` lanes in the
// tail.
template <int N, bool WHOLE>
struct VecSlice {
    i64 index;
    int count;

    template <class T>
    NF_INLINE Vec<T, N> load(const T* array) const {
        if constexpr (WHOLE) return nf::load<T, N>(array + index);
        else return load_part<T, N>(array + index, count);
    }

    // With `filler` in the lanes past the end.
    template <class T>
    NF_INLINE Vec<T, N> load(const T* array, T filler) const {
        if constexpr (WHOLE) return load(array);
        Vec<T, N> lane;
        for (int i = 0; i < N; i++) lane[i] = T(i);
        return lane < T(count) ? load(array) : splat<T, N>(filler);
    }

    template <class T, class V>
    NF_INLINE void store(T* array, V value) const {
        if constexpr (WHOLE) nf::store(array + index, value);
        else store_part(array + index, value, count);
    }
};

// Calls `body` with each VecSlice of an array of `n` elements of T.
template <class T, class Body>
NF_INLINE void each_vector(i64 n, const Body& body) {
    constexpr int N = LANES<T>;
    i64 i = 0;
    for (; i + N <= n; i += N) body(VecSlice<N, true>{i, N});
    if (i < n) body(VecSlice<N, false>{i, int(n - i)});
}

// A short loop, such as a tail, that the compiler is kept from vectorising and unrolling.
template <class Body>
NF_INLINE void each_scalar(i64 begin, i64 end, const Body& body) {
    for (i64 i = begin; i < end; i++) {
        asm("" : "+r"(i));
        body(i);
    }
}

// Reduces a vector horizontally to one number, as a tree.
template <class V, class Combine>
NF_INLINE auto fold(V value, const Combine& combine) {
    using T = std::decay_t<decltype(value[0])>;
    constexpr int HALF = sizeof(V) / sizeof(T) / 2;
    if constexpr (HALF == 1) {
        return T(combine(value[0], value[1]));
    } else {
        Vec<T, HALF> halves[2];
        std::memcpy(halves, &value, sizeof value);
        return fold(combine(halves[0], halves[1]), combine);
    }
}

template <class V>
NF_INLINE auto sum_of_lanes(V value) {
    return fold(value, [](auto a, auto b) { return a + b; });
}

template <class Mask>
NF_INLINE bool any(Mask mask) {
#if defined(__AVX2__)
    if constexpr (sizeof mask == 32) return _mm256_movemask_epi8(__m256i(mask));
#endif
    return fold(mask, [](auto a, auto b) { return a | b; });
}

}  // namespace nf
