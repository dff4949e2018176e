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

    // The windows that reach over any input from `first` to `last`. Dilated ones may still miss it.
    NF_INLINE Range windows(int64 first, int64 last) const {
        if (kernel == 0) return {first * out / size, min(((last + 1) * out + size - 1) / size, out)};
        const int64 lowest = max(first + padding - (kernel - 1) * dilation, 0ll);
        return {(lowest + stride - 1) / stride, min((last + padding) / stride + 1, out)};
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

    // Calls `visit(output)` for each window that has an input as a tap.
    template <class Visit>
    NF_INLINE void each_window(int64 n, Visit visit) const {
        const int64 c = unravel(n, packs), w = unravel(n, width.size), h = unravel(n, height.size);
        const Range rows = height.windows(h, h), columns = width.windows(w, w);
        for (int64 row = rows.begin; row < rows.end; row++) {
            for (int64 column = columns.begin; column < columns.end; column++) {
                if (!height.touches(row, h) || !width.touches(column, w)) continue;
                const int64 window = (n * height.out + row) * width.out + column;
                visit(window * packs + c);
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

// A thread takes 2 x 2 inputs, which share most of their windows.
template <class T, int V>
NF_KERNEL max_pool_grad(const Pack<T, V>* g, const Pack<int32, V>* index, Pack<T, V>* dx,
                        Pooling pooling) {
    grid_dependency_sync();
    const auto [batch, packs, height, width] = pooling;
    const int64 down = (height.size + 1) / 2, across = (width.size + 1) / 2;
    NF_GRID_STRIDE(tile, batch * down * across * packs) {
        int64 n = tile;
        const int64 c = unravel(n, packs), w = 2 * unravel(n, across), h = 2 * unravel(n, down);
        const Range rows = height.windows(h, h + 1), columns = width.windows(w, w + 1);
        int32 pixels[4];
        NF_UNROLL(k, 4) pixels[k] = (h + k / 2) * width.size + w + k % 2;
        Pack<Compute<T>, V> sums[4] = {};
        for (int64 row = rows.begin; row < rows.end; row++) {
            for (int64 column = columns.begin; column < columns.end; column++) {
                const int64 output = ((n * height.out + row) * width.out + column) * packs + c;
                const Pack<T, V> grads = g[output];
                const Pack<int32, V> where = index[output];
                NF_UNROLL(k, 4) NF_UNROLL(i, V) {
                    if (where[i] == pixels[k]) sums[k][i] += widen(grads[i]);
                }
            }
        }
        NF_UNROLL(k, 4) if (h + k / 2 < height.size && w + k % 2 < width.size)
            dx[(n * height.size * width.size + pixels[k]) * packs + c] = narrowed<T, V>(sums[k]);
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
        pooling.each_window(input, [&](int64 output) {
            const Pack<T, V> grads = g[output];
            NF_UNROLL(i, V) sum[i] += widen(grads[i]);
        });
        dx[input] = narrowed<T, V>(sum, scale);
    }
}
