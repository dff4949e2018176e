// Softmax and layer norm. A team of threads takes a row, V elements at a time, and finds it in the
// L1 cache at each pass after the first.
#include "common.cuh"

struct Rows {
    int64 count, packs, team;

    NF_INLINE int64 row() const { return thread_index() >> (__ffs(team) - 1); }
    NF_INLINE int member() const { return threadIdx.x & (team - 1); }

    // Calls `visit(place, column)` for this thread's packs.
    template <class Visit>
    NF_INLINE void each(Visit visit) const {
        if (row() >= count) return;
        const int64 start = row() * packs;
#pragma unroll 4
        for (int64 column = member(); column < packs; column += team) visit(start + column, column);
    }

    // The row's sum of `term(element)`.
    template <class T, int V, class Term>
    NF_INLINE T sum(const Pack<T, V>* x, Term term) const {
        T total = 0;
        each([&](int64 at, int64) {
            const Pack<T, V> values = x[at];
            NF_LANES(i, V) total += term(values[i]);
        });
        return sum_team(total, team);
    }
};

template <class T, int V, class P = Pack<T, V>>
NF_KERNEL softmax_values(const P* x, P* y, Rows rows, int64 log) {
    follow();
    T largest = -infinity<T>();
    rows.each([&](int64 at, int64) {
        const P values = x[at];
        NF_LANES(i, V) largest = nf::maximum(largest, values[i]);
    });
    largest = merge_team(largest, rows.team, 1, [](T a, T b) { return nf::maximum(a, b); });
    const T sum = rows.sum(x, [&](T value) { return nf::exp(value - largest); });
    const T norm = log ? nf::log(sum) : 1 / sum;
    rows.each([&](int64 at, int64) {
        P values = x[at];
        NF_LANES(i, V) {
            const T shifted = values[i] - largest;
            values[i] = log ? shifted - norm : nf::exp(shifted) * norm;
        }
        y[at] = values;
    });
}

template <class T, int V, class P = Pack<T, V>>
NF_KERNEL softmax_grad(const P* g, const P* y, P* dx, Rows rows, int64 log) {
    follow();
    T sum = 0;
    rows.each([&](int64 at, int64) {
        const P grads = g[at], values = log ? P() : y[at];
        NF_LANES(i, V) sum += log ? grads[i] : grads[i] * values[i];
    });
    sum = sum_team(sum, rows.team);
    rows.each([&](int64 at, int64) {
        P grads = g[at];
        const P values = y[at];
        NF_LANES(i, V)
            grads[i] = log ? grads[i] - nf::exp(values[i]) * sum : (grads[i] - sum) * values[i];
        dx[at] = grads;
    });
}

template <class T>
struct Line {
    T mean, scale;
    NF_INLINE T operator()(T x) const { return (x - mean) * scale; }
};

struct Standardize : Rows {
    double per_element, eps;
    int64 centers;

    // The mean is measured from the first element, so that a large one costs no digits.
    template <class T, int V>
    NF_INLINE Line<T> line(const Pack<T, V>* x) const {
        const T origin = x[min(row(), count - 1) * packs][0], each = per_element;
        const T mean = centers ? origin + sum(x, [&](T a) { return a - origin; }) * each : 0;
        const T variance = sum(x, [&](T a) { return (a - mean) * (a - mean); }) * each;
        return {mean, nf::rsqrt(variance + T(eps))};
    }
};

// A weight or a bias, which may be null.
template <class T, int V>
NF_INLINE Pack<T, V> parameter(const Pack<T, V>* vector, int64 column, int otherwise) {
    Pack<T, V> same;
    NF_LANES(i, V) same[i] = otherwise;
    return vector ? vector[column] : same;
}

template <class T, int V, class P = Pack<T, V>>
NF_KERNEL layer_norm(const P* x, const P* weight, const P* bias, P* y, Standardize rows) {
    follow();
    const Line<T> line = rows.line(x);
    rows.each([&](int64 at, int64 column) {
        P values = x[at];
        const P gain = parameter(weight, column, 1), shift = parameter(bias, column, 0);
        NF_LANES(i, V) values[i] = line(values[i]) * gain[i] + shift[i];
        y[at] = values;
    });
}

// The input's gradient. It leaves each row's line for the parameters'.
template <class T, int V, class P = Pack<T, V>>
NF_KERNEL layer_norm_grad(const P* g, const P* x, const P* weight, P* dx, Line<T>* lines,
                          Standardize rows) {
    follow();
    const Line<T> line = rows.line(x);
    if (rows.row() < rows.count && !rows.member()) lines[rows.row()] = line;
    Pack<T, 2> sums = {};
    rows.each([&](int64 at, int64 column) {
        const P grads = g[at], values = x[at], gain = parameter(weight, column, 1);
        NF_LANES(i, V) sums[0] += grads[i] * gain[i], sums[1] += grads[i] * gain[i] * line(values[i]);
    });
    sums = sum_team(sums, rows.team);
    const T level = rows.centers ? sums[0] * T(rows.per_element) : 0;
    const T slope = sums[1] * T(rows.per_element);
    rows.each([&](int64 at, int64 column) {
        P grads = g[at];
        const P values = x[at], gain = parameter(weight, column, 1);
        NF_LANES(i, V) grads[i] = (grads[i] * gain[i] - level - line(values[i]) * slope) * line.scale;
        dx[at] = grads;
    });
}

// A block sums 32 columns over one in `splits` of the rows. Without `lines` it sums both as they are.
template <class T>
NF_KERNEL column_sums(const T* g, const T* x, const Line<T>* lines, T* dweight, T* dbias, int64 rows,
                      int64 width, int64 splits) {
    constexpr int TEAM = THREADS / 32;
    const int64 split = blockIdx.x % uint32(splits);
    const int64 column = int64(blockIdx.x / uint32(splits)) * 32 + threadIdx.x % 32;
    follow();
    Pack<T, 2> sums = {};
    if (column < width) {
#pragma unroll 8
        for (int64 row = split * TEAM + threadIdx.x / 32; row < rows; row += splits * TEAM) {
            const T grad = g[row * width + column], value = x[row * width + column];
            sums[0] += lines ? grad * lines[row](value) : value, sums[1] += grad;
        }
    }
    sums = sum_team(sums, TEAM, 32);
    if (column < width && threadIdx.x < 32)
        dweight[split * width + column] = sums[0], dbias[split * width + column] = sums[1];
}
