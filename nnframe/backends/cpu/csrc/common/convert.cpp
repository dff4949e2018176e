#include "convert.h"

#include "half.h"

namespace nf {
namespace {

struct Bool {
    std::uint8_t byte;

    template <class T>
    explicit Bool(T value) : byte(value != 0) {}
    int value() const { return byte != 0; }
};

template <class T>
constexpr bool IS_HALF = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

// As in PyTorch, a float reaches uint8 through int64 and the other narrow types through int32.
template <class To, class From>
NF_INLINE To cast(From x) {
    if constexpr (std::is_class_v<From>) return cast<To>(x.value());
    else if constexpr (!std::is_floating_point_v<From> || !std::is_integral_v<To>) return To(x);
    else if constexpr (std::is_signed_v<To> && sizeof(To) < 8) return To(std::int32_t(x));
    else return To(i64(x));
}

template <class To, class From>
NF_INLINE void convert_vectors(To* to, const From* from, i64 count) {
    constexpr i64 STEP = VECTOR_BYTES / std::min(sizeof(To), sizeof(From));
    const i64 whole = count & -STEP;
    NF_INDEPENDENT
    for (i64 j = 0; j < whole; j++) to[j] = cast<To>(from[j]);
    each_scalar(whole, count, [&](i64 j) { to[j] = cast<To>(from[j]); });
}

#if defined(__AVX2__)  // every such processor has F16C too
NF_INLINE void convert_vectors(float* to, const Float16* from, i64 count) {
    i64 j = 0;
    for (; j + LANES<float> <= count; j += LANES<float>) store(to + j, load_wide(from + j));
    each_scalar(j, count, [&](i64 j) { to[j] = from[j].value(); });
}

__attribute__((target("f16c"))) void convert_vectors(Float16* to, const float* from, i64 count) {
    i64 j = 0;
    for (; j + 8 <= count; j += 8)
        _mm_storeu_si128(reinterpret_cast<__m128i*>(to + j),
                         _mm256_cvtps_ph(_mm256_loadu_ps(from + j), _MM_FROUND_TO_NEAREST_INT));
    each_scalar(j, count, [&](i64 j) { to[j] = Float16(from[j]); });
}
#endif

// Half precision is only converted to and from float32, which the other dtypes pass through.
template <class To, class From>
NF_OUTLINE void convert_run(void* target, const void* source, i64 count) {
    To* to = static_cast<To*>(target);
    const From* from = static_cast<const From*>(source);
    constexpr bool HAS_FLOAT = std::is_same_v<To, float> || std::is_same_v<From, float>;
    if constexpr (HAS_FLOAT || !(IS_HALF<To> || IS_HALF<From>)) {
        convert_vectors(to, from, count);
    } else {
        constexpr i64 LENGTH = 512;
        alignas(CACHE_LINE) float wide[LENGTH];
        for (i64 j = 0; j < count; j += LENGTH) {
            convert_run<float, From>(wide, from + j, std::min(LENGTH, count - j));
            convert_run<To, float>(to + j, wide, std::min(LENGTH, count - j));
        }
    }
}

template <class... T>
struct Runs {
    template <class To>
    static constexpr Convert::Run INTO[] = {
        (std::is_same_v<To, T> ? nullptr : convert_run<To, T>)...};
    static constexpr const Convert::Run* TABLE[] = {INTO<T>...};
};

using AllRuns = Runs<Bool, std::uint8_t, std::int8_t, std::int16_t, std::int32_t, i64, Float16,
                     BFloat16, float, double>;

template <class T>
void copy_as(UntypedMatrix to, UntypedMatrix from, i64 rows, i64 columns) {
    copy<T>({static_cast<T*>(to.data), to.row_stride, to.column_stride},
            {static_cast<T*>(from.data), from.row_stride, from.column_stride}, rows, columns);
}

// Copying moves bits, so integers can pass for floats.
void copy_bits(i64 size, UntypedMatrix to, UntypedMatrix from, i64 rows, i64 columns) {
    if (size == 4) copy_as<float>(to, from, rows, columns);
    else if (size == 8) copy_as<double>(to, from, rows, columns);
    else if (size == 2) copy_as<std::uint16_t>(to, from, rows, columns);
    else copy_as<std::uint8_t>(to, from, rows, columns);
}

UntypedMatrix part(UntypedMatrix m, i64 size, i64 i, i64 j) {
    m.data = static_cast<char*>(m.data) + (i * m.row_stride + j * m.column_stride) * size;
    return m;
}

bool is_contiguous(UntypedMatrix m, i64 rows, i64 columns) {
    return (columns == 1 || m.column_stride == 1) && (rows == 1 || m.row_stride == columns);
}

}  // namespace

Convert::Convert(DType to, DType from)
    : run(AllRuns::TABLE[to][from]), to_size(item_size(to)), from_size(item_size(from)) {}

void Convert::operator()(UntypedMatrix to, UntypedMatrix from, i64 rows, i64 columns) const {
    constexpr i64 LONG_ROW = 32;
    if (is_contiguous(to, rows, columns) && is_contiguous(from, rows, columns)) {
        if (run) return run(to.data, from.data, rows * columns);
        return copy_bits(to_size, {to.data, 0}, {from.data, 0}, 1, rows * columns);
    }
    if (!run) return copy_bits(to_size, to, from, rows, columns);
    if (to.column_stride != 1 || from.column_stride != 1 || columns < LONG_ROW)
        return through_buffers(to, from, rows, columns);
    for (i64 i = 0; i < rows; i++)
        run(part(to, to_size, i, 0).data, part(from, from_size, i, 0).data, columns);
}

// An element that is broadcast along a row is converted once.
void Convert::through_buffers(UntypedMatrix to, UntypedMatrix from, i64 rows, i64 columns) const {
    constexpr i64 TILE = 2048;
    alignas(CACHE_LINE) char gathered[TILE * sizeof(i64)], converted[TILE * sizeof(i64)];
    const bool varies = from.column_stride;
    const i64 width = varies ? std::min(columns, TILE) : columns;
    const i64 height = varies ? TILE / width : TILE;
    for (i64 i = 0; i < rows; i += height)
        for (i64 j = 0; j < columns; j += width) {
            const i64 down = std::min(height, rows - i), across = std::min(width, columns - j);
            const i64 distinct = varies ? across : 1;
            UntypedMatrix source = part(from, from_size, i, j), target = part(to, to_size, i, j);
            if (!is_contiguous(source, down, distinct)) {
                copy_bits(from_size, {gathered, distinct}, source, down, distinct);
                source.data = gathered;
            }
            const bool is_direct = varies && is_contiguous(target, down, across);
            run(is_direct ? target.data : converted, source.data, down * distinct);
            if (!is_direct) copy_bits(to_size, target, {converted, distinct, varies}, down, across);
        }
}

}  // namespace nf
