// Deterministic reductions over any axes of strided inputs. A group of threads in one block makes
// each output. A long reduction is split over blocks, and a second launch merges their partial
// states.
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

// A reduction is defined by its accumulator: `none` is the identity, `of` wraps an element, `merge`
// combines two, and `result` unwraps.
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
NF_FOLD(Mean, nf::add, 0)  // which `run` divides
NF_FOLD(Prod, nf::mul, 1)
NF_FOLD(Max, nf::maximum, least<T>())
NF_FOLD(Min, nf::minimum, greatest<T>())

template <class T, bool LARGEST>
struct Arg {
    using Value = T;
    T value;
    int64 index;

    static NF_INLINE Arg none() {
        return {LARGEST ? least<T>() : greatest<T>(), greatest<int64>()};
    }
    static NF_INLINE Arg of(T x, int64 index) { return {x, index}; }
    static NF_INLINE Arg merge(Arg a, Arg b) {
        return a.beats(b) || (!b.beats(a) && a.index < b.index) ? a : b;
    }
    NF_INLINE bool beats(Arg other) const {
        if (value != value) return other.value == other.value;
        return LARGEST ? value > other.value : value < other.value;
    }
    NF_INLINE int64 result() const { return index; }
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
            const int64 at = axis ? unravel(position, sizes[axis]) : position;
            NF_UNROLL(k, K) offsets[k] += at * strides[k][axis];
        }
        return offsets;
    }
};

// Each output is made by `splits` groups of threads, in as many blocks. A group's threads are
// `step` apart: consecutive if its elements are, and otherwise interleaved with the block's other
// groups, so that loads coalesce.
struct Partition {
    int64 outputs, length, splits, group_size, step;
};

template <int KEPT, int REDUCED, int K>
struct Reduction {
    Partition work;
    Loops<KEPT, K> from;
    Loops<KEPT> to;
    Loops<REDUCED, K> along;
    int64 count;  // the elements of each output, over both launches

    // `state_of(offsets, i)` is the state of an output's element number i. `values`, if
    // given, gets the values beside the indices of an Arg.
    template <class State, class Out, class Read, class Value = void>
    NF_INLINE void run(Out* y, Read state_of, Value* values = nullptr) const {
        const int group_size = work.group_size, step = work.step, groups = THREADS / group_size;
        const int rank = threadIdx.x / step % group_size;
        int64 tile = blockIdx.x;
        const int64 split = unravel(tile, work.splits);
        const int64 output =
            tile * groups + (step == 1 ? threadIdx.x / group_size : threadIdx.x % step);

        State state = State::none();
        if (output < work.outputs) {
            const Pack<int64, K> start = from.offsets(output);
            auto element = [&](int64 i) { return state_of(start + along.offsets(i), i); };
            const int64 stride = work.splits * group_size;
            int64 i = split * group_size + rank;
            for (; i + 3 * stride < work.length; i += 4 * stride) {
                State first = State::merge(element(i), element(i + stride));
                State second = State::merge(element(i + 2 * stride), element(i + 3 * stride));
                state = State::merge(state, State::merge(first, second));
            }
            for (; i < work.length; i += stride) state = State::merge(state, element(i));
        }
        state = group_reduce(state, group_size, step,
                             [](State a, State b) { return State::merge(a, b); });

        if (output >= work.outputs || rank != 0) return;
        if constexpr (same<Out, State>) {
            y[output * work.splits + split] = state;
        } else if constexpr (same<State, Mean<typename State::Value>>) {
            const typename State::Value divisor = count;
            y[to.offsets(output)[0]] = convert<Out>(state.value / divisor);
        } else {
            y[to.offsets(output)[0]] = convert<Out>(state.result());
        }
        if constexpr (!same<Value, void>) {
            values[to.offsets(output)[0]] = convert<Value>(state.value);
        }
    }
};

// The inputs of a fused elementwise prologue, with the methods of map.cuh's `TensorIterator`.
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
