#include "microkernel.h"

#include <array>

namespace nf {
namespace {

template <class T, int ROWS, int VECTORS>
void multiply_tile(const Tile<T>& tile) {
    constexpr int N = LANES<T>;
    Vec<T> sums[ROWS][VECTORS] = {};
    const T* a[ROWS];
    NF_UNROLL
    for (int i = 0; i < ROWS; i++) {
        a[i] = tile.a[i];
        NF_UNROLL
        for (int j = 0; j < VECTORS * N; j += CACHE_LINE / sizeof(T))
            __builtin_prefetch(tile.c[i] + j, 1);
    }

    const i64 a_step = tile.a_step, b_step = tile.b_step;
    const i64 ahead = tile.ahead ? tile.ahead : 24 * b_step;
    for (const Span *span = tile.spans, *last = span + tile.span_count; span != last; span++) {
        const T* b = tile.b + span->b;
        i64 k = span->a;
#pragma GCC unroll 2
        for (i64 left = tile.depth; left > 0; left--) {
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
            k += a_step, b += b_step;
        }
    }

    const T* bias = tile.bias;
    const bool accumulate = tile.accumulate;
    auto finish = [&](int j, auto at) NF_LAMBDA {
        Vec<T> start = bias ? at.load(bias) : Vec<T>{};
        NF_UNROLL
        for (int i = 0; i < ROWS; i++)
            at.store(tile.c[i], sums[i][j] + (accumulate ? at.load(tile.c[i]) : start));
    };
    constexpr int LAST = VECTORS - 1;
    const int rest = tile.columns - LAST * N;
    NF_UNROLL
    for (int j = 0; j < LAST; j++) finish(j, Place<N, true>{j * N, N});
    if (rest == N) finish(LAST, Place<N, true>{LAST * N, N});
    else finish(LAST, Place<N, false>{LAST * N, rest});
}

template <class T>
using Multiply = void (*)(const Tile<T>&);

template <class T, int ROWS, int VECTORS>
constexpr Multiply<T> if_it_fits() {
    if constexpr (ROWS * VECTORS <= ACCUMULATORS) return multiply_tile<T, ROWS, VECTORS>;
    else return nullptr;
}

template <class T, int... I>
constexpr std::array<Multiply<T>, sizeof...(I)> all_sizes(std::integer_sequence<int, I...>) {
    return {if_it_fits<T, I % MAX_ROWS + 1, I / MAX_ROWS + 1>()...};
}

}  // namespace

template <class T>
void Tile<T>::multiply(int rows) const {
    static constexpr auto sizes =
        all_sizes<T>(std::make_integer_sequence<int, MAX_ROWS * PANEL_VECTORS>());
    sizes[(columns - 1) / LANES<T> * MAX_ROWS + rows - 1](*this);
}

template struct Tile<float>;
template struct Tile<double>;

}  // namespace nf
