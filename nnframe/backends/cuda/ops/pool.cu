// Pooling of channels-last images, V channels a thread. Gradients gather, so they need no atomics.
#include "common.cuh"

struct Range {
    int64 begin, end;
};

// How `out` windows lie along `size` inputs. With kernel 0 they share the inputs out evenly.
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

    // Calls `visit(input, pixel)` for each tap of an output, in scan order. The members of a
    // team share the columns out.
    template <class Visit>
    NF_INLINE void each_tap(int64 n, int member, int team, Visit visit) const {
        const int64 c = peel(n, packs);
        const Range columns = width.taps(peel(n, width.out));
        const Range rows = height.taps(peel(n, height.out));
        for (int64 h = rows.begin; h < rows.end; h += height.dilation) {
            const int64 first = columns.begin + member * width.dilation;
            for (int64 w = first; w < columns.end; w += team * width.dilation) {
                const int64 pixel = h * width.size + w;
                visit((n * height.size * width.size + pixel) * packs + c, pixel);
            }
        }
    }

    // Calls `visit(output, pixel)` for each window that has an input as a tap.
    template <class Visit>
    NF_INLINE void each_window(int64 n, Visit visit) const {
        const int64 c = peel(n, packs), w = peel(n, width.size), h = peel(n, height.size);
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
    NF_LANES(i, V) result[i] = convert<T>(wide[i] * scale);
    return result;
}

template <class T, int V>
NF_KERNEL max_pool(const Pack<T, V>* x, Pack<T, V>* y, Pack<int32, V>* index, Pooling pooling) {
    follow();
    NF_EACH(output, pooling.outputs()) {
        Pack<Compute<T>, V> best;
        Pack<int32, V> where;
        NF_LANES(i, V) best[i] = -infinity<Compute<T>>(), where[i] = -1;
        pooling.each_tap(output, 0, 1, [&](int64 input, int32 pixel) {
            const Pack<T, V> taps = x[input];
            NF_LANES(i, V) {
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
    follow();
    NF_EACH(input, pooling.inputs()) {
        Pack<Compute<T>, V> sum = {};
        pooling.each_window(input, [&](int64 output, int32 pixel) {
            const Pack<T, V> grads = g[output];
            const Pack<int32, V> where = index[output];
            NF_LANES(i, V) if (where[i] == pixel) sum[i] += widen(grads[i]);
        });
        dx[input] = narrowed<T, V>(sum);
    }
}

// Where each input lies in exactly one window, a thread can write that whole window.
template <class T, int V>
NF_KERNEL max_unpool(const Pack<T, V>* g, const Pack<int32, V>* index, Pack<T, V>* dx,
                     Pooling pooling) {
    follow();
    NF_EACH(output, pooling.outputs()) {
        const Pack<T, V> grads = g[output];
        const Pack<int32, V> where = index[output];
        pooling.each_tap(output, 0, 1, [&](int64 input, int32 pixel) {
            Pack<T, V> own;
            NF_LANES(i, V) own[i] = where[i] == pixel ? grads[i] : T();
            dx[input] = own;
        });
    }
}

// A window may be a whole image, so a team takes it, and sums carry their rounding error (Kahan).
template <class T, int V>
NF_KERNEL sum_pool(const Pack<T, V>* x, Pack<T, V>* y, Pooling pooling, double scale, int64 team) {
    follow();
    const int teams = THREADS / int(team), member = threadIdx.x / teams;
    const int64 output = int64(blockIdx.x) * teams + threadIdx.x % teams;
    Pack<Compute<T>, V> sum = {}, lost = {};
    if (output < pooling.outputs()) {
        pooling.each_tap(output, member, team, [&](int64 input, int64) {
            const Pack<T, V> taps = x[input];
            NF_LANES(i, V) {
                const auto term = widen(taps[i]) + lost[i], total = sum[i] + term;
                lost[i] = isfinite(total) ? term - (total - sum[i]) : 0;
                sum[i] = total;
            }
        });
    }
    NF_LANES(i, V) sum[i] = sum_team(sum[i], team, teams);
    if (output < pooling.outputs() && member == 0) y[output] = narrowed<T, V>(sum, scale);
}

template <class T, int V>
NF_KERNEL sum_pool_grad(const Pack<T, V>* g, Pack<T, V>* dx, Pooling pooling, double scale) {
    follow();
    NF_EACH(input, pooling.inputs()) {
        Pack<Compute<T>, V> sum = {};
        pooling.each_window(input, [&](int64 output, int64) {
            const Pack<T, V> grads = g[output];
            NF_LANES(i, V) sum[i] += widen(grads[i]);
        });
        dx[input] = narrowed<T, V>(sum, scale);
    }
}
