#include "matrix.h"

#include "half.h"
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

struct Bool {
    std::uint8_t byte;

    template <class T>
    explicit Bool(T value) : byte(value != 0) {}
    int value() const { return byte != 0; }
};

template <class To, class From>
NF_INLINE To cast(From x) {
    if constexpr (std::is_class_v<From>) return cast<To>(x.value());
    else if constexpr (std::is_integral_v<To>) return To(i64(x));  // narrow types wrap
    else return To(x);
}

template <class To, class From>
void convert_run(To* to, const From* from, i64 count) {
    for (i64 j = 0; j < count; j++) to[j] = cast<To>(from[j]);
}

#if defined(__AVX2__)  // every such processor has F16C too
void convert_run(float* to, const Float16* from, i64 count) {
    i64 j = 0;
    for (; j + LANES<float> <= count; j += LANES<float>) store(to + j, load_wide(from + j));
    convert_run<float>(to + j, from + j, count - j);
}

__attribute__((target("f16c"))) void convert_run(Float16* to, const float* from, i64 count) {
    i64 j = 0;
    for (; j + 8 <= count; j += 8)
        _mm_storeu_si128(reinterpret_cast<__m128i*>(to + j),
                         _mm256_cvtps_ph(_mm256_loadu_ps(from + j), _MM_FROUND_TO_NEAREST_INT));
    convert_run<Float16>(to + j, from + j, count - j);
}
#endif

template <class To, class From>
void convert(Matrix<To> to, Matrix<const From> from, i64 rows, i64 columns) {
    for (i64 i = 0; i < rows; i++) {
        To* target = to.row(i);
        const From* source = from.row(i);
        if (to.column_stride == 1 && from.column_stride == 1) {
            convert_run(target, source, columns);
        } else if (to.column_stride == 1 && from.column_stride == 0) {
            std::fill_n(target, columns, cast<To>(*source));
        } else {
            for (i64 j = 0; j < columns; j++)
                target[j * to.column_stride] = cast<To>(source[j * from.column_stride]);
        }
    }
}

template <class To, class From>
void convert_untyped(UntypedMatrix to, UntypedMatrix from, i64 rows, i64 columns) {
    Matrix<To> target{static_cast<To*>(to.data), to.row_stride, to.column_stride};
    Matrix<const From> source{static_cast<From*>(from.data), from.row_stride, from.column_stride};
    if constexpr (std::is_same_v<To, From> && std::is_floating_point_v<To>)
        copy(target, source, rows, columns);
    else convert(target, source, rows, columns);
}

template <class Wide, class... Any>
Convert converter_among(DType any, bool to_wide) {
    constexpr Convert widening[] = {convert_untyped<Wide, Any>...};
    constexpr Convert narrowing[] = {convert_untyped<Any, Wide>...};
    return to_wide ? widening[any] : narrowing[any];
}

template <class Wide>
Convert converter_with(DType any, bool to_wide) {
    return converter_among<Wide, Bool, std::uint8_t, std::int8_t, std::int16_t, std::int32_t, i64,
                           Float16, BFloat16, float, double>(any, to_wide);
}

}  // namespace

template <class T>
void copy(Matrix<T> to, Matrix<const typename TypeIdentity<T>::type> from, i64 rows, i64 columns) {
    if (to.column_stride != 1 && to.row_stride == 1 && rows > 1)
        return copy(to.transposed(), from.transposed(), columns, rows);
    if (to.column_stride == 1 && from.column_stride == 1) {
        for (i64 i = 0; i < rows; i++)
            each_vector<T>(columns, [&](auto at) { at.store(to.row(i), at.load(from.row(i))); });
    } else if (to.column_stride == 1 && from.column_stride == 0) {
        for (i64 i = 0; i < rows; i++) std::fill_n(to.row(i), columns, T(*from.row(i)));
    } else if (to.column_stride == 1 && from.row_stride == 1 && rows >= GROUP<T> &&
               columns >= SIDE<T>) {
        transpose(to.data, to.row_stride, from.data, from.column_stride, rows, columns);
    } else if (rows > columns && columns < SIDE<T>) {
        convert(to.transposed(), from.transposed(), columns, rows);
    } else {
        convert(to, from, rows, columns);
    }
}

template void copy(Matrix<float>, Matrix<const float>, i64, i64);
template void copy(Matrix<double>, Matrix<const double>, i64, i64);

Convert converter(DType to, DType from) {
    if (to == from) {  // copying moves bits, so integers can pass for floats
        const i64 size = item_size(to);
        return size == 1   ? convert_untyped<std::uint8_t, std::uint8_t>
               : size == 2 ? convert_untyped<std::int16_t, std::int16_t>
               : size == 4 ? convert_untyped<float, float>
                           : convert_untyped<double, double>;
    }
    bool to_wide = to == FLOAT32 || to == FLOAT64 || to == INT64;
    DType wide = to_wide ? to : from, any = to_wide ? from : to;
    if (wide == FLOAT32) return converter_with<float>(any, to_wide);
    if (wide == FLOAT64) return converter_with<double>(any, to_wide);
    return converter_with<i64>(any, to_wide);
}

}  // namespace nf
