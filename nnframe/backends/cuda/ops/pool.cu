// Max and sum pooling of channels-last images, and their gradients. A thread takes V channels of
// one output. The gradients gather from the windows that cover an input, so they need no atomics.
#include "common.cuh"

struct Range {
    int64 begin, end;
};

// The `out` windows along an axis of `size` inputs. A `kernel` of 0 means adaptive pooling.
struct Axis {
    int64 size, out, kernel, stride, padding, dilation;

    // The inputs that window `o` covers, which stand `dilation` apart.
    NF_INLINE Range taps(int64 o) const {
        if (kernel == 0) return {o * size / out, ((o + 1) * size + out - 1) / out};
        int64 begin = o * stride - padding, end = min(begin + kernel * dilation, size);
        if (begin < 0) begin += (dilation - 1 - begin) / dilation * dilation;
        return {begin, end};
    }

    // The windows that reach over input `i`. Dilated ones may still miss it.
    NF_INLINE Range windows(int64 i) const {
        if (kernel == 0) return {i * out / size, ((i + 1) * out + size - 1) / size};
        const int64 lowest = max(i + padding - (kernel - 1) * dilation, 0ll);
        return {(lowest + stride - 1) / stride, min((i + padding) / stride + 1, out)};
    }

    NF_INLINE bool touches(int64 o, int64 i) const {
        return dilation == 1 || (i + padding - o * stride) % dilation == 0;
    }
};

struct Pooling {
    int64 batch, packs;
    Axis height, width;

    NF_INLINE int64 inputs() const { return batch * height.size * width.size * packs; }
    NF_INLINE int64 outputs() const { return batch * height.out * width.out * packs; }

    // Calls `visit(input, pixel)` for each tap of an output, in scan order. The threads of a group
    // divide the columns among them.
    template <class Visit>
    NF_INLINE void each_tap(int64 n, int rank, int group_size, Visit visit) const {
        const int64 c = unravel(n, packs);
        const Range columns = width.taps(unravel(n, width.out));
        const Range rows = height.taps(unravel(n, height.out));
        for (int64 h = rows.begin; h < rows.end; h += height.dilation) {
            const int64 first = columns.begin + rank * width.dilation;
            for (int64 w = first; w < columns.end; w += group_size * width.dilation) {
                const int64 pixel = h * width.size + w;
                visit((n * height.size * width.size + pixel) * packs + c, pixel);
            }
        }
    }

    // Calls `visit(output, pixel)` for each window that has an input as a tap.
    template <class Visit>
    NF_INLINE void each_window(int64 n, Visit visit) const {
        const int64 c = unravel(n, packs), w = unravel(n, width.size), h = unravel(n, height.size);
        const Range rows = height.windows(h), columns = width.windows(w);
        for (int64 row = rows.begin; row < rows.end; row++) {
            for (int64 column = columns.begin; column < columns.end; column++) {
                if (!height.touches(row, h) || !width.touches(column, w)) continue;
                const int64 window = (n * height.out + row) * width.out + column;
                visit(window * packs + c, h * width.size + w);
            }
        }
    }
};

template <class T, int V>
NF_INLINE Pack<T, V> narrowed(Pack<Compute<T>, V> wide, Compute<T> scale = 1) {
    Pack<T, V> result;
    NF_UNROLL(i, V) result[i] = convert<T>(wide[i] * scale);
    return result;
}

template <class T, int V>
NF_KERNEL max_pool(const Pack<T, V>* x, Pack<T, V>* y, Pack<int32, V>* index, Pooling pooling) {
    grid_dependency_sync();
    NF_GRID_STRIDE(output, pooling.outputs()) {
        Pack<Compute<T>, V> best;
        Pack<int32, V> where;
        NF_UNROLL(i, V) best[i] = -infinity<Compute<T>>(), where[i] = -1;
        pooling.each_tap(output, 0, 1, [&](int64 input, int32 pixel) {
            const Pack<T, V> taps = x[input];
            NF_UNROLL(i, V) {
                const auto tap = widen(taps[i]);
                if (tap > best[i] || tap != tap || where[i] < 0) best[i] = tap, where[i] = pixel;
            }
        });
        y[output] = narrowed<T, V>(best);
        index[output] = where;
    }
}

template <class T, int V>
NF_KERNEL max_pool_grad(const Pack<T, V>* g, const Pack<int32, V>* index, Pack<T, V>* dx,
                        Pooling pooling) {
    grid_dependency_sync();
    NF_GRID_STRIDE(input, pooling.inputs()) {
        Pack<Compute<T>, V> sum = {};
        pooling.each_window(input, [&](int64 output, int32 pixel) {
            const Pack<T, V> grads = g[output];
            const Pack<int32, V> where = index[output];
            NF_UNROLL(i, V) if (where[i] == pixel) sum[i] += widen(grads[i]);
        });
        dx[input] = narrowed<T, V>(sum);
    }
}

// The gradient if each input lies in exactly one window: a thread writes a whole window.
template <class T, int V>
NF_KERNEL max_pool_grad_disjoint(const Pack<T, V>* g, const Pack<int32, V>* index, Pack<T, V>* dx,
                     Pooling pooling) {
    grid_dependency_sync();
    NF_GRID_STRIDE(output, pooling.outputs()) {
        const Pack<T, V> grads = g[output];
        const Pack<int32, V> where = index[output];
        pooling.each_tap(output, 0, 1, [&](int64 input, int32 pixel) {
            Pack<T, V> own;
            NF_UNROLL(i, V) own[i] = where[i] == pixel ? grads[i] : T();
            dx[input] = own;
        });
    }
}

// A window may be a whole image, so a group of threads takes it, with Kahan summation.
template <class T, int V>
NF_KERNEL sum_pool(const Pack<T, V>* x, Pack<T, V>* y, Pooling pooling, double scale,
                   int64 group_size) {
    grid_dependency_sync();
    const int groups = THREADS / int(group_size), rank = threadIdx.x / groups;
    const int64 output = int64(blockIdx.x) * groups + threadIdx.x % groups;
    Pack<Compute<T>, V> sum = {}, compensation = {};
    if (output < pooling.outputs()) {
        pooling.each_tap(output, rank, group_size, [&](int64 input, int64) {
            const Pack<T, V> taps = x[input];
            NF_UNROLL(i, V) {
                const auto term = widen(taps[i]) + compensation[i], total = sum[i] + term;
                compensation[i] = isfinite(total) ? term - (total - sum[i]) : 0;
                sum[i] = total;
            }
        });
    }
    NF_UNROLL(i, V) sum[i] = group_sum(sum[i], group_size, groups);
    if (output < pooling.outputs() && rank == 0) y[output] = narrowed<T, V>(sum, scale);
}

template <class T, int V>
NF_KERNEL sum_pool_grad(const Pack<T, V>* g, Pack<T, V>* dx, Pooling pooling, double scale) {
    grid_dependency_sync();
    NF_GRID_STRIDE(input, pooling.inputs()) {
        Pack<Compute<T>, V> sum = {};
        pooling.each_window(input, [&](int64 output, int64) {
            const Pack<T, V> grads = g[output];
            NF_UNROLL(i, V) sum[i] += widen(grads[i]);
        });
        dx[input] = narrowed<T, V>(sum, scale);
    }
}
