// Group norm and its gradient on channels-last data, in three launches each: partial sums for each
// channel (see channel_norm.cuh), a warp for each group that combines them, and an elementwise
// pass.
#include "channel_norm.cuh"

struct Groups : Tiling {
    int64 channels, group;  // `group` is the number of channels in a group
    double per_element, eps;

    NF_INLINE int64 warp() const { return thread_index() / 32; }
    NF_INLINE bool is_leader() const {
        return threadIdx.x % 32 == 0 && warp() * group < images * channels;
    }

    // Sums `term(sums, image, channel, split)` over this warp's group.
    template <class Term>
    NF_INLINE Sums total(const Sums* partial, Term term) const {
        const int64 image = warp() * group / channels, first = warp() * group % channels;
        Sums sums = {};
        for (int64 i = threadIdx.x % 32; image < images && i < splits * group; i += 32) {
            const int64 split = i / group, c = first + i % group;
            sums = sums + term(partial[(image * splits + split) * channels + c], image, c, split);
        }
        return group_sum(sums, 32);
    }
};

// Each channel's sums are shifted by its own first element, and are converted to the group's shift.
template <class T>
NF_KERNEL group_moments(const T* x, const Sums* partial, T* means, T* variances, Groups p) {
    grid_dependency_sync();
    double origin = 0;
    const Sums sums = p.total(partial, [&](Sums own, int64 image, int64 c, int64 split) {
        const T* firsts = x + image * p.rows * p.channels;
        origin = firsts[c - c % p.group];
        const double shift = firsts[c] - origin, moved = own[0] + (split ? 0 : p.rows * shift);
        return Sums{moved, own[1] + shift * (own[0] + moved)};
    });
    const double offset = sums[0] * p.per_element;
    if (!p.is_leader()) return;
    means[p.warp()] = origin + offset;
    variances[p.warp()] = nf::relu(sums[1] * p.per_element - offset * offset);
}

template <class T, int V, class P = Pack<T, V>>
NF_KERNEL normalize(const P* x, const P* weight, const P* bias, P* y, const T* means,
                    const T* variances, Groups p) {
    const ThreadSlice<V> slice(p);
    grid_dependency_sync();
    P mean, scale = weight[slice.pack], shift = bias[slice.pack];
    NF_UNROLL(i, V) {
        const int64 own = slice.statistic(i, p.group);
        mean[i] = means[own], scale[i] *= nf::rsqrt(variances[own] + T(p.eps));
    }
    slice.template each_row<true>({x}, [] {}, [&](int64 at, auto& row) {
        auto [values] = row;
        NF_UNROLL(i, V) values[i] = (values[i] - mean[i]) * scale[i] + shift[i];
        y[at] = values;
    });
}

// A warp first reduces a group, for the input's gradient, and then a channel, for the parameters'.
template <class T>
NF_KERNEL group_sums(const T* weight, const T* variances, const Sums* partial, T* dweight, T* dbias,
                     Pack<T, 2>* mean_grads, Groups p) {
    grid_dependency_sync();
    const Sums sums = p.total(partial, [&](Sums own, int64, int64 c, int64) {
        return Sums{own[0] * weight[c], own[1] * weight[c]};
    });
    if (p.is_leader())
        mean_grads[p.warp()] = {T(sums[0] * p.per_element), T(sums[1] * p.per_element)};

    const int64 c = p.warp();
    Sums total = {};
    for (int64 i = threadIdx.x % 32; c < p.channels && i < p.images * p.splits; i += 32) {
        const Sums own = partial[i * p.channels + c];
        const T variance = variances[(i / p.splits * p.channels + c) / p.group];
        total = total + Sums{own[0], own[1] * nf::rsqrt(variance + T(p.eps))};
    }
    total = group_sum(total, 32);
    if (c < p.channels && threadIdx.x % 32 == 0) dbias[c] = total[0], dweight[c] = total[1];
}

template <class T, int V, class P = Pack<T, V>>
NF_KERNEL gradient(const P* g, const P* x, const P* weight, const T* means, const T* variances,
                   P* dx, const Pack<T, 2>* mean_grads, Groups p) {
    const ThreadSlice<V> slice(p);
    grid_dependency_sync();
    P gain = weight[slice.pack], mean, inverse, mean_grad, slope;
    NF_UNROLL(i, V) {
        const int64 own = slice.statistic(i, p.group);
        mean[i] = means[own], inverse[i] = nf::rsqrt(variances[own] + T(p.eps));
        mean_grad[i] = mean_grads[own][0], slope[i] = mean_grads[own][1] * inverse[i] * inverse[i];
    }
    slice.template each_row<true>({g, x}, [] {}, [&](int64 at, auto& row) {
        auto [grads, values] = row;
        NF_UNROLL(i, V) {
            const T explained = mean_grad[i] + (values[i] - mean[i]) * slope[i];
            grads[i] = (grads[i] * gain[i] - explained) * inverse[i];
        }
        dx[at] = grads;
    });
}
