// The fallback RNN kernel: the cell's elementwise work for one time step, between two GEMM
// launches, with a thread for each unit. It takes any size. `carried` keeps the states in the
// compute type.
#include "recurrence.cuh"

template <class T, class Cell>
NF_KERNEL step_forward(typename Forward<T, Cell>::Operands o, Compute<T>* carried,
                       const T* products, int64 step, Sequences all) {
    grid_dependency_sync();
    const int64 t = all.time_of(step), count = all.batch * all.hidden;
    NF_GRID_STRIDE(i, count) {
        Forward<T, Cell> unit(o, all, i / all.hidden, i % all.hidden);
        if (step > 0) NF_UNROLL(k, Cell::STATES) unit.state[k] = carried[k * count + i];
        Compute<T> r[Cell::GATES];
        NF_UNROLL(k, Cell::GATES) r[k] = widen(products[unit.at(0, Cell::GATES) + k * all.hidden]);
        unit.advance(o, all.hidden, t, unit.fetch(o, all.hidden, t), r, [](Compute<T>) {});
        NF_UNROLL(k, Cell::STATES) carried[k * count + i] = unit.state[k];
        unit.finish(o);
    }
}

// `left` steps remain, this one included. With 0, it only adds the last product.
template <class T, class Cell>
NF_KERNEL step_backward(typename Backward<T, Cell>::Operands o, Compute<T>* carried,
                        const T* products, int64 left, Sequences all) {
    grid_dependency_sync();
    const int64 t = all.time_of(left - 1), count = all.batch * all.hidden;
    NF_GRID_STRIDE(i, count) {
        Backward<T, Cell> unit(o, all, i / all.hidden, i % all.hidden);
        if (left < all.steps) {
            NF_UNROLL(k, Cell::STATES) unit.state[k] = carried[k * count + i];
            unit.state[0] += widen(products[i]);
        }
        if (left) unit.backpropagate(o, all.hidden, t, unit.fetch(o, all.hidden, t), [](auto) {});
        else unit.finish(o);
        NF_UNROLL(k, Cell::STATES) carried[k * count + i] = unit.state[k];
    }
}
