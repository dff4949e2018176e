// Strided matrices, and copies between them: the way into and out of every kernel's own layout.
#pragma once

#include "../kernel.h"

namespace nf {

template <class T>
struct Matrix {
    T* data;
    i64 row_step, column_step = 1;  // in elements

    T* row(i64 i) const { return data + i * row_step; }
    Matrix from(i64 i, i64 j) const { return {row(i) + j * column_step, row_step, column_step}; }
    Matrix transposed() const { return {data, column_step, row_step}; }
    bool operator==(Matrix m) const {
        return data == m.data && row_step == m.row_step && column_step == m.column_step;
    }
    operator Matrix<const T>() const { return {data, row_step, column_step}; }
};

// At least `count` elements. Rows this far apart do not crowd into a few of the cache's sets.
template <class T>
constexpr i64 odd_lines(i64 count) {
    constexpr i64 LINE = CACHE_LINE / sizeof(T);
    return (ceil_div(count, LINE) | 1) * LINE;
}

// Brings memory that will be needed next towards the cache, a little at each of some steps, so that
// waiting for it overlaps with arithmetic. The addresses need not be valid.
class Lookahead {
public:
    Lookahead() = default;
    Lookahead(const void* begin, const void* end, i64 steps)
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
struct Exactly {
    using type = T;
};

// For float and double. Quick where each side has unit steps along either axis.
template <class T>
void copy(Matrix<T> to, Matrix<const typename Exactly<T>::type> from, i64 rows, i64 columns);

// In the order of nnframe.core.dtypes.ALL.
enum DType { BOOL, UINT8, INT8, INT16, INT32, INT64, FLOAT16, BFLOAT16, FLOAT32, FLOAT64 };

constexpr i64 item_size(DType dtype) {
    constexpr i64 sizes[] = {1, 1, 1, 2, 4, 8, 2, 2, 4, 8};
    return sizes[dtype];
}

// A matrix whose type of element is only known at run time.
struct Untyped {
    void* data;
    i64 row_step, column_step = 1;
};

using Convert = void (*)(Untyped to, Untyped from, i64 rows, i64 columns);

// Where the element numbered `index` in C order lies, in an array of these sizes and steps.
inline i64 offset_of(i64 index, const std::vector<i64>& sizes, const std::vector<i64>& steps) {
    i64 offset = 0;
    for (size_t axis = sizes.size(); axis--; index /= sizes[axis])
        offset += index % sizes[axis] * steps[axis];
    return offset;
}

inline i64 product_of(const std::vector<i64>& sizes) {
    i64 product = 1;
    for (i64 size : sizes) product *= size;
    return product;
}

// One of the two must be FLOAT32, FLOAT64 or INT64.
Convert converter(DType to, DType from);

}  // namespace nf
