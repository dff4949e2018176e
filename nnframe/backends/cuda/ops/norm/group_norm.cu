// Group norm. Between the sums and their use, a warp works out what a group's channels share.
#include "channel_norm.cuh"

struct Groups : Tiling {
    int64 channels, group;  // the second: channels in one
    double per_element, eps;

    NF_INLINE int64 warp() const { return thread_index() / 32; }
    NF_INLINE bool leads() const { return threadIdx.x % 32 == 0 && warp() * group < images * channels; }

    // The total of `term(sums, image, channel, split)` over this warp's group.
    template <class Term>
    NF_INLINE Sums total(const Sums* partial, Term term) const {
        const int64 image = warp() * group / channels, first = warp() * group % channels;
        Sums sums = {};
        for (int64 i = threadIdx.x % 32; image < images && i < splits * group; i += 32) {
            const int64 split = i / group, c = first + i % group;
            sums = sums + term(partial[(image * splits + split) * channels + c], image, c, split);
        }
        return sum_team(sums, 32);
    }
};

// Each channel's sums are measured from its own first element, and move over to the group's.
template <class T>
NF_KERNEL group_moments(const T* x, const Sums* partial, T* means, T* variances, Groups p) {
    follow();
    double origin = 0;
    const Sums sums = p.total(partial, [&](Sums own, int64 image, int64 c, int64 split) {
        const T* firsts = x + image * p.rows * p.channels;
        origin = firsts[c - c % p.group];
        const double shift = firsts[c] - origin, moved = own[0] + (split ? 0 : p.rows * shift);
        return Sums{moved, own[1] + shift * (own[0] + moved)};
    });
    const double offset = sums[0] * p.per_element;
    if (!p.leads()) return;
    means[p.warp()] = origin + offset;
    variances[p.warp()] = nf::relu(sums[1] * p.per_element - offset * offset);
}

template <class T, int V, class P = Pack<T, V>>
NF_KERNEL normalize(const P* x, const P* weight, const P* bias, P* y, const T* means,
                    const T* variances, Groups p) {
    const Share<V> share(p);
    follow();
    P mean, scale = weight[share.pack], shift = bias[share.pack];
    NF_LANES(i, V) {
        const int64 own = share.statistic(i, p.group);
        mean[i] = means[own], scale[i] *= nf::rsqrt(variances[own] + T(p.eps));
    }
    share.template each_row<true>({x}, [] {}, [&](int64 at, auto& row) {
        auto [values] = row;
        NF_LANES(i, V) values[i] = (values[i] - mean[i]) * scale[i] + shift[i];
        y[at] = values;
    });
}

// A warp takes a group, for the means that the input's gradient needs, and then a channel.
template <class T>
NF_KERNEL group_sums(const T* weight, const T* variances, const Sums* partial, T* dweight, T* dbias,
                     Pack<T, 2>* levels, Groups p) {
    follow();
    const Sums sums = p.total(partial, [&](Sums own, int64, int64 c, int64) {
        return Sums{own[0] * weight[c], own[1] * weight[c]};
    });
    if (p.leads()) levels[p.warp()] = {T(sums[0] * p.per_element), T(sums[1] * p.per_element)};

    const int64 c = p.warp();
    Sums total = {};
    for (int64 i = threadIdx.x % 32; c < p.channels && i < p.images * p.splits; i += 32) {
        const Sums own = partial[i * p.channels + c];
        const T variance = variances[(i / p.splits * p.channels + c) / p.group];
        total = total + Sums{own[0], own[1] * nf::rsqrt(variance + T(p.eps))};
    }
    total = sum_team(total, 32);
    if (c < p.channels && threadIdx.x % 32 == 0) dbias[c] = total[0], dweight[c] = total[1];
}

template <class T, int V, class P = Pack<T, V>>
NF_KERNEL gradient(const P* g, const P* x, const P* weight, const T* means, const T* variances,
                   P* dx, const Pack<T, 2>* levels, Groups p) {
    const Share<V> share(p);
    follow();
    P gain = weight[share.pack], mean, inverse, level, slope;
    NF_LANES(i, V) {
        const int64 own = share.statistic(i, p.group);
        mean[i] = means[own], inverse[i] = nf::rsqrt(variances[own] + T(p.eps));
        level[i] = levels[own][0], slope[i] = levels[own][1] * inverse[i] * inverse[i];
    }
    share.template each_row<true>({g, x}, [] {}, [&](int64 at, auto& row) {
        auto [grads, values] = row;
        NF_LANES(i, V) {
            const T explained = level[i] + (values[i] - mean[i]) * slope[i];
            grads[i] = (grads[i] * gain[i] - explained) * inverse[i];
        }
        dx[at] = grads;
    });
}
