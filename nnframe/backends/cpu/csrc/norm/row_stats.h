// Statistics of one dense row, for the kernels that finish a row while it is in the cache.
#pragma once

#include "../common/vector_math.h"

namespace nf {

// The sum of `term(at)` over the vectors of `n` elements. Lanes past the end must come out as 0.
template <class T, class Term>
NF_INLINE double sum_over(i64 n, const Term& term) {
    constexpr int N = LANES<T>;
    constexpr i64 BLOCK = 64 * N;  // short enough to be summed in T
    double total = 0;
    for (i64 i = 0; i < n;) {
        const i64 end = std::min(n, i + BLOCK);
        Vec<T> even{}, odd{};  // two chains hide some of the latency
        auto whole = [&](int j) NF_LAMBDA { return term(VecSlice<N, true>{i + j * N, N}); };
        for (; i + 4 * N <= end; i += 4 * N)
            even += whole(0), odd += whole(1), even += whole(2), odd += whole(3);
        for (; i + N <= end; i += N) even += whole(0), std::swap(even, odd);
        if (i < end) even += term(VecSlice<N, false>{i, int(end - i)}), i = end;
        total += sum_of_lanes(even + odd);
    }
    return total;
}

// Returns a row's maximum. It ignores NaN, which shows in the sum that follows.
template <class T>
NF_INLINE T largest_of(const T* row, i64 n) {
    constexpr T NOTHING = -INFINITY;
    auto larger = [](auto a, auto b) NF_LAMBDA { return a > b ? a : b; };
    Vec<T> even = splat(NOTHING), odd = even;
    each_vector<T>(n, [&](auto at) NF_LAMBDA {
        even = larger(at.load(row, NOTHING), even), std::swap(even, odd);
    });
    return fold(larger(even, odd), larger);
}

// Unlike `exp_of_negative`, this keeps denormal results. Masked scores would underflow, which is
// slow, so they are set to 0 instead.
template <class V, class T>
NF_INLINE V exp_of_difference(V x, T largest) {
    const V difference = x - largest;
    const auto vanishes = difference < math::Format<V>::LOWEST;
    return vanishes ? V{} : exp(vanishes ? V{} : difference);
}

// The two terms of log-sum-exp. Adding them would round the second away next to a large first.
template <class T>
struct RowStats {
    T largest, log_sum;
};

template <class T>
NF_INTERLEAVE RowStats<T> softmax_stats(const T* row, i64 n) {
    const T largest = largest_of(row, n);
    const double total = sum_over<T>(n, [&](auto at) NF_LAMBDA {
        return exp_of_negative(at.load(row, -T(INFINITY)) - largest);
    });
    return {largest, T(log(total))};
}

}  // namespace nf
