// The reduction of a tensor, or of the partial states that a first launch has left.
#include "reduction.cuh"

template <class State, class In, class Out, int KEPT, int REDUCED>
NF_KERNEL reduce(const In* x, Out* y, Reduction<KEPT, REDUCED, 1> reduction) {
    follow();
    reduction.template run<State>(y, [&](Pack<int64, 1> at, int64 i) {
        if constexpr (same<In, State>) {
            return x[at[0]];
        } else {
            return State::of(convert<typename State::Value>(x[at[0]]), i);
        }
    });
}
