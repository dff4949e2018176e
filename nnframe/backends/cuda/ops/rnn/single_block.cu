// A persistent RNN kernel for small layers: one block holds all the recurrent weights in registers.
//
// A block runs one sequence through all time steps, so blocks never wait for each other. The
// products are float32 FMAs. WIDTH is the hidden size, rounded up to a power of two of at least 32,
// and GATES * WIDTH * WIDTH may be at most 64 * THREADS.
#include "recurrence.cuh"

constexpr int PREFETCH = 4;  // steps whose inputs are in flight, as a load outlasts a step

// LANES consecutive threads split a hidden unit's dot products. The first keeps the unit's state.
template <int GATES, int WIDTH>
struct RegisterWeights {
    static constexpr int LANES = THREADS / WIDTH, PACKS = WIDTH / (4 * LANES);
    using Vector = Pack<float, 4>[WIDTH / 4];

    const int unit = threadIdx.x / LANES, lane = threadIdx.x % LANES;
    float values[GATES][PACKS][4];

    // `weight(gate, k)` is what the unit's sum multiplies a vector's element k by.
    template <class Weight>
    NF_INLINE void load(Weight weight) {
        NF_UNROLL(gate, GATES) NF_UNROLL(i, PACKS) NF_UNROLL(k, 4)
            values[gate][i][k] = weight(gate, 4 * (i * LANES + lane) + k);
    }

    // The other lanes get a unit past the end, which stores nothing.
    NF_INLINE int own_unit() const { return lane ? WIDTH : unit; }

    NF_INLINE void put(Vector& x, float value) const {
        if (!lane) x[unit / 4][unit % 4] = value;
    }

    NF_INLINE float times(int gate, const Vector& x) const {
        float sums[2] = {};
        NF_UNROLL(i, PACKS) {
            const Pack<float, 4> pack = x[i * LANES + lane];
            NF_UNROLL(k, 4) sums[k % 2] += values[gate][i][k] * pack[k];
        }
        return sums[0] + sums[1];
    }

    static NF_INLINE float total(float part) { return group_sum(part, LANES); }
};

// Calls `body(t, its inputs, which of two buffers)` for each step, from the last if `back`.
template <class Unit, class Body>
NF_INLINE void each_step(const Unit& unit, const typename Unit::Operands& o, const Sequences& all,
                         bool back, Body body) {
    const auto time_of = [&](int64 step) {
        return all.time_of(back ? all.steps - 1 - step : step);
    };
    typename Unit::Inputs inputs[PREFETCH];
    NF_UNROLL(i, PREFETCH) if (i < all.steps) inputs[i] = unit.fetch(o, all.hidden, time_of(i));
    for (int64 start = 0; start < all.steps; start += PREFETCH) NF_UNROLL(i, PREFETCH) {
        const int64 step = start + i;
        if (step == all.steps) return;
        body(time_of(step), inputs[i], i % 2);
        if (step + PREFETCH < all.steps)
            inputs[i] = unit.fetch(o, all.hidden, time_of(step + PREFETCH));
    }
}

template <class T, class Cell, int WIDTH>
NF_KERNEL single_block_forward(const typename Forward<T, Cell>::Operands o, const Sequences all) {
    RegisterWeights<Cell::GATES, WIDTH> weights;
    __shared__ typename decltype(weights)::Vector h[2];
    grid_dependency_sync();
    weights.load([&](int gate, int k) {
        return weight_at<Cell>(o.weight, all.hidden, gate, weights.unit, k);
    });
    Forward<T, Cell> unit(o, all, blockIdx.x, weights.own_unit());
    weights.put(h[0], unit.state[0]);
    each_step(unit, o, all, false, [&](int64 t, const auto& inputs, int buffer) {
        __syncthreads();
        float r[Cell::GATES];
        NF_UNROLL(gate, Cell::GATES) r[gate] = weights.total(weights.times(gate, h[buffer]));
        unit.advance(o, all.hidden, t, inputs, r,
                     [&](float next) { weights.put(h[!buffer], next); });
    });
    unit.finish(o);
}

template <class T, class Cell, int WIDTH>
NF_KERNEL single_block_backward(const typename Backward<T, Cell>::Operands o, const Sequences all) {
    RegisterWeights<Cell::GATES, WIDTH> weights;
    __shared__ typename decltype(weights)::Vector gates[2][Cell::GATES];
    grid_dependency_sync();
    weights.load([&](int gate, int k) {
        return weight_at<Cell>(o.weight, all.hidden, gate, k, weights.unit);
    });
    Backward<T, Cell> unit(o, all, blockIdx.x, weights.own_unit());
    each_step(unit, o, all, true, [&](int64 t, const auto& inputs, int buffer) {
        unit.backpropagate(o, all.hidden, t, inputs, [&](const Pack<float, 4>& r) {
            NF_UNROLL(gate, Cell::GATES) weights.put(gates[buffer][gate], r[gate]);
        });
        __syncthreads();
        float part = 0;
        NF_UNROLL(gate, Cell::GATES) part += weights.times(gate, gates[buffer][gate]);
        unit.state[0] += weights.total(part);
    });
    unit.finish(o);
}
