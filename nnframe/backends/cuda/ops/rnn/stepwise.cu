// One step of a recurrence, between two matrix products. `carried` keeps the states unrounded.
#include "recurrence.cuh"

template <class T, class Cell>
NF_KERNEL step_forward(typename Forward<T, Cell>::Operands o, Compute<T>* carried,
                       const T* products, int64 step, Sequences all) {
    follow();
    const int64 t = all.time_of(step), count = all.batch * all.hidden;
    NF_EACH(i, count) {
        Forward<T, Cell> unit(o, all, i / all.hidden, i % all.hidden);
        if (step > 0) NF_LANES(k, Cell::STATES) unit.state[k] = carried[k * count + i];
        Compute<T> r[Cell::GATES];
        NF_LANES(k, Cell::GATES) r[k] = widen(products[unit.at(0, Cell::GATES) + k * all.hidden]);
        unit.advance(o, all.hidden, t, unit.fetch(o, all.hidden, t), r, [](Compute<T>) {});
        NF_LANES(k, Cell::STATES) carried[k * count + i] = unit.state[k];
        unit.finish(o);
    }
}

// It has `left` steps to go, this one included. With none, it only adds the last product.
template <class T, class Cell>
NF_KERNEL step_backward(typename Backward<T, Cell>::Operands o, Compute<T>* carried,
                        const T* products, int64 left, Sequences all) {
    follow();
    const int64 t = all.time_of(left - 1), count = all.batch * all.hidden;
    NF_EACH(i, count) {
        Backward<T, Cell> unit(o, all, i / all.hidden, i % all.hidden);
        if (left < all.steps) {
            NF_LANES(k, Cell::STATES) unit.state[k] = carried[k * count + i];
            unit.state[0] += widen(products[i]);
        }
        if (left) unit.retreat(o, all.hidden, t, unit.fetch(o, all.hidden, t), [](auto) {});
        else unit.finish(o);
        NF_LANES(k, Cell::STATES) carried[k * count + i] = unit.state[k];
    }
}
