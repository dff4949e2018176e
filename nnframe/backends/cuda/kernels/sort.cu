// A stable merge sort of each row's positions, one launch for each doubling of the sorted runs.
#include "common.cuh"

template <class T>
NF_INLINE bool below(T a, T b) { return a < b || (b != b && a == a); }  // NaN is the largest

// Each element finds its place by counting what precedes it in the neighbouring run.
template <class T>
NF_KERNEL merge_runs(const T* x, const int64* from, int64* to, int64 rows, int64 length, int64 run,
                     int64 descending) {
    follow();
    NF_EACH(i, rows * length) {
        const int64 place = i % length, row = i - place;
        auto position = [&](int64 j) { return run == 1 ? j : from[row + j]; };
        const auto own = widen(x[row + position(place)]);
        const bool second = place & run;
        const int64 other_run = (place & -run) ^ run;
        int64 low = other_run, high = min(other_run + run, length);
        while (low < high) {
            const int64 middle = (low + high) / 2;
            const auto other = widen(x[row + position(middle)]);
            const bool tie = !below(own, other) && !below(other, own);
            if (tie ? second : below(other, own) != bool(descending)) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        to[row + (place & ~run) + (low - other_run)] = position(place);
    }
}
