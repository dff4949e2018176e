// Elementwise work on a kernel's result, rounded as separate ops would round it.
#pragma once

#include "common.cuh"

template <class T>
struct Epilogue {
    const T *addend, *gate;  // each may be null
    bool relu;

    // `at` is the offset of the first of the elements.
    template <int V>
    NF_INLINE Pack<T, V> operator()(Pack<T, V> y, int64 at) const {
        Pack<T, V> added, open;
        if (addend) added = *reinterpret_cast<const Pack<T, V>*>(addend + at);
        if (gate) open = *reinterpret_cast<const Pack<T, V>*>(gate + at);
        NF_LANES(i, V) {
            auto value = widen(y[i]);
            if (addend) value += widen(added[i]);
            if (relu) value = nf::relu(value);
            if (gate) value = nf::gate(value, widen(open[i]));
            y[i] = convert<T>(value);
        }
        return y;
    }
};
