// Superinstructions: sequences of scalar functions that are common in optimizers and activations,
// each fused into one. superinstructions.py matches them.
#pragma once

#include "../common/vector_math.h"

namespace nf {

template <class T>
NF_INLINE T where_lt(T a, T b, T then, T otherwise) {
    return a < b ? then : otherwise;
}

template <class T>
NF_INLINE T where_le(T a, T b, T then, T otherwise) {
    return a <= b ? then : otherwise;
}

// These three are Adam's first moment, its second moment and its update.
template <class T>
NF_INLINE T lerp(T mean, T value, T gain) {
    return mean + (value - mean) * gain;
}

template <class T>
NF_INLINE T mean_square(T mean, T decay, T value, T gain) {
    return mean * decay + value * value * gain;
}

template <class T>
NF_INLINE T scaled_descent(T start, T slope, T rate, T square, T scale, T eps) {
    return start - slope * rate / (sqrt(square) * scale + eps);
}

#define NF_SUPERINSTRUCTIONS(X) \
    X(where_lt, 4) X(where_le, 4) X(lerp, 3) X(mean_square, 4) X(scaled_descent, 6)

}  // namespace nf
