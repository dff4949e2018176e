// Batch norm, to which the whole batch is one image.
#include "channel_norm.cuh"

// For splits that are too many for each block to add up. Their total replaces the first.
NF_KERNEL add_splits(Sums* partial, Tiling tiling) {
    const Share<1> share(tiling);
    follow();
    const Sums sums = share.total(partial);
    if (share.leads) partial[share.channel] = sums;
}

// `addend` may be null. The result is rounded before it is added, as separate ops would have it.
template <class T, int V, class W = Compute<T>, class P = Pack<T, V>>
NF_KERNEL normalize(const P* x, const W* weight, const W* bias, const P* addend, P* y, W* means,
                    W* variances, const Sums* partial, Tiling tiling, double per_row, double eps,
                    int64 relu) {
    struct Line {
        W mean, scale, shift;
        W unused;  // keeps the size a power of two
    };
    const Share<V> share(tiling);
    follow();
    Pack<Line, V> lines;
    const auto prepare = [&] {
        const int64 c = share.channel;
        const W origin = widen(reinterpret_cast<const T*>(x)[c]), gain = weight[c], shift = bias[c];
        const Sums sums = share.total(partial);
        const double offset = sums[0] * per_row;
        const W mean = origin + offset, variance = nf::relu(sums[1] * per_row - offset * offset);
        if (share.leads) means[c] = mean, variances[c] = variance;
        lines = share.spread(Line{mean, gain * nf::rsqrt(variance + W(eps)), shift});
    };
    share.template each_row<true>({x, addend ? addend : x}, prepare, [&](int64 at, auto& row) {
        auto [values, added] = row;
        NF_LANES(i, V) {
            W value = (widen(values[i]) - lines[i].mean) * lines[i].scale + lines[i].shift;
            if (addend) value = widen(convert<T>(value)) + widen(added[i]);
            values[i] = convert<T>(relu ? nf::relu(value) : value);
        }
        y[at] = values;
    });
}

// The gradient through the ReLU of a result of `normalize`, which is worked out again.
template <class T, class W>
NF_INLINE T rectified(T g, T x, W mean, W scale, W shift) {
    return widen(convert<T>((widen(x) - mean) * scale + shift)) <= 0 ? T() : g;
}

template <class T, int V, class W = Compute<T>, class P = Pack<T, V>, class Vector = Pack<W, V>>
NF_KERNEL rectified_sums(const P* g, const P* x, const Vector* weight, const Vector* means,
                         const Vector* variances, const Vector* bias, Sums* partial, Tiling tiling,
                         double eps) {
    const Share<V> share(tiling);
    follow();
    const Vector mean = means[share.pack], variance = variances[share.pack], shift = bias[share.pack];
    Vector scale = weight[share.pack];
    NF_LANES(i, V) scale[i] *= nf::rsqrt(variance[i] + W(eps));
    take_sums(share, {x, g}, means->lanes, 1, partial, [&](int64, auto& row) {
        auto [values, grads] = row;
        NF_LANES(i, V) grads[i] = rectified(grads[i], values[i], mean[i], scale[i], shift[i]);
        return grads;
    });
}

// Of (g + addend) where `gate` is positive, which it also stores. `addend` may be null.
template <class T, int V, class W = Compute<T>, class P = Pack<T, V>>
NF_KERNEL gated_sums(const P* g, const P* x, const W* means, const P* gate, const P* addend, P* gated,
                     Sums* partial, Tiling tiling) {
    const Share<V> share(tiling);
    follow();
    take_sums(share, {x, g, gate, addend ? addend : g}, means, 1, partial, [&](int64 at, auto& row) {
        auto [_, grads, gates, added] = row;
        NF_LANES(i, V) {
            const W sum = addend ? widen(grads[i]) + widen(added[i]) : widen(grads[i]);
            grads[i] = convert<T>(nf::gate(sum, widen(gates[i])));
        }
        return gated[at] = grads;
    });
}

// Only if RECTIFIED does it read `bias`.
template <class T, int V, bool RECTIFIED, class W = Compute<T>, class P = Pack<T, V>>
__global__ __launch_bounds__(THREADS, 2) void gradient(
    const P* g, const P* x, const W* weight, const W* means, const W* variances,
    const Pack<W, V>* bias, P* dx, W* dweight, W* dbias, const Sums* partial, Tiling tiling,
    double per_row, double eps) {
    struct Line {
        W mean, scale, level, slope;
    };
    const Share<V> share(tiling);
    follow();
    Pack<Line, V> lines;
    const Pack<W, V> shift = RECTIFIED ? bias[share.pack] : Pack<W, V>();
    const auto prepare = [&] {
        const int64 c = share.channel;
        const W mean = means[c], gain = weight[c], variance = variances[c];
        const Sums sums = share.total(partial);
        const W inverse = nf::rsqrt(variance + W(eps));
        if (share.leads) dweight[c] = sums[1] * inverse, dbias[c] = sums[0];
        const W level = sums[0] * per_row, slope = sums[1] * per_row * inverse * inverse;
        lines = share.spread(Line{mean, gain * inverse, level, slope});
    };
    share.template each_row<true>({g, x}, prepare, [&](int64 at, auto& row) {
        auto [grads, values] = row;
        NF_LANES(i, V) {
            const auto [mean, scale, level, slope] = lines[i];
            if (RECTIFIED) grads[i] = rectified(grads[i], values[i], mean, scale, shift[i]);
            const W explained = level + (widen(values[i]) - mean) * slope;
            grads[i] = convert<T>((widen(grads[i]) - explained) * scale);
        }
        dx[at] = grads;
    });
}
