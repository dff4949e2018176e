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
NF_KERNEL product(const T* a, const T* b, const T* bias, T* y, int64 batches, int64 rows,
                  int64 columns, int64 depth, Matrices left, Matrices right) {
    follow();
    NF_EACH(i, batches * rows * columns) {
        int64 batch = i;
        const int64 column = peel(batch, columns), row = peel(batch, rows);
        double sum = bias ? widen(bias[column]) : 0;
        for (int64 k = 0; k < depth; k++)
            sum += widen(a[left(batch, row, k)]) * widen(b[right(batch, column, k)]);
        y[i] = convert<T>(sum);
    }
}
