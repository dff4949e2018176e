// One hidden unit of one sequence, as a thread takes it through time, forward or backward.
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

// Where the unit lies. One past the batch or the layer is padding: its length is 0.
struct Position {
    int64 own, row, rows_a_step, unit, length;
    bool real;

    Position() = default;
    NF_INLINE Position(const Sequences& all, const int64* lengths, int64 n, int64 unit)
        : own(n * all.hidden + unit), row(n * all.hidden), rows_a_step(all.batch * all.hidden),
          unit(unit), real(n < all.batch && unit < all.hidden) {
        length = !real ? 0 : lengths ? lengths[n] : all.steps;
    }

    // Its first element at time t, in an array (steps, batch, parts, hidden).
    NF_INLINE int64 at(int64 t, int parts) const { return (t * rows_a_step + row) * parts + unit; }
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
        NF_LANES(i, Cell::STATES) state[i] = real ? widen(o.first[i][own]) : 0;
        NF_LANES(i, Cell::GATES)
        bias[i] = Cell::APART && real ? widen(o.bias[i * all.hidden + unit]) : 0;
    }

    NF_INLINE Inputs fetch(const Operands& o, int64 hidden, int64 t) const {
        Inputs inputs = {};
        if (t < length)
            NF_LANES(i, Cell::GATES) inputs.x[i] = o.projected[at(t, Cell::GATES) + i * hidden];
        return inputs;
    }

    // `publish` gets the new h before anything is stored, as the next step waits for it.
    template <class Publish>
    NF_INLINE void advance(const Operands& o, int64 hidden, int64 t, const Inputs& inputs,
                           const V* products, Publish publish) {
        const bool running = t < length;
        const V before = state[0];
        V x[Cell::GATES], r[Cell::GATES], next[Cell::STATES], slopes[Cell::SLOPES];
        NF_LANES(i, Cell::GATES) {
            x[i] = widen(inputs.x[i]);
            r[i] = Cell::APART ? products[i] + bias[i] : products[i];
        }
        NF_LANES(i, Cell::STATES) next[i] = state[i];
        Cell::forward(x, r, next, slopes);
        NF_LANES(i, Cell::STATES) state[i] = running ? next[i] : state[i];
        publish(state[0]);
        if (!real) return;
        o.y[at(t, 1)] = convert<T>(running ? state[0] : 0);
        if (!o.slopes) return;
        o.previous[at(t, 1)] = convert<T>(before);
        NF_LANES(i, Cell::SLOPES) o.slopes[at(t, Cell::SLOPES) + i * hidden] = slopes[i];
    }

    NF_INLINE void finish(const Operands& o) const {
        if (real) NF_LANES(i, Cell::STATES) o.last[i][own] = convert<T>(state[i]);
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
        NF_LANES(i, Cell::STATES) state[i] = real ? widen(o.last[i][own]) : 0;
    }

    NF_INLINE Inputs fetch(const Operands& o, int64 hidden, int64 t) const {
        Inputs inputs = {};
        if (t >= length) return inputs;
        NF_LANES(i, Cell::SLOPES) inputs.slopes[i] = o.slopes[at(t, Cell::SLOPES) + i * hidden];
        inputs.gy = o.gy[at(t, 1)];
        return inputs;
    }

    // `publish` gets the gradients of h's products. What they give h is then added to `state[0]`.
    template <class Publish>
    NF_INLINE void retreat(const Operands& o, int64 hidden, int64 t, const Inputs& inputs,
                           Publish publish) {
        V x[Cell::GATES] = {};
        Pack<V, 4> r = {};
        if (t < length) {
            state[0] += widen(inputs.gy);
            Cell::backward(inputs.slopes, state, x, r.lanes);
        }
        publish(r);
        if (!real) return;
        NF_LANES(i, Cell::GATES) {
            o.dx[at(t, Cell::GATES) + i * hidden] = convert<T>(x[i]);
            if (Cell::APART) o.dr[at(t, Cell::GATES) + i * hidden] = convert<T>(r[i]);
        }
    }

    NF_INLINE void finish(const Operands& o) const {
        if (real) NF_LANES(i, Cell::STATES) o.first[i][own] = convert<T>(state[i]);
    }
};
