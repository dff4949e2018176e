// Fused log-softmax and negative log-likelihood of class labels, and its gradient.
//
// A group of 1 to THREADS threads takes a dense row of logits, in one pass for the maximum and one
// for the sum. One block then adds up the rows' losses in float64, in a fixed order.
#include "common.cuh"

// A row's log-sum-exp in two terms, as their sum would lose the smaller. An extra entry after the
// last row holds the loss's divisor in `largest`.
template <class W>
struct Statistics {
    W largest, log_sum;
};

struct Rows {
    int64 count, classes, group_size, ignored;

    NF_INLINE int64 row() const { return thread_index() / group_size; }

    template <class Visit>
    NF_INLINE void each_class(Visit visit) const {
        if (row() >= count) return;
        const int64 start = row() * classes;
#pragma unroll 4
        for (int64 c = threadIdx.x % int(group_size); c < classes; c += group_size)
            visit(start + c, c);
    }
};

template <class T, class Loss, class W>
NF_INLINE void each_loss(const T* logits, const int64* labels, Loss* losses,
                         Statistics<W>* statistics, Rows rows, AssertFlag* assert_flag, int64 op) {
    W largest = -infinity<W>(), sum = 0;
    rows.each_class([&](int64 at, int64) { largest = nf::maximum(largest, widen(logits[at])); });
    largest = group_reduce(largest, rows.group_size, 1, [](W a, W b) { return nf::maximum(a, b); });
    rows.each_class([&](int64 at, int64) { sum += nf::exp(widen(logits[at]) - largest); });
    const W log_sum = nf::log(group_sum(sum, rows.group_size));

    const int64 row = rows.row();
    if (row >= rows.count || threadIdx.x % rows.group_size) return;
    const int64 label = labels[row];
    W loss = 0;
    if (label != rows.ignored) {
        if (uint64(label) < uint64(rows.classes)) {
            loss = (largest - widen(logits[row * rows.classes + label])) + log_sum;
        } else {
            assert_flag->raise(op, label, rows.classes);
        }
    }
    losses[row] = convert<Loss>(loss);
    statistics[row] = {largest, log_sum};
    if (row == 0) statistics[rows.count] = {1, 0};
}

// Reduces the rows' losses, in a grid of one block.
template <class T, class W>
NF_INLINE void add_up(const int64* labels, const W* losses, T* total, Statistics<W>* statistics,
                      Rows rows, int64 mean) {
    double sum = 0;
    int64 counted = 0;
    NF_GRID_STRIDE(row, rows.count) sum += losses[row], counted += labels[row] != rows.ignored;
    sum = group_sum(sum, THREADS);
    counted = group_sum(counted, THREADS);
    if (threadIdx.x != 0) return;
    const int64 divisor = mean ? max(counted, 1ll) : 1;
    *total = convert<T>(sum / divisor);
    statistics[rows.count].largest = divisor;
}

template <class T, class Loss, class W = Compute<T>>
NF_KERNEL row_losses(const T* logits, const int64* labels, Loss* losses, Statistics<W>* statistics,
                     Rows rows, AssertFlag* assert_flag, int64 op) {
    grid_dependency_sync();
    each_loss(logits, labels, losses, statistics, rows, assert_flag, op);
}

template <class T, class W = Compute<T>>
NF_KERNEL total_loss(const int64* labels, const W* losses, T* total, Statistics<W>* statistics,
                     Rows rows, int64 mean) {
    grid_dependency_sync();
    add_up(labels, losses, total, statistics, rows, mean);
}

// `row_losses` and `total_loss` in one launch, for a batch that fits in one block.
template <class T, class W = Compute<T>>
NF_KERNEL small_loss(const T* logits, const int64* labels, T* total, Statistics<W>* statistics,
                     Rows rows, AssertFlag* assert_flag, int64 op, int64 mean) {
    __shared__ W losses[THREADS];
    grid_dependency_sync();
    each_loss(logits, labels, losses, statistics, rows, assert_flag, op);
    __syncthreads();
    add_up(labels, losses, total, statistics, rows, mean);
}

template <class T, class W = Compute<T>>
NF_KERNEL gradient(const T* g, const T* logits, const int64* labels,
                   const Statistics<W>* statistics, T* __restrict__ dlogits, Rows rows,
                   int64 g_stride) {
    grid_dependency_sync();
    const int64 row = rows.row();
    if (row >= rows.count) return;
    const int64 label = labels[row];
    const bool counts = label != rows.ignored && uint64(label) < uint64(rows.classes);
    const Statistics<W> own = statistics[row];
    const W scale = widen(g[row * g_stride]) / statistics[rows.count].largest;
    rows.each_class([&](int64 at, int64 c) {
        const W probability = nf::exp((widen(logits[at]) - own.largest) - own.log_sum);
        dlogits[at] = convert<T>(counts ? (probability - (c == label)) * scale : 0);
    });
}
