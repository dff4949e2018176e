#include "microkernel.h"

#include <array>

namespace nf {
namespace {

template <class T, int ROWS, int VECTORS>
NF_INLINE void multiply_tile(const Microkernel<T>& micro, i64 a_offset, i64 c_offset) {
    constexpr int N = LANES<T>;
    Vec<T> sums[ROWS][VECTORS] = {};
    const T* a[ROWS];
    NF_UNROLL
    for (int i = 0; i < ROWS; i++) {
        a[i] = micro.a[i];
        NF_UNROLL
        for (int j = 0; j < VECTORS * N; j += CACHE_LINE / sizeof(T))
            __builtin_prefetch(micro.c[i] + c_offset + j, 1);
    }

    const i64 a_stride = micro.a_stride, b_stride = micro.b_stride;
    const i64 ahead = micro.ahead ? micro.ahead : 24 * b_stride;
    for (const Span *span = micro.spans, *last = span + micro.span_count; span != last; span++) {
        const T* b = micro.b + span->b;
        i64 k = a_offset + span->a;
#pragma GCC unroll 2
        for (i64 left = micro.depth; left > 0; left--) {
            Vec<T> row[VECTORS];
            NF_UNROLL
            for (int j = 0; j < VECTORS; j++) {
                row[j] = load(b + j * N);
                if (j * VECTOR_BYTES % CACHE_LINE == 0) __builtin_prefetch(b + ahead + j * N);
            }
            NF_UNROLL
            for (int i = 0; i < ROWS; i++) {
                Vec<T> factor = splat(a[i][k]);
                NF_UNROLL
                for (int j = 0; j < VECTORS; j++) sums[i][j] += factor * row[j];
            }
            k += a_stride, b += b_stride;
        }
    }

    const T* bias = micro.bias;
    const bool accumulate = micro.accumulate;
    auto finish = [&](int j, auto at) NF_LAMBDA {
        Vec<T> start = bias ? at.load(bias) : Vec<T>{};
        at.index += c_offset;
        NF_UNROLL
        for (int i = 0; i < ROWS; i++)
            at.store(micro.c[i], sums[i][j] + (accumulate ? at.load(micro.c[i]) : start));
    };
    constexpr int LAST = VECTORS - 1;
    const int rest = micro.columns - LAST * N;
    NF_UNROLL
    for (int j = 0; j < LAST; j++) finish(j, VecSlice<N, true>{j * N, N});
    if (rest == N) finish(LAST, VecSlice<N, true>{LAST * N, N});
    else finish(LAST, VecSlice<N, false>{LAST * N, rest});
}

template <class T, int ROWS, int VECTORS>
void multiply_stack(const Microkernel<T>& micro, const typename Microkernel<T>::Stack& stack) {
    for (i64 i = 0; i < stack.tiles; i++)
        multiply_tile<T, ROWS, VECTORS>(micro, i * stack.a_step, i * stack.c_step);
}

template <class T>
using Multiply = void (*)(const Microkernel<T>&, const typename Microkernel<T>::Stack&);

template <class T, int ROWS, int VECTORS>
constexpr Multiply<T> if_it_fits() {
    if constexpr (ROWS * VECTORS <= ACCUMULATORS) return multiply_stack<T, ROWS, VECTORS>;
    else return nullptr;
}

template <class T, int... I>
constexpr std::array<Multiply<T>, sizeof...(I)> all_sizes(std::integer_sequence<int, I...>) {
    return {if_it_fits<T, I % MAX_ROWS + 1, I / MAX_ROWS + 1>()...};
}

}  // namespace

template <class T>
void Microkernel<T>::multiply(int rows, const Stack& stack) const {
    static constexpr auto sizes =
        all_sizes<T>(std::make_integer_sequence<int, MAX_ROWS * PANEL_VECTORS>());
    sizes[(columns - 1) / LANES<T> * MAX_ROWS + rows - 1](*this, stack);
}

template struct Microkernel<float>;
template struct Microkernel<double>;

}  // namespace nf
