// What the three RNN kernels share: the state of one hidden unit of one sequence, which a thread
// keeps in registers, and one time step of it, forward or backward. The kernels differ in how they
// multiply by the recurrent weights.
#pragma once

#include "cells.h"
#include "common.cuh"

struct Sequences {
    int64 steps, batch, hidden, reverse;
    NF_INLINE int64 time_of(int64 step) const { return reverse ? steps - 1 - step : step; }
};

template <class Cell, class T>
NF_INLINE float weight_at(const T* weight, int hidden, int gate, int unit, int column) {
    const bool real = gate < Cell::GATES && unit < hidden && column < hidden;
    return real ? widen(weight[(gate * hidden + unit) * hidden + column]) : 0;
}

// A unit's offsets. A unit past the batch or the hidden size is padding, and has length 0.
struct Position {
    int64 own, row, step_stride, unit, length;
    bool real;

    Position() = default;
    NF_INLINE Position(const Sequences& all, const int64* lengths, int64 n, int64 unit)
        : own(n * all.hidden + unit), row(n * all.hidden), step_stride(all.batch * all.hidden),
          unit(unit), real(n < all.batch && unit < all.hidden) {
        length = !real ? 0 : lengths ? lengths[n] : all.steps;
    }

    // Returns the unit's first offset at time t in an array of shape (steps, batch, parts, hidden).
    NF_INLINE int64 at(int64 t, int parts) const { return (t * step_stride + row) * parts + unit; }
};

template <class T, class Cell>
struct Forward : Position {
    using V = Compute<T>;

    struct Operands {  // null if absent
        const T *projected, *weight, *first[2], *bias;
        const int64* lengths;
        T *y, *last[2], *previous;
        V* slopes;
    };
    struct Inputs {
        T x[Cell::GATES];
    };

    V state[Cell::STATES], bias[Cell::GATES];

    Forward() = default;
    NF_INLINE Forward(const Operands& o, const Sequences& all, int64 n, int64 unit)
        : Position(all, o.lengths, n, unit) {
        NF_UNROLL(i, Cell::STATES) state[i] = real ? widen(o.first[i][own]) : 0;
        NF_UNROLL(i, Cell::GATES)
        bias[i] = Cell::APART && real ? widen(o.bias[i * all.hidden + unit]) : 0;
    }

    NF_INLINE Inputs fetch(const Operands& o, int64 hidden, int64 t) const {
        Inputs inputs = {};
        if (t < length)
            NF_UNROLL(i, Cell::GATES) inputs.x[i] = o.projected[at(t, Cell::GATES) + i * hidden];
        return inputs;
    }

    // `publish` gets the new h before anything is stored, as the next step waits for it.
    template <class Publish>
    NF_INLINE void advance(const Operands& o, int64 hidden, int64 t, const Inputs& inputs,
                           const V* products, Publish publish) {
        const bool running = t < length;
        const V before = state[0];
        V x[Cell::GATES], r[Cell::GATES], next[Cell::STATES], slopes[Cell::SLOPES];
        NF_UNROLL(i, Cell::GATES) {
            x[i] = widen(inputs.x[i]);
            r[i] = Cell::APART ? products[i] + bias[i] : products[i];
        }
        NF_UNROLL(i, Cell::STATES) next[i] = state[i];
        Cell::forward(x, r, next, slopes);
        NF_UNROLL(i, Cell::STATES) state[i] = running ? next[i] : state[i];
        publish(state[0]);
        if (!real) return;
        o.y[at(t, 1)] = convert<T>(running ? state[0] : 0);
        if (!o.slopes) return;
        o.previous[at(t, 1)] = convert<T>(before);
        NF_UNROLL(i, Cell::SLOPES) o.slopes[at(t, Cell::SLOPES) + i * hidden] = slopes[i];
    }

    NF_INLINE void finish(const Operands& o) const {
        if (real) NF_UNROLL(i, Cell::STATES) o.last[i][own] = convert<T>(state[i]);
    }
};

template <class T, class Cell>
struct Backward : Position {
    using V = Compute<T>;

    struct Operands {  // gradients, but for the first two and the lengths; null if absent
        const V* slopes;
        const T *weight, *gy, *last[2];
        const int64* lengths;
        T *dx, *first[2], *dr;
    };
    struct Inputs {
        V slopes[Cell::SLOPES];
        T gy;
    };

    V state[Cell::STATES];

    Backward() = default;
    NF_INLINE Backward(const Operands& o, const Sequences& all, int64 n, int64 unit)
        : Position(all, o.lengths, n, unit) {
        NF_UNROLL(i, Cell::STATES) state[i] = real ? widen(o.last[i][own]) : 0;
    }

    NF_INLINE Inputs fetch(const Operands& o, int64 hidden, int64 t) const {
        Inputs inputs = {};
        if (t >= length) return inputs;
        NF_UNROLL(i, Cell::SLOPES) inputs.slopes[i] = o.slopes[at(t, Cell::SLOPES) + i * hidden];
        inputs.gy = o.gy[at(t, 1)];
        return inputs;
    }

    // `publish` gets the gradients of the recurrent products. The caller multiplies them by the
    // weights, and adds the result to `state[0]`.
    template <class Publish>
    NF_INLINE void backpropagate(const Operands& o, int64 hidden, int64 t, const Inputs& inputs,
                                 Publish publish) {
        V x[Cell::GATES] = {};
        Pack<V, 4> r = {};
        if (t < length) {
            state[0] += widen(inputs.gy);
            Cell::backward(inputs.slopes, state, x, r.lanes);
        }
        publish(r);
        if (!real) return;
        NF_UNROLL(i, Cell::GATES) {
            o.dx[at(t, Cell::GATES) + i * hidden] = convert<T>(x[i]);
            if (Cell::APART) o.dr[at(t, Cell::GATES) + i * hidden] = convert<T>(r[i]);
        }
    }

    NF_INLINE void finish(const Operands& o) const {
        if (real) NF_UNROLL(i, Cell::STATES) o.first[i][own] = convert<T>(state[i]);
    }
};
