// Reductions over any axes, in a fixed order. A long one leaves partial states for a second launch.
#pragma once

#include "common.cuh"

template <class T>
NF_INLINE T least() {
    if constexpr (same<T, int64>) {
        return -0x7fffffffffffffffll - 1;
    } else {
        return -infinity<T>();
    }
}

template <class T>
NF_INLINE T greatest() { return -(least<T>() + 1); }

// A kind of reduction is its running state: `of` one element, `none`, `merge` and `result`.
#define NF_FOLD(Name, function, identity)                                                     \
    template <class T>                                                                        \
    struct Name {                                                                             \
        using Value = T;                                                                      \
        T value;                                                                              \
        static NF_INLINE Name none() { return {identity}; }                                   \
        static NF_INLINE Name of(T x, int64) { return {x}; }                                  \
        static NF_INLINE Name merge(Name a, Name b) { return {function(a.value, b.value)}; }  \
        NF_INLINE T result() const { return value; }                                          \
    };
NF_FOLD(Sum, nf::add, 0)
NF_FOLD(Prod, nf::mul, 1)
NF_FOLD(Max, nf::maximum, least<T>())
NF_FOLD(Min, nf::minimum, greatest<T>())

template <class T, bool LARGEST>
struct Arg {
    using Value = T;
    T value;
    int64 place;

    static NF_INLINE Arg none() {
        return {LARGEST ? least<T>() : greatest<T>(), greatest<int64>()};
    }
    static NF_INLINE Arg of(T x, int64 place) { return {x, place}; }
    static NF_INLINE Arg merge(Arg a, Arg b) {
        return a.beats(b) || (!b.beats(a) && a.place < b.place) ? a : b;
    }
    NF_INLINE bool beats(Arg other) const {
        if (value != value) return other.value == other.value;
        return LARGEST ? value > other.value : value < other.value;
    }
    NF_INLINE int64 result() const { return place; }
};
template <class T>
using Argmax = Arg<T, true>;
template <class T>
using Argmin = Arg<T, false>;

// R nested loops over K operands.
template <int R, int K = 1>
struct Loops {
    int64 sizes[R], strides[K][R];

    NF_INLINE Pack<int64, K> offsets(int64 position) const {
        Pack<int64, K> offsets = {};
#pragma unroll
        for (int axis = R - 1; axis >= 0; axis--) {
            const int64 at = axis ? peel(position, sizes[axis]) : position;
            NF_LANES(k, K) offsets[k] += at * strides[k][axis];
        }
        return offsets;
    }
};

// Each output is made by `splits` teams of threads, in as many blocks. A team's threads are
// neighbours if its elements are; if not, the teams of a block take turns.
struct Division {
    int64 outputs, length, splits, team, step;
};

template <int KEPT, int REDUCED, int K>
struct Reduction {
    Division work;
    Loops<KEPT, K> from;
    Loops<KEPT> to;
    Loops<REDUCED, K> along;

    // `state_of(offsets, i)` is the state of an output's element number i.
    template <class State, class Out, class Read>
    NF_INLINE void run(Out* y, Read state_of) const {
        const int team = work.team, step = work.step, teams = THREADS / team;
        const int member = threadIdx.x / step % team;
        int64 tile = blockIdx.x;
        const int64 split = peel(tile, work.splits);
        const int64 output = tile * teams + (step == 1 ? threadIdx.x / team : threadIdx.x % step);

        State state = State::none();
        if (output < work.outputs) {
            const Pack<int64, K> start = from.offsets(output);
            auto element = [&](int64 i) { return state_of(start + along.offsets(i), i); };
            const int64 stride = work.splits * team;
            int64 i = split * team + member;
            for (; i + 3 * stride < work.length; i += 4 * stride) {
                State first = State::merge(element(i), element(i + stride));
                State second = State::merge(element(i + 2 * stride), element(i + 3 * stride));
                state = State::merge(state, State::merge(first, second));
            }
            for (; i < work.length; i += stride) state = State::merge(state, element(i));
        }
        state = merge_team(state, team, step, [](State a, State b) { return State::merge(a, b); });

        if (output >= work.outputs || member != 0) return;
        if constexpr (same<Out, State>) {
            y[output * work.splits + split] = state;
        } else {
            y[to.offsets(output)[0]] = convert<Out>(state.result());
        }
    }
};

// The inputs of an elementwise group that is reduced, with the methods of map.cuh's `Walk`.
template <int K>
struct Inputs {
    uint64 words[K];

    template <class T>
    NF_INLINE T immediate(int k) const { return from_word<T>(words[k]); }

    template <class T>
    NF_INLINE T uniform(int k) const { return *reinterpret_cast<const T*>(words[k]); }

    template <class T>
    NF_INLINE T single(int k, const Pack<int64, K>& at) const {
        return reinterpret_cast<const T*>(words[k])[at[k]];
    }
};
