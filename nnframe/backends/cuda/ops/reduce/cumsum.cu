// A deterministic cumulative sum along the middle axis of (outer, length, inner), in 64 bits.
#include "common.cuh"

// Reduce-then-scan: each thread of a group sums a segment of its line, adds the totals of the
// segments before it, and scans its own. A block takes THREADS / group_size lines, and a line never
// spans blocks.
template <class T, class Sum>
NF_KERNEL cumsum(const T* x, T* y, int64 lines, int64 length, int64 inner, int64 backwards,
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
