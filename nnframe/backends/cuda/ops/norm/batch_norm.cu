// Training-mode batch norm and its gradient on channels-last data, with fused add and ReLU. Each is
// a launch for partial sums and a launch that applies them; channel_norm.cuh has the tiling, for
// which the whole batch is one image.
#include "channel_norm.cuh"

// Runs between the two launches if there are too many partial sums for every block to add up. The
// total replaces the first of them.
NF_KERNEL add_splits(Sums* partial, Tiling tiling) {
    const ThreadSlice<1> slice(tiling);
    grid_dependency_sync();
    const Sums sums = slice.total(partial);
    if (slice.is_leader) partial[slice.channel] = sums;
}

// `addend` may be null. The normalized value is rounded to T before the add, as in unfused ops.
template <class T, int V, class W = Compute<T>, class P = Pack<T, V>>
NF_KERNEL normalize(const P* x, const W* weight, const W* bias, const P* addend, P* y, W* means,
                    W* variances, const Sums* partial, Tiling tiling, double per_row, double eps,
                    int64 relu) {
    struct Coefficients {
        W mean, scale, shift;
        W unused;  // keeps the size a power of two
    };
    const ThreadSlice<V> slice(tiling);
    grid_dependency_sync();
    Pack<Coefficients, V> coeffs;
    const auto prepare = [&] {
        const int64 c = slice.channel;
        const W origin = widen(reinterpret_cast<const T*>(x)[c]), gain = weight[c], shift = bias[c];
        const Sums sums = slice.total(partial);
        const double offset = sums[0] * per_row;
        const W mean = origin + offset, variance = nf::relu(sums[1] * per_row - offset * offset);
        if (slice.is_leader) means[c] = mean, variances[c] = variance;
        coeffs = slice.broadcast(Coefficients{mean, gain * nf::rsqrt(variance + W(eps)), shift});
    };
    slice.template each_row<true>({x, addend ? addend : x}, prepare, [&](int64 at, auto& row) {
        auto [values, added] = row;
        NF_UNROLL(i, V) {
            W value = (widen(values[i]) - coeffs[i].mean) * coeffs[i].scale + coeffs[i].shift;
            if (addend) value = widen(convert<T>(value)) + widen(added[i]);
            values[i] = convert<T>(relu ? nf::relu(value) : value);
        }
        y[at] = values;
    });
}

// ReLU backward, which recomputes the output of `normalize` and so need not read it.
template <class T, class W>
NF_INLINE T relu_backward(T g, T x, W mean, W scale, W shift) {
    return widen(convert<T>((widen(x) - mean) * scale + shift)) <= 0 ? T() : g;
}

template <class T, int V, class W = Compute<T>, class P = Pack<T, V>, class Vector = Pack<W, V>>
NF_KERNEL relu_grad_sums(const P* g, const P* x, const Vector* weight, const Vector* means,
                         const Vector* variances, const Vector* bias, Sums* partial, Tiling tiling,
                         double eps) {
    const ThreadSlice<V> slice(tiling);
    grid_dependency_sync();
    const Vector mean = means[slice.pack], variance = variances[slice.pack],
                 shift = bias[slice.pack];
    Vector scale = weight[slice.pack];
    NF_UNROLL(i, V) scale[i] *= nf::rsqrt(variance[i] + W(eps));
    partial_sums(slice, {x, g}, means->lanes, 1, partial, [&](int64, auto& row) {
        auto [values, grads] = row;
        NF_UNROLL(i, V) grads[i] = relu_backward(grads[i], values[i], mean[i], scale[i], shift[i]);
        return grads;
    });
}

// The partial sums for a gradient that is (g + addend) where `gate` is positive and 0 elsewhere.
// That gradient is stored in `gated`. `addend` may be null.
template <class T, int V, class W = Compute<T>, class P = Pack<T, V>>
NF_KERNEL gated_sums(const P* g, const P* x, const W* means, const P* gate, const P* addend,
                     P* gated, Sums* partial, Tiling tiling) {
    const ThreadSlice<V> slice(tiling);
    grid_dependency_sync();
    const auto grads_of = [&](int64 at, auto& row) {
        auto [_, grads, gates, added] = row;
        NF_UNROLL(i, V) {
            const W sum = addend ? widen(grads[i]) + widen(added[i]) : widen(grads[i]);
            grads[i] = convert<T>(nf::gate(sum, widen(gates[i])));
        }
        return gated[at] = grads;
    };
    partial_sums(slice, {x, g, gate, addend ? addend : g}, means, 1, partial, grads_of);
}

// The second launch of the backward pass. RECTIFIED fuses ReLU backward, and only then is `bias`
// read.
template <class T, int V, bool RECTIFIED, class W = Compute<T>, class P = Pack<T, V>>
__global__ __launch_bounds__(THREADS, 2) void gradient(
    const P* g, const P* x, const W* weight, const W* means, const W* variances,
    const Pack<W, V>* bias, P* dx, W* dweight, W* dbias, const Sums* partial, Tiling tiling,
    double per_row, double eps) {
    struct Coefficients {
        W mean, scale, mean_grad, slope;
    };
    const ThreadSlice<V> slice(tiling);
    grid_dependency_sync();
    Pack<Coefficients, V> coeffs;
    const Pack<W, V> shift = RECTIFIED ? bias[slice.pack] : Pack<W, V>();
    const auto prepare = [&] {
        const int64 c = slice.channel;
        const W mean = means[c], gain = weight[c], variance = variances[c];
        const Sums sums = slice.total(partial);
        const W inverse = nf::rsqrt(variance + W(eps));
        if (slice.is_leader) dweight[c] = sums[1] * inverse, dbias[c] = sums[0];
        const W mean_grad = sums[0] * per_row, slope = sums[1] * per_row * inverse * inverse;
        coeffs = slice.broadcast(Coefficients{mean, gain * inverse, mean_grad, slope});
    };
    slice.template each_row<true>({g, x}, prepare, [&](int64 at, auto& row) {
        auto [grads, values] = row;
        NF_UNROLL(i, V) {
            const auto [mean, scale, mean_grad, slope] = coeffs[i];
            if (RECTIFIED) grads[i] = relu_backward(grads[i], values[i], mean, scale, shift[i]);
            const W explained = mean_grad + (widen(values[i]) - mean) * slope;
            grads[i] = convert<T>((widen(grads[i]) - explained) * scale);
        }
        dx[at] = grads;
    });
}
