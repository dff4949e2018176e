// The naive GEMM, for cases that cuBLASLt declines: one thread sums one output, in float64.
#include "common.cuh"

struct Matrices {
    int64 batch_stride, stride, depth_stride;
    NF_INLINE int64 operator()(int64 batch, int64 i, int64 k) const {
        return batch * batch_stride + i * stride + k * depth_stride;
    }
};

// `bias` may be null.
template <class T>
NF_KERNEL naive_gemm(const T* a, const T* b, const T* bias, T* y, int64 batches, int64 rows,
                     int64 columns, int64 depth, Matrices left, Matrices right) {
    grid_dependency_sync();
    NF_GRID_STRIDE(i, batches * rows * columns) {
        int64 batch = i;
        const int64 column = unravel(batch, columns), row = unravel(batch, rows);
        double sum = bias ? widen(bias[column]) : 0;
        for (int64 k = 0; k < depth; k++)
            sum += widen(a[left(batch, row, k)]) * widen(b[right(batch, column, k)]);
        y[i] = convert<T>(sum);
    }
}
