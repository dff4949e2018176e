// Naive convolution and its two gradients, for cases that cuDNN declines: one thread sums one
// output, in float64.
#include "common.cuh"

struct Axis {
    int64 size, out, kernel, stride, padding, dilation;

    // The input that output `o` meets at tap `k`, or -1.
    NF_INLINE int64 input(int64 o, int64 k) const {
        const int64 i = o * stride - padding + k * dilation;
        return i >= 0 && i < size ? i : -1;
    }

    // The output that meets input `i` at tap `k`, or -1.
    NF_INLINE int64 output(int64 i, int64 k) const {
        const int64 reach = i + padding - k * dilation;
        return reach >= 0 && reach % stride == 0 && reach / stride < out ? reach / stride : -1;
    }
};

// All three tensors are channels-last. `channels` and `filters` are those of one group.
struct Convolution {
    int64 batch, groups, channels, filters;
    Axis height, width;

    NF_INLINE int64 x(int64 n, int64 h, int64 w, int64 group) const {
        return (((n * height.size + h) * width.size + w) * groups + group) * channels;
    }
    NF_INLINE int64 y(int64 n, int64 h, int64 w, int64 group) const {
        return (((n * height.out + h) * width.out + w) * groups + group) * filters;
    }
    NF_INLINE int64 weight(int64 group, int64 f, int64 r, int64 s) const {
        return (((group * filters + f) * height.kernel + r) * width.kernel + s) * channels;
    }
};

template <class T>
NF_KERNEL conv_fprop(const T* x, const T* weight, T* y, Convolution conv) {
    grid_dependency_sync();
    NF_GRID_STRIDE(i, conv.y(conv.batch, 0, 0, 0)) {
        int64 n = i;
        const int64 f = unravel(n, conv.filters), group = unravel(n, conv.groups);
        const int64 column = unravel(n, conv.width.out), row = unravel(n, conv.height.out);
        double sum = 0;
        for (int64 r = 0; r < conv.height.kernel; r++) {
            for (int64 s = 0; s < conv.width.kernel; s++) {
                const int64 h = conv.height.input(row, r), w = conv.width.input(column, s);
                if (h < 0 || w < 0) continue;
                const T* pixel = x + conv.x(n, h, w, group);
                const T* tap = weight + conv.weight(group, f, r, s);
                for (int64 c = 0; c < conv.channels; c++) sum += widen(pixel[c]) * widen(tap[c]);
            }
        }
        y[i] = convert<T>(sum);
    }
}

template <class T>
NF_KERNEL conv_dgrad(const T* g, const T* weight, T* dx, Convolution conv) {
    grid_dependency_sync();
    NF_GRID_STRIDE(i, conv.x(conv.batch, 0, 0, 0)) {
        int64 n = i;
        const int64 c = unravel(n, conv.channels), group = unravel(n, conv.groups);
        const int64 w = unravel(n, conv.width.size), h = unravel(n, conv.height.size);
        double sum = 0;
        for (int64 r = 0; r < conv.height.kernel; r++) {
            for (int64 s = 0; s < conv.width.kernel; s++) {
                const int64 row = conv.height.output(h, r), column = conv.width.output(w, s);
                if (row < 0 || column < 0) continue;
                const T* pixel = g + conv.y(n, row, column, group);
                for (int64 f = 0; f < conv.filters; f++)
                    sum += widen(pixel[f]) * widen(weight[conv.weight(group, f, r, s) + c]);
            }
        }
        dx[i] = convert<T>(sum);
    }
}

template <class T>
NF_KERNEL conv_wgrad(const T* g, const T* x, T* dweight, Convolution conv) {
    grid_dependency_sync();
    NF_GRID_STRIDE(i, conv.weight(conv.groups, 0, 0, 0)) {
        int64 group = i;
        const int64 c = unravel(group, conv.channels), s = unravel(group, conv.width.kernel);
        const int64 r = unravel(group, conv.height.kernel), f = unravel(group, conv.filters);
        double sum = 0;
        for (int64 pixel = 0; pixel < conv.batch * conv.height.out * conv.width.out; pixel++) {
            int64 n = pixel;
            const int64 column = unravel(n, conv.width.out), row = unravel(n, conv.height.out);
            const int64 h = conv.height.input(row, r), w = conv.width.input(column, s);
            if (h < 0 || w < 0) continue;
            const auto grad = widen(g[conv.y(n, row, column, group) + f]);
            sum += grad * widen(x[conv.x(n, h, w, group) + c]);
        }
        dweight[i] = convert<T>(sum);
    }
}
