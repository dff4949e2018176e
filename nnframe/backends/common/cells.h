// The recurrent cells, for the CPU's compiler and for NVRTC. V is a number or a vector of them.
//
// `forward` takes the gates' pre-activations in two parts, x from the input and r from the hidden
// state, and updates the states. It saves SLOPES local derivatives, so that `backward` needs only a
// few multiplications. `backward` turns the gradients of the new states into those of x, of r, and
// of the old states, leaving out the part that flows through r.
#pragma once

#include "scalar.h"

namespace nf {

struct LSTM {
    static constexpr int GATES = 4, STATES = 2, SLOPES = 6;
    static constexpr bool APART = false;  // whether the gradients of x and r differ

    template <class V>
    static NF_INLINE void forward(const V* x, const V* r, V* state, V* slopes) {
        const V i = sigmoid(x[0] + r[0]), f = sigmoid(x[1] + r[1]);
        const V g = tanh(x[2] + r[2]), o = sigmoid(x[3] + r[3]);
        const V retained = f * state[1], added = i * g, tanh_c = tanh(retained + added);
        state[0] = o * tanh_c, state[1] = retained + added;
        slopes[0] = added * (1 - i), slopes[1] = retained * (1 - f), slopes[2] = i - added * g;
        slopes[3] = state[0] * (1 - o), slopes[4] = o - state[0] * tanh_c, slopes[5] = f;
    }

    template <class V>
    static NF_INLINE void backward(const V* slopes, V* state, V* x, V* r) {
        const V c = state[1] + state[0] * slopes[4];
        for (int gate = 0; gate < 4; gate++)
            x[gate] = r[gate] = (gate < 3 ? c : state[0]) * slopes[gate];
        state[0] = V{}, state[1] = c * slopes[5];
    }
};

struct GRU {
    static constexpr int GATES = 3, STATES = 1, SLOPES = 5;
    static constexpr bool APART = true;

    template <class V>
    static NF_INLINE void forward(const V* x, const V* r, V* state, V* slopes) {
        const V reset = sigmoid(x[0] + r[0]), update = sigmoid(x[1] + r[1]);
        const V candidate = tanh(x[2] + reset * r[2]), retained = update * (state[0] - candidate);
        state[0] = candidate + retained;
        slopes[2] = (1 - update) * (1 - candidate * candidate), slopes[3] = slopes[2] * reset;
        slopes[0] = slopes[3] * r[2] * (1 - reset), slopes[1] = retained * (1 - update);
        slopes[4] = update;
    }

    template <class V>
    static NF_INLINE void backward(const V* slopes, V* state, V* x, V* r) {
        for (int gate = 0; gate < 3; gate++) x[gate] = r[gate] = state[0] * slopes[gate];
        r[2] = state[0] * slopes[3];
        state[0] *= slopes[4];
    }
};

template <bool RELU>
struct Elman {
    static constexpr int GATES = 1, STATES = 1, SLOPES = 1;
    static constexpr bool APART = false;

    template <class V>
    static NF_INLINE void forward(const V* x, const V* r, V* state, V* slopes) {
        const V h = state[0] = RELU ? relu(x[0] + r[0]) : tanh(x[0] + r[0]);
        slopes[0] = RELU ? gate(V{} + 1, h) : 1 - h * h;
    }

    template <class V>
    static NF_INLINE void backward(const V* slopes, V* state, V* x, V* r) {
        x[0] = r[0] = state[0] * slopes[0];
        state[0] = V{};
    }
};

using RNN_TANH = Elman<false>;
using RNN_RELU = Elman<true>;

}  // namespace nf
