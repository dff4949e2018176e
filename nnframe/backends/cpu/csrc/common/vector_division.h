// The quotients and remainders of scalar.h for vectors. They are exact.
#pragma once

#include <cmath>

#include "vector_math.h"

namespace nf {

using Ints = Vec<std::int32_t>;
using Longs = Vec<i64>;

namespace math {

template <class V>
constexpr bool INTEGERS = std::is_same_v<V, Ints> || std::is_same_v<V, Longs>;

// These two truncate a quotient, for divisors other than 0 and -1. Processors divide no integer
// vectors, but a quotient of doubles below 2^51 never rounds up to a whole number.
NF_INLINE Ints divide(Ints a, Ints b) {
    std::int32_t quotient[LANES<std::int32_t>];
#pragma GCC unroll 1  // so that it is vectorised as a loop
    for (int i = 0; i < LANES<std::int32_t>; i++) quotient[i] = std::int32_t(double(a[i]) / b[i]);
    return load(quotient);
}

NF_INLINE Longs divide(Longs a, Longs b) {
    constexpr i64 LIMIT = i64(1) << 51;
    if (any((((a + LIMIT) | (b + LIMIT)) & -2 * LIMIT) != 0))
        return by_lane([](i64 a, i64 b) { return a / b; }, a, b);
    const Doubles rounder = splat(Format<Doubles>::ROUNDER);
    auto widen = [&](Longs x) NF_LAMBDA { return Doubles(x + Longs(rounder)) - rounder; };
    return Longs(nf::trunc(widen(a) / widen(b)) + rounder) - Longs(rounder);
}

// It is 0 for a divisor of 0, and wraps around for one of -1.
template <class V>
NF_INLINE V truncated_quotient(V a, V b) {
    const V quotient = divide(a, ((b == 0) | (b == -1)) ? V{} + 1 : b);
    return b == 0 ? b : b == -1 ? -a : quotient;
}

template <class V>
NF_INLINE V fmod(V a, V b) {
    if constexpr (INTEGERS<V>) {
        return b == 0 ? b : a - truncated_quotient(a, b) * b;
    } else {
#if defined(__FMA__) || defined(__aarch64__)
        // A fused multiply-add leaves the exact remainder, if the quotient has no more digits.
        const V size = magnitude(a), divisor = magnitude(b), quotient = nf::trunc(size / divisor);
        V rest;
        for (unsigned i = 0; i < sizeof a / sizeof a[0]; i++)
            rest[i] = std::fma(-quotient[i], divisor[i], size[i]);
        rest = rest < 0 ? rest + divisor : rest;  // the quotient was rounded up
        if (!any(~((quotient < pick<V>(0x1p23, 0x1p52)) & (rest < divisor))))
            return with_sign_of(a, rest);
#endif
        return by_lane([](auto... x) { return lane::fmod(x...); }, a, b);
    }
}

// Whether the floored quotient is one less than the truncated one, which left this `rest`.
template <class V>
NF_INLINE Bits<V> rounds_down(V rest, V b) {
    return (rest != 0) & ((rest < 0) ^ (b < 0));
}

template <class V>
NF_INLINE V remainder(V a, V b) {
    const V rest = fmod(a, b);
    return rounds_down(rest, b) ? rest + b : rest;
}

template <class V>
NF_INLINE V floor_divide(V a, V b) {
    if constexpr (INTEGERS<V>) {
        const V quotient = truncated_quotient(a, b);
        return b == 0 ? b : rounds_down(a - quotient * b, b) ? quotient - 1 : quotient;
    } else {
        const V rest = fmod(a, b), truncated = (a - rest) / b, quotient = a / b;
        const V whole = rounds_down(rest, b) ? truncated - 1 : truncated, below = nf::floor(whole);
        const V nearest = whole - below > 0.5f ? below + 1 : below;
        return b == 0 ? quotient : whole == 0 ? 0 * quotient : nearest;
    }
}

}  // namespace math

#define NF_DIVISIONS(V) NF_BINARY(fmod, V) NF_BINARY(remainder, V) NF_BINARY(floor_divide, V)
NF_DIVISIONS(Floats)
NF_DIVISIONS(Doubles)
NF_DIVISIONS(Ints)
NF_DIVISIONS(Longs)

}  // namespace nf
