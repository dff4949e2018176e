// Deterministic cumulative sums along the middle axis of (outer, length, inner), in 64 bits.
//
// Where that axis is the innermost, a warp or a block walks along a row in tiles of ITEMS elements
// a thread. Loads and stores are coalesced at any alignment, and each warp transposes its part in
// shared memory, so that a thread scans consecutive elements. A few long rows are cut into chunks,
// whose totals an earlier launch finds. Other layouts and short rows go to `scan_lines`.
#include "block_scan.cuh"

constexpr int ITEMS = 8;

// Dense rows, each in `chunks` parts. A STEP of -1 walks them backwards.
template <int STEP>
struct Chunks {
    int64 rows, length, chunks, chunk_length;

    NF_INLINE int64 size(int64 chunk) const {
        return min(length - chunk * chunk_length, chunk_length);
    }

    NF_INLINE int64 offset(int64 row, int64 chunk, int column) const {
        return row * length + (STEP < 0 ? length - 1 : 0) + STEP * (chunk * chunk_length + column);
    }
};

// Loads elements that are 32 apart, and zeros from the `left`th element on.
template <int STEP, class T>
NF_INLINE Pack<T, ITEMS> load_striped(const T* x, int64 left) {
    const int filled = max(min(left, int64(32 * ITEMS)), int64(0));
    Pack<T, ITEMS> items;
    NF_UNROLL(i, ITEMS) items[i] = 32 * i < filled ? x[STEP * 32 * i] : T(0);
    return items;
}

template <class T, class Sum, int STEP>
NF_KERNEL sum_chunks(const T* x, Sum* totals, Chunks<STEP> work) {
    int64 row = blockIdx.x;
    const int64 chunk = unravel(row, work.chunks);
    const int column = threadIdx.x / 32 * (32 * ITEMS) + threadIdx.x % 32;
    x += work.offset(row, chunk, column);
    grid_dependency_sync();
    Sum sum = 0;
    for (int64 left = work.size(chunk) - column; left > 0; left -= ITEMS * THREADS) {
        const Pack<T, ITEMS> items = load_striped<STEP>(x, left);
        NF_UNROLL(i, ITEMS) sum += items[i];
        x += STEP * ITEMS * THREADS;
    }
    sum = group_sum(sum, THREADS);
    if (threadIdx.x == 0) totals[blockIdx.x] = sum;
}

// A GROUP of 32 or THREADS threads scans a chunk. Only the latter takes rows of several chunks.
template <class T, class Sum, int STEP, int GROUP>
__global__ __launch_bounds__(THREADS, sizeof(T) == 4 ? 4 : 2) void scan_rows(
    const T* x, T* y, const Sum* totals, Chunks<STEP> work) {
    __shared__ T staged[WARPS][33 * ITEMS];  // padded, against bank conflicts
    const int lane = threadIdx.x % 32, column = threadIdx.x % GROUP / 32 * (32 * ITEMS) + lane;
    T* const striped = staged[threadIdx.x / 32] + lane;
    T* const blocked = staged[threadIdx.x / 32] + lane * ITEMS + lane * ITEMS / 32;
    int64 row = thread_index() / GROUP;
    const int64 chunk = unravel(row, work.chunks);
    if (row >= work.rows) return;
    x += work.offset(row, chunk, column), y += work.offset(row, chunk, column);

    grid_dependency_sync();
    Pack<T, ITEMS> next = load_striped<STEP>(x, work.size(chunk) - column);
    Sum carry = 0;
    if (GROUP == THREADS && chunk) {
        for (int i = threadIdx.x; i < chunk; i += THREADS) carry += totals[row * work.chunks + i];
        carry = group_sum(carry, THREADS);
    }
    for (int64 left = work.size(chunk); left > 0; left -= ITEMS * GROUP) {
        NF_UNROLL(i, ITEMS) striped[33 * i] = next[i];
        x += STEP * ITEMS * GROUP;
        next = load_striped<STEP>(x, left - ITEMS * GROUP - column);  // in flight during the scan
        __syncwarp();
        Sum sums[ITEMS], sum = 0, total;
        NF_UNROLL(i, ITEMS) sums[i] = sum += blocked[i];
        const Sum before = carry + exclusive_sum<GROUP>(sum, total);
        carry += total;
        NF_UNROLL(i, ITEMS) blocked[i] = before + sums[i];
        __syncwarp();
        const int filled = int(min(left, int64(ITEMS * GROUP))) - column;
        NF_UNROLL(i, ITEMS) if (32 * i < filled) y[STEP * 32 * i] = striped[33 * i];
        y += STEP * ITEMS * GROUP;
    }
}

// Reduce-then-scan: each thread of a group sums a segment of its line, adds the totals of the
// segments before it, and scans its own. A block takes THREADS / group_size lines, and a line never
// spans blocks.
template <class T, class Sum>
NF_KERNEL scan_lines(const T* x, T* y, int64 lines, int64 length, int64 inner, int64 backwards,
                     int64 group_size) {
    grid_dependency_sync();
    __shared__ Sum totals[THREADS];
    const int width = THREADS / group_size, rank = threadIdx.x / width;
    const int64 segment = (length + group_size - 1) / group_size;
    for (int64 first = int64(blockIdx.x) * width; first < lines;
         first += int64(gridDim.x) * width) {
        const int64 line = first + threadIdx.x % width, begin = rank * segment;
        const int64 end = line < lines ? min(begin + segment, length) : 0;
        const int64 start = line / inner * length * inner + line % inner;
        const auto at = [&](int64 i) { return start + (backwards ? length - 1 - i : i) * inner; };
        Sum sum = 0;
        if (rank + 1 < group_size)
            for (int64 i = begin; i < end; i++) sum += x[at(i)];
        totals[threadIdx.x] = sum;
        __syncthreads();
        sum = 0;
        for (int other = threadIdx.x % width; other < threadIdx.x; other += width)
            sum += totals[other];
        __syncthreads();
        for (int64 i = begin; i < end; i++) y[at(i)] = sum += x[at(i)];
    }
}
