// Binary search in dense sorted rows, with a thread for each value.
#include "common.cuh"

template <class T, bool RIGHT>
NF_KERNEL search(const T* rows, const T* values, int64* found, int64 count, int64 width, int64 size,
                 int64 first_step) {
    grid_dependency_sync();
    NF_GRID_STRIDE(i, count) {
        const T* row = rows + i / width * size;
        const auto value = widen(values[i]);
        int64 before = 0;
        for (int64 step = first_step; step; step /= 2) {
            const auto element = widen(row[min(before + step, size) - 1]);
            if (before + step <= size && !(RIGHT ? element > value : element >= value))
                before += step;
        }
        found[i] = before;
    }
}
