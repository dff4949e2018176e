// Reduces a tensor, or the partial states of a first launch. The algorithm is in reduction.cuh.
#include "reduction.cuh"

template <class State, class In, class Out, int KEPT, int REDUCED>
NF_KERNEL reduce(const In* x, Out* y, Reduction<KEPT, REDUCED, 1> reduction) {
    grid_dependency_sync();
    reduction.template run<State>(y, [&](Pack<int64, 1> at, int64 i) {
        if constexpr (same<In, State>) {
            return x[at[0]];
        } else {
            return State::of(convert<typename State::Value>(x[at[0]]), i);
        }
    });
}

template <class State, class In, int KEPT, int REDUCED>
NF_KERNEL ranked(const In* x, int64* indices, In* values, Reduction<KEPT, REDUCED, 1> reduction) {
    grid_dependency_sync();
    auto state_of = [&](Pack<int64, 1> at, int64 i) {
        return State::of(convert<typename State::Value>(x[at[0]]), i);
    };
    reduction.template run<State>(indices, state_of, values);
}
