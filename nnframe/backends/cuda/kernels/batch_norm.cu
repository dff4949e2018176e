// Batch norm of a (rows, channels) matrix, V channels a thread. Each pass is two launches on one
// grid: the first leaves two sums for each channel and block, which the second adds up and uses.
#include "epilogue.cuh"

template <int V>
struct Sums {
    double first[V], second[V];

    NF_INLINE Sums operator+(Sums other) const {
        NF_LANES(i, V) other.first[i] += first[i], other.second[i] += second[i];
        return other;
    }
};

// A block covers `columns` packs of channels, and one in `splits` of the rows.
struct Tiling {
    int64 rows, packs, columns, splits;
};

// One thread's share: a pack of channels, and some of its rows.
struct Share : Tiling {
    int64 pack, split;
    int team, member;  // the threads of the block that have the same pack

    NF_INLINE explicit Share(Tiling tiling) : Tiling(tiling) {
        team = THREADS / int(columns), member = threadIdx.x / int(columns);
        split = blockIdx.x % uint32(splits);
        pack = blockIdx.x / uint32(splits) * columns + threadIdx.x % int(columns);
    }

    NF_INLINE bool idle() const { return pack >= packs; }
    NF_INLINE bool leads() const { return split == 0 && member == 0; }
    NF_INLINE int64 first_row() const { return split * team + member; }

    template <class Visit>
    NF_INLINE void each_row(Visit visit) const {
#pragma unroll 4
        for (int64 row = first_row(); row < rows; row += splits * team) visit(row * packs + pack);
    }

    template <int V>
    NF_INLINE void publish(Sums<V> sums, Sums<V>* partial) const {
        sums = sum_team(sums, team, columns);
        if (member == 0 && !idle()) partial[split * packs + pack] = sums;
    }

    template <int V>
    NF_INLINE Sums<V> total(const Sums<V>* partial) const {
        Sums<V> sums = {};
#pragma unroll 4
        for (int64 i = member; i < splits && !idle(); i += team)
            sums = sums + partial[i * packs + pack];
        return sum_team(sums, team, columns);
    }
};

// The sums of x and its square, measured from the first row. A thread measures from its own first
// element instead, and moves its sums over in float64, so that a large mean costs no digits.
template <class T, int V>
NF_KERNEL moments(const Pack<T, V>* x, Sums<V>* partial, Tiling tiling) {
    follow();
    const Share share(tiling);
    Sums<V> sums = {};
    if (!share.idle() && share.first_row() < share.rows) {
        const Pack<T, V> origin = x[share.pack];
        const Pack<T, V> own = x[share.first_row() * share.packs + share.pack];
        Compute<T> first[V] = {}, second[V] = {};
        int64 count = 0;
        share.each_row([&](int64 at) {
            const Pack<T, V> values = x[at];
            NF_LANES(i, V) {
                const auto deviation = widen(values[i]) - widen(own[i]);
                first[i] += deviation;
                second[i] += deviation * deviation;
            }
            count++;
        });
        NF_LANES(i, V) {
            const double shift = double(widen(own[i])) - widen(origin[i]);
            sums.first[i] = first[i] + count * shift;
            sums.second[i] = second[i] + shift * (first[i] + sums.first[i]);
        }
    }
    share.publish(sums, partial);
}

template <class T, int V, class W = Compute<T>>
NF_KERNEL normalize(const Pack<T, V>* x, const W* weight, const W* bias, const T* addend,
                    const T* gate, Pack<T, V>* __restrict__ y, W* means, W* variances,
                    const Sums<V>* partial, Tiling tiling, double eps, int64 relu) {
    follow();
    const Share share(tiling);
    const Sums<V> sums = share.total(partial);
    if (share.idle()) return;
    const double per_row = 1.0 / share.rows;
    W mean[V], scale[V], shift[V];
    NF_LANES(i, V) {
        const int64 channel = share.pack * V + i;
        const double offset = sums.first[i] * per_row;
        const W variance = nf::relu(sums.second[i] * per_row - offset * offset);
        mean[i] = widen(x[share.pack][i]) + offset;
        scale[i] = weight[channel] * nf::rsqrt(variance + W(eps));
        shift[i] = bias[channel];
        if (share.leads()) means[channel] = mean[i], variances[channel] = variance;
    }
    share.each_row([&](int64 at) {
        Pack<T, V> values = x[at];
        NF_LANES(i, V) values[i] = convert<T>((widen(values[i]) - mean[i]) * scale[i] + shift[i]);
        y[at] = Epilogue<T>{addend, gate, relu != 0}(values, at * V);
    });
}

// The sums of g and of g * (x - mean).
template <class T, int V, class W = Compute<T>>
NF_KERNEL gradient_sums(const Pack<T, V>* g, const Pack<T, V>* x, const Pack<W, V>* means,
                        Sums<V>* partial, Tiling tiling) {
    follow();
    const Share share(tiling);
    Sums<V> sums = {};
    if (!share.idle()) {
        const Pack<W, V> mean = means[share.pack];
        W first[V] = {}, second[V] = {};
        share.each_row([&](int64 at) {
            const Pack<T, V> grads = g[at], values = x[at];
            NF_LANES(i, V) {
                first[i] += widen(grads[i]);
                second[i] += widen(grads[i]) * (widen(values[i]) - mean[i]);
            }
        });
        NF_LANES(i, V) sums.first[i] = first[i], sums.second[i] = second[i];
    }
    share.publish(sums, partial);
}

template <class T, int V, class W = Compute<T>>
NF_KERNEL gradient(const Pack<T, V>* g, const Pack<T, V>* x,
                   const W* weight, const W* means, const W* variances, Pack<T, V>* __restrict__ dx,
                   W* dweight, W* dbias, const Sums<V>* partial, Tiling tiling, double eps) {
    follow();
    const Share share(tiling);
    const Sums<V> sums = share.total(partial);
    if (share.idle()) return;
    const double per_row = 1.0 / share.rows;
    W mean[V], scale[V], level[V], slope[V];
    NF_LANES(i, V) {
        const int64 channel = share.pack * V + i;
        const W inverse = nf::rsqrt(variances[channel] + W(eps));
        mean[i] = means[channel];
        scale[i] = weight[channel] * inverse;
        level[i] = sums.first[i] * per_row;
        slope[i] = sums.second[i] * per_row * inverse * inverse;
        if (share.leads()) {
            dweight[channel] = sums.second[i] * inverse;
            dbias[channel] = sums.first[i];
        }
    }
    share.each_row([&](int64 at) {
        Pack<T, V> grads = g[at], values = x[at];
        NF_LANES(i, V) {
            const W explained = level[i] + (widen(values[i]) - mean[i]) * slope[i];
            grads[i] = convert<T>((widen(grads[i]) - explained) * scale[i]);
        }
        dx[at] = grads;
    });
}
