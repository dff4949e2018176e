// A whole recurrence of so few units that one block holds all its weights, in registers.
//
// A block takes one sequence through time, so it waits for no other, and its products are plain
// float32. WIDTH is a power of two that covers the units.
#include "recurrence.cuh"

constexpr int AHEAD = 4;  // steps whose inputs are under way, as a step is shorter than a load

// Neighbouring threads share out a unit's sums. The first of them keeps the unit's states.
template <int GATES, int WIDTH>
struct Share {
    static constexpr int SHARERS = THREADS / WIDTH, PACKS = WIDTH / (4 * SHARERS);
    using Vector = Pack<float, 4>[WIDTH / 4];

    const int unit = threadIdx.x / SHARERS, sharer = threadIdx.x % SHARERS;
    float weights[GATES][PACKS][4];

    // `weight(gate, k)` is what the unit's sum multiplies a vector's element k by.
    template <class Weight>
    NF_INLINE void load(Weight weight) {
        NF_LANES(gate, GATES) NF_LANES(i, PACKS) NF_LANES(k, 4)
            weights[gate][i][k] = weight(gate, 4 * (i * SHARERS + sharer) + k);
    }

    // For the other sharers, one that is padding.
    NF_INLINE int own_unit() const { return sharer ? WIDTH : unit; }

    NF_INLINE void put(Vector& x, float value) const {
        if (!sharer) x[unit / 4][unit % 4] = value;
    }

    NF_INLINE float times(int gate, const Vector& x) const {
        float sums[2] = {};
        NF_LANES(i, PACKS) {
            const Pack<float, 4> pack = x[i * SHARERS + sharer];
            NF_LANES(k, 4) sums[k % 2] += weights[gate][i][k] * pack[k];
        }
        return sums[0] + sums[1];
    }

    static NF_INLINE float total(float part) { return sum_team(part, SHARERS); }
};

// Calls `body(t, its inputs, which of two buffers)` for each step, from the last if `back`.
template <class Unit, class Body>
NF_INLINE void each_step(const Unit& unit, const typename Unit::Operands& o, const Sequences& all,
                         bool back, Body body) {
    const auto time_of = [&](int64 step) { return all.time_of(back ? all.steps - 1 - step : step); };
    typename Unit::Inputs inputs[AHEAD];
    NF_LANES(i, AHEAD) if (i < all.steps) inputs[i] = unit.fetch(o, all.hidden, time_of(i));
    for (int64 start = 0; start < all.steps; start += AHEAD) NF_LANES(i, AHEAD) {
        const int64 step = start + i;
        if (step == all.steps) return;
        body(time_of(step), inputs[i], i % 2);
        if (step + AHEAD < all.steps) inputs[i] = unit.fetch(o, all.hidden, time_of(step + AHEAD));
    }
}

template <class T, class Cell, int WIDTH>
NF_KERNEL narrow_forward(const typename Forward<T, Cell>::Operands o, const Sequences all) {
    Share<Cell::GATES, WIDTH> share;
    __shared__ typename decltype(share)::Vector h[2];
    follow();
    share.load([&](int gate, int k) {
        return weight_at<Cell>(o.weight, all.hidden, gate, share.unit, k);
    });
    Forward<T, Cell> unit(o, all, blockIdx.x, share.own_unit());
    share.put(h[0], unit.state[0]);
    each_step(unit, o, all, false, [&](int64 t, const auto& inputs, int turn) {
        __syncthreads();
        float r[Cell::GATES];
        NF_LANES(gate, Cell::GATES) r[gate] = share.total(share.times(gate, h[turn]));
        unit.advance(o, all.hidden, t, inputs, r, [&](float next) { share.put(h[!turn], next); });
    });
    unit.finish(o);
}

template <class T, class Cell, int WIDTH>
NF_KERNEL narrow_backward(const typename Backward<T, Cell>::Operands o, const Sequences all) {
    Share<Cell::GATES, WIDTH> share;
    __shared__ typename decltype(share)::Vector gates[2][Cell::GATES];
    follow();
    share.load([&](int gate, int k) {
        return weight_at<Cell>(o.weight, all.hidden, gate, k, share.unit);
    });
    Backward<T, Cell> unit(o, all, blockIdx.x, share.own_unit());
    each_step(unit, o, all, true, [&](int64 t, const auto& inputs, int turn) {
        unit.retreat(o, all.hidden, t, inputs, [&](const Pack<float, 4>& r) {
            NF_LANES(gate, Cell::GATES) share.put(gates[turn][gate], r[gate]);
        });
        __syncthreads();
        float part = 0;
        NF_LANES(gate, Cell::GATES) part += share.times(gate, gates[turn][gate]);
        unit.state[0] += share.total(part);
    });
    unit.finish(o);
}
