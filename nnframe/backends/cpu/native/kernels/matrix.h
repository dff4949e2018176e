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
    operator Matrix<const T>() const { return {data, row_step, column_step}; }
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
