// Running sums along the middle axis of (outer, length, inner), in 64 bits and in a fixed order.
#include "common.cuh"

// A block takes THREADS / team lines, and each of a team's threads a stretch of its line.
template <class T, class Sum>
NF_KERNEL cumsum(const T* x, T* y, int64 lines, int64 length, int64 inner, int64 backwards,
                 int64 team) {
    follow();
    __shared__ Sum totals[THREADS];
    const int width = THREADS / team, member = threadIdx.x / width;
    const int64 stretch = (length + team - 1) / team;
    for (int64 first = int64(blockIdx.x) * width; first < lines; first += int64(gridDim.x) * width) {
        const int64 line = first + threadIdx.x % width, begin = member * stretch;
        const int64 end = line < lines ? min(begin + stretch, length) : 0;
        const int64 start = line / inner * length * inner + line % inner;
        const auto at = [&](int64 i) { return start + (backwards ? length - 1 - i : i) * inner; };
        Sum sum = 0;
        if (member + 1 < team)
            for (int64 i = begin; i < end; i++) sum += x[at(i)];
        totals[threadIdx.x] = sum;
        __syncthreads();
        sum = 0;
        for (int other = threadIdx.x % width; other < threadIdx.x; other += width) sum += totals[other];
        __syncthreads();
        for (int64 i = begin; i < end; i++) y[at(i)] = sum += x[at(i)];
    }
}
