// Strided matrix views, and the copies and transposes that kernels pack with.
#pragma once

#include "../kernel.h"

namespace nf {

template <class T>
struct Matrix {
    T* data;
    i64 row_stride, column_stride = 1;  // in elements

    T* row(i64 i) const { return data + i * row_stride; }
    Matrix from(i64 i, i64 j) const {
        return {row(i) + j * column_stride, row_stride, column_stride};
    }
    Matrix transposed() const { return {data, column_stride, row_stride}; }
    bool operator==(Matrix m) const {
        return data == m.data && row_stride == m.row_stride && column_stride == m.column_stride;
    }
    operator Matrix<const T>() const { return {data, row_stride, column_stride}; }
};

// Rounds a row's length up to an odd number of cache lines, which avoids cache set conflicts.
template <class T>
constexpr i64 padded_stride(i64 count) {
    constexpr i64 LINE = CACHE_LINE / sizeof(T);
    return (ceil_div(count, LINE) | 1) * LINE;
}

// Prefetches a range of memory, a part at each of `steps` calls, so that the latency overlaps with
// arithmetic. The addresses need not be valid.
class Prefetcher {
public:
    Prefetcher() = default;
    Prefetcher(const void* begin, const void* end, i64 steps)
        : next(Word(begin)), lines(ceil_div(Word(end) - Word(begin), CACHE_LINE * steps)) {}

    void step() {
        for (i64 i = 0; i < lines; i++, next += CACHE_LINE)
            __builtin_prefetch(reinterpret_cast<void*>(next), 0, 2);
    }

private:
    Word next;
    i64 lines;
};

template <class T>
struct TypeIdentity {
    using type = T;
};

// Copies floats, doubles, uint8s or uint16s. It is vectorised if both sides' rows are contiguous,
// and for the first two also if it transposes.
template <class T>
void copy(Matrix<T> to, Matrix<const typename TypeIdentity<T>::type> from, i64 rows, i64 columns);

// Returns the offset of the element with this row-major `index` in a strided array.
inline i64 offset_of(i64 index, const std::vector<i64>& sizes, const std::vector<i64>& strides) {
    i64 offset = 0;
    for (size_t axis = sizes.size(); axis--; index /= sizes[axis])
        offset += index % sizes[axis] * strides[axis];
    return offset;
}

inline i64 product_of(const std::vector<i64>& sizes) {
    i64 product = 1;
    for (i64 size : sizes) product *= size;
    return product;
}

}  // namespace nf
