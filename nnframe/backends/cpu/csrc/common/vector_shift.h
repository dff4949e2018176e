// The shifts of scalar.h for vectors of any integer type. A count that is negative, or not below
// the width of a lane, shifts everything out.
#pragma once

#include "simd.h"

namespace nf {

// Shifts zeros in. Few processors shift 8-bit or 16-bit lanes by a vector, so those go through a
// barrel shifter.
template <class V, class Shift>
NF_INLINE V logical_shift(V a, V count, const Shift& shift) {
    using U = Vec<std::make_unsigned_t<std::decay_t<decltype(a[0])>>>;
    constexpr int BITS = 8 * sizeof a[0];
    U bits = (U(count) & ~(U{} + (BITS - 1))) == 0 ? U(a) : U{};
    if constexpr (BITS >= 32) return V(shift(bits, U(count) & (BITS - 1)));
    NF_UNROLL
    for (int i = 0; i < __builtin_ctz(BITS); i++)
        bits = (count & (V{} + 1) << i) == 0 ? bits : shift(bits, 1 << i);
    return V(bits);
}

template <class V>
NF_INLINE V bitwise_left_shift(V a, V count) {
    return logical_shift(a, count, [](auto x, auto n) NF_LAMBDA { return x << n; });
}

template <class V>
NF_INLINE V bitwise_right_shift(V a, V count) {
    const V sign = V(a < 0);
    return sign ^ logical_shift(a ^ sign, count, [](auto x, auto n) NF_LAMBDA { return x >> n; });
}

}  // namespace nf
