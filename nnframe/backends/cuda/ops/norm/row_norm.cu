// Softmax, layer norm and their gradients, over dense rows in float32 or float64.
//
// A group of 1 to THREADS threads takes a row, V elements at a time. It makes several passes, and
// those after the first find the row in the L1 cache. A row is never split over blocks.
#include "common.cuh"

struct Rows {
    int64 count, packs, group_size;

    NF_INLINE int64 row() const { return thread_index() >> (__ffs(group_size) - 1); }
    NF_INLINE int rank() const { return threadIdx.x & (group_size - 1); }

    // Calls `visit(offset, column)` for this thread's packs.
    template <class Visit>
    NF_INLINE void each(Visit visit) const {
        if (row() >= count) return;
        const int64 start = row() * packs;
#pragma unroll 4
        for (int64 column = rank(); column < packs; column += group_size)
            visit(start + column, column);
    }

    // Sums `term(element)` over the row.
    template <class T, int V, class Term>
    NF_INLINE T sum(const Pack<T, V>* x, Term term) const {
        T total = 0;
        each([&](int64 at, int64) {
            const Pack<T, V> values = x[at];
            NF_UNROLL(i, V) total += term(values[i]);
        });
        return group_sum(total, group_size);
    }
};

template <class T, int V, class P = Pack<T, V>>
NF_KERNEL softmax_values(const P* x, P* y, Rows rows, int64 log) {
    grid_dependency_sync();
    T largest = -infinity<T>();
    rows.each([&](int64 at, int64) {
        const P values = x[at];
        NF_UNROLL(i, V) largest = nf::maximum(largest, values[i]);
    });
    largest = group_reduce(largest, rows.group_size, 1, [](T a, T b) { return nf::maximum(a, b); });
    const T sum = rows.sum(x, [&](T value) { return nf::exp(value - largest); });
    const T norm = log ? nf::log(sum) : 1 / sum;
    rows.each([&](int64 at, int64) {
        P values = x[at];
        NF_UNROLL(i, V) {
            const T shifted = values[i] - largest;
            values[i] = log ? shifted - norm : nf::exp(shifted) * norm;
        }
        y[at] = values;
    });
}

template <class T, int V, class P = Pack<T, V>>
NF_KERNEL softmax_grad(const P* g, const P* y, P* dx, Rows rows, int64 log) {
    grid_dependency_sync();
    T sum = 0;
    rows.each([&](int64 at, int64) {
        const P grads = g[at], values = log ? P() : y[at];
        NF_UNROLL(i, V) sum += log ? grads[i] : grads[i] * values[i];
    });
    sum = group_sum(sum, rows.group_size);
    rows.each([&](int64 at, int64) {
        P grads = g[at];
        const P values = y[at];
        NF_UNROLL(i, V)
            grads[i] = log ? grads[i] - nf::exp(values[i]) * sum : (grads[i] - sum) * values[i];
        dx[at] = grads;
    });
}

template <class T>
struct RowStats {
    T mean, scale;
    NF_INLINE T operator()(T x) const { return (x - mean) * scale; }
};

struct Standardize : Rows {
    double per_element, eps;
    int64 centers;

    // The sum is shifted by the first element, so that a large mean does not cancel.
    template <class T, int V>
    NF_INLINE RowStats<T> stats(const Pack<T, V>* x) const {
        const T origin = x[min(row(), count - 1) * packs][0], each = per_element;
        const T mean = centers ? origin + sum(x, [&](T a) { return a - origin; }) * each : 0;
        const T variance = sum(x, [&](T a) { return (a - mean) * (a - mean); }) * each;
        return {mean, nf::rsqrt(variance + T(eps))};
    }
};

// Loads a pack of a weight or a bias, or `otherwise` if that is null.
template <class T, int V>
NF_INLINE Pack<T, V> parameter(const Pack<T, V>* vector, int64 column, int otherwise) {
    Pack<T, V> same;
    NF_UNROLL(i, V) same[i] = otherwise;
    return vector ? vector[column] : same;
}

template <class T, int V, class P = Pack<T, V>>
NF_KERNEL layer_norm(const P* x, const P* weight, const P* bias, P* y, Standardize rows) {
    grid_dependency_sync();
    const RowStats<T> stats = rows.stats(x);
    rows.each([&](int64 at, int64 column) {
        P values = x[at];
        const P gain = parameter(weight, column, 1), shift = parameter(bias, column, 0);
        NF_UNROLL(i, V) values[i] = stats(values[i]) * gain[i] + shift[i];
        y[at] = values;
    });
}

// The input's gradient. Each row's statistics are stored for `column_sums`.
template <class T, int V, class P = Pack<T, V>>
NF_KERNEL layer_norm_grad(const P* g, const P* x, const P* weight, P* dx, RowStats<T>* row_stats,
                          Standardize rows) {
    grid_dependency_sync();
    const RowStats<T> stats = rows.stats(x);
    if (rows.row() < rows.count && !rows.rank()) row_stats[rows.row()] = stats;
    Pack<T, 2> sums = {};
    rows.each([&](int64 at, int64 column) {
        const P grads = g[at], values = x[at], gain = parameter(weight, column, 1);
        NF_UNROLL(i, V)
            sums[0] += grads[i] * gain[i], sums[1] += grads[i] * gain[i] * stats(values[i]);
    });
    sums = group_sum(sums, rows.group_size);
    const T mean_grad = rows.centers ? sums[0] * T(rows.per_element) : 0;
    const T slope = sums[1] * T(rows.per_element);
    rows.each([&](int64 at, int64 column) {
        P grads = g[at];
        const P values = x[at], gain = parameter(weight, column, 1);
        NF_UNROLL(i, V)
            grads[i] = (grads[i] * gain[i] - mean_grad - stats(values[i]) * slope) * stats.scale;
        dx[at] = grads;
    });
}

// The parameters' gradients. A block sums 32 columns over 1 / `splits` of the rows. With null
// `row_stats` it is the second stage, which adds up the partial sums in `x` and `g`.
template <class T>
NF_KERNEL column_sums(const T* g, const T* x, const RowStats<T>* row_stats, T* dweight, T* dbias,
                      int64 rows, int64 width, int64 splits) {
    constexpr int WARPS = THREADS / 32;
    const int64 split = blockIdx.x % uint32(splits);
    const int64 column = int64(blockIdx.x / uint32(splits)) * 32 + threadIdx.x % 32;
    grid_dependency_sync();
    Pack<T, 2> sums = {};
    if (column < width) {
#pragma unroll 8
        for (int64 row = split * WARPS + threadIdx.x / 32; row < rows; row += splits * WARPS) {
            const T grad = g[row * width + column], value = x[row * width + column];
            sums[0] += row_stats ? grad * row_stats[row](value) : value, sums[1] += grad;
        }
    }
    sums = group_sum(sums, WARPS, 32);
    if (column < width && threadIdx.x < 32)
        dweight[split * width + column] = sums[0], dbias[split * width + column] = sums[1];
}
