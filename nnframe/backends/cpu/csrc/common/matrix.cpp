#include "matrix.h"

#include "simd.h"

namespace nf {
namespace {

// Transposes work on vectors made of 16-byte groups, as shuffles inside a group are the cheap ones.
template <class T>
constexpr int GROUP = 16 / sizeof(T);
template <class T>
constexpr int SIDE = std::min(VECTOR_BYTES, 32) / sizeof(T);

#if defined(__clang__)
#define NF_SHUFFLE(Index, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define NF_SHUFFLE(Index, a, b, ...) __builtin_shuffle(a, b, Index{__VA_ARGS__})
#endif

// In each group, alternates the lanes of a and b: those of its first half, or of its second.
template <class T, int HALF, class V, int... I>
NF_INLINE V interleave(V a, V b, std::integer_sequence<int, I...>) {
    constexpr int G = GROUP<T>, N = sizeof...(I);
    return NF_SHUFFLE(decltype(a < b), a, b, (I / G * G + HALF * G / 2 + I % G / 2 + I % 2 * N)...);
}

template <class T>
NF_INLINE Vec<T, SIDE<T>> load_groups(const T* first, [[maybe_unused]] const T* second) {
#if defined(__AVX2__)
    auto group = [](const T* from) { return __m128(load<T, GROUP<T>>(from)); };
    return Vec<T, SIDE<T>>(_mm256_set_m128(group(second), group(first)));
#else
    static_assert(SIDE<T> == GROUP<T>);
    return load<T>(first);
#endif
}

// Turns SIDE rows of GROUP elements into GROUP rows of SIDE elements.
template <class T>
NF_INLINE void transpose_block(T* to, i64 to_stride, const T* from, i64 from_stride) {
    constexpr int G = GROUP<T>;
    constexpr auto lanes = std::make_integer_sequence<int, SIDE<T>>();
    Vec<T, SIDE<T>> rows[G], mixed[G];
    NF_UNROLL
    for (int i = 0; i < G; i++)
        rows[i] = load_groups(from + i * from_stride, from + (i + G) * from_stride);
    NF_UNROLL
    for (int round = 1; round < G; round *= 2) {
        NF_UNROLL
        for (int i = 0; i < G / 2; i++) {
            mixed[2 * i] = interleave<T, 0>(rows[i], rows[i + G / 2], lanes);
            mixed[2 * i + 1] = interleave<T, 1>(rows[i], rows[i + G / 2], lanes);
        }
        NF_UNROLL
        for (int i = 0; i < G; i++) rows[i] = mixed[i];
    }
    NF_UNROLL
    for (int i = 0; i < G; i++) store(to + i * to_stride, rows[i]);
}

// Ragged edges are covered by blocks that overlap their neighbours.
template <class T>
void transpose(T* to, i64 to_stride, const T* from, i64 from_stride, i64 rows, i64 columns) {
    constexpr i64 LINE = CACHE_LINE / sizeof(T);
    // Short rows end before the hardware prefetcher starts, so prefetch the next rows. Long rows
    // would be evicted again before their turn, so prefetch along them.
    const i64 ahead = rows > 64 * LINE ? 8 * LINE : SIDE<T> * from_stride;
    for (i64 column = 0; column < columns; column += SIDE<T>) {
        i64 j = std::min(column, columns - SIDE<T>);
        for (i64 row = 0; row < rows; row += GROUP<T>) {
            i64 i = std::min(row, rows - GROUP<T>);
            const T* block = from + j * from_stride + i;
            for (int k = 0; row % LINE == 0 && k < SIDE<T>; k++)
                __builtin_prefetch(block + ahead + k * from_stride);
            transpose_block(to + i * to_stride + j, to_stride, block, from_stride);
        }
    }
}

template <class T>
NF_OUTLINE void copy_rows(Matrix<T> to, Matrix<const T> from, i64 rows, i64 columns) {
    for (i64 i = 0; i < rows; i++) {
        T* target = to.row(i);
        const T* source = from.row(i);
        if (to.column_stride == 1 && from.column_stride == 0) {
            std::fill_n(target, columns, T(*source));
        } else if (to.column_stride == 1 && from.column_stride == -1) {
            for (i64 j = 0; j < columns; j++) target[j] = source[-j];
        } else {
#pragma GCC unroll 4
            for (i64 j = 0; j < columns; j++)
                target[j * to.column_stride] = source[j * from.column_stride];
        }
    }
}

}  // namespace

template <class T>
void copy(Matrix<T> to, Matrix<const typename TypeIdentity<T>::type> from, i64 rows, i64 columns) {
    if (to.column_stride != 1 && to.row_stride == 1 && rows > 1)
        return copy(to.transposed(), from.transposed(), columns, rows);
    constexpr i64 SHORT_ROW = 8;
    const bool has_cheap_tails = sizeof(T) >= 4 || columns >= 2 * SHORT_ROW;
    if (to.column_stride == 1 && from.column_stride == 1 && has_cheap_tails) {
        for (i64 i = 0; i < rows; i++)
            each_vector<T>(columns, [&](auto at) { at.store(to.row(i), at.load(from.row(i))); });
        return;
    }
    if constexpr (std::is_floating_point_v<T>) {
        if (to.column_stride == 1 && from.column_stride == 0 && columns >= SHORT_ROW) {
            // Broadcasts the bits, since integers are copied as floats too.
            using Bits = std::conditional_t<sizeof(T) == 4, int, i64>;
            for (i64 i = 0; i < rows; i++) {
                const auto same = Vec<T>(Vec<Bits>{} + bit_cast<Bits>(*from.row(i)));
                each_vector<T>(columns, [&](auto at) { at.store(to.row(i), same); });
            }
            return;
        }
        if (to.column_stride == 1 && from.column_stride && from.row_stride == 1 &&
            rows >= GROUP<T> && columns >= SIDE<T>)
            return transpose(to.data, to.row_stride, from.data, from.column_stride, rows, columns);
    }
    if (rows > columns && columns < SHORT_ROW)
        copy_rows(to.transposed(), from.transposed(), columns, rows);
    else copy_rows(to, from, rows, columns);
}

template void copy(Matrix<std::uint8_t>, Matrix<const std::uint8_t>, i64, i64);
template void copy(Matrix<std::uint16_t>, Matrix<const std::uint16_t>, i64, i64);
template void copy(Matrix<float>, Matrix<const float>, i64, i64);
template void copy(Matrix<double>, Matrix<const double>, i64, i64);

}  // namespace nf
