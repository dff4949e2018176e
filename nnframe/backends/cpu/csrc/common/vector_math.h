// The costly functions of scalar.h for vectors of float, each within a few units in the last place.
// The polynomials are weighted minimax fits over the ranges named.
#pragma once

#include "simd.h"

namespace nf {

using Floats = Vec<float>;
using Ints = Vec<int>;

namespace math {

constexpr int SIGN = INT32_MIN;
constexpr float ROUNDER = 0x1.8p23f;  // adding it rounds to a whole number, left in the low bits
constexpr float LN2_HIGH = 0.693359375f, LN2_LOW = -2.12194440e-4f;  // the first has few bits

// Coefficients from the constant term up.
template <class... Rest>
NF_INLINE Floats polynomial(Floats x, float first, Rest... rest) {
    if constexpr (sizeof...(rest) == 0) return splat(first);
    else return polynomial(x, rest...) * x + first;
}

NF_INLINE Floats magnitude(Floats x) { return Floats(Ints(x) & ~SIGN); }
NF_INLINE Floats with_sign_of(Floats x, Floats size) {
    return Floats(Ints(size) | (Ints(x) & SIGN));
}
NF_INLINE Floats power_of_two(Ints n) { return Floats((n + 127) << 23); }

// Both leave NaN as it is.
NF_INLINE Floats at_most(Floats x, float limit) { return x > limit ? splat(limit) : x; }
NF_INLINE Floats at_least(Floats x, float limit) { return x < limit ? splat(limit) : x; }

// exp(x) = 2^exponent * (1 + rest).
struct Exponential {
    Ints exponent;
    Floats rest;

    explicit NF_INLINE Exponential(Floats x) {
        Floats shifted = x * 1.44269504f + ROUNDER, n = shifted - ROUNDER;
        Floats r = x - n * LN2_HIGH - n * LN2_LOW;  // |r| <= ln(2) / 2
        exponent = Ints(shifted) - Ints(splat(ROUNDER));
        rest =
            r +
            r * r * polynomial(r, 0.5f, 0.16666545f, 0.0416662879f, 0.00836646091f, 0.00139462145f);
    }

    // For a result that is a normal number.
    NF_INLINE Floats minus_one() const {
        Floats scale = power_of_two(exponent);
        return rest * scale + (scale - 1);
    }

    // Scales in two steps, so that it overflows and underflows where it should.
    NF_INLINE Floats value() const {
        Ints half = exponent >> 1;
        return (1 + rest) * power_of_two(half) * power_of_two(exponent - half);
    }
};

// sin(x + quarters * pi / 2), for an x small enough that four terms of pi / 2 reduce it.
NF_INLINE Floats sine(Floats x, int quarters) {
    Floats shifted = x * 0.636619772f + ROUNDER, n = shifted - ROUNDER;
    Floats r = x - n * 0x1.92p0f - n * 0x1.fb4p-12f - n * 0x1.444p-24f - n * 0x1.68c234p-39f;
    Floats z = r * r;
    Floats odd = r + r * z * polynomial(z, -0.166666538f, 0.00833213143f, -0.000195107408f);
    Floats even = polynomial(z, 1.0f, -0.5f, 0.0416666195f, -0.00138866785f, 2.43821796e-05f);
    Ints quadrant = Ints(shifted) + quarters;
    return Floats(Ints((quadrant & 1) != 0 ? even : odd) ^ ((quadrant & 2) << 30));
}

template <class Exact>
NF_INLINE Floats periodic(Floats x, int quarters, const Exact& exact) {
    Floats y = sine(x, quarters);
    Ints far = magnitude(x) > 8192.0f;
    if (any(far))
        for (int i = 0; i < LANES<float>; i++) y[i] = far[i] ? exact(x[i]) : y[i];
    return y;
}

}  // namespace math

template <>
NF_INLINE Floats exp(Floats x) {
    return math::Exponential(math::at_least(math::at_most(x, 89), -104)).value();
}

template <>
NF_INLINE Floats expm1(Floats x) {
    math::Exponential e(math::at_least(math::at_most(x, 89), -20));
    return x == 0 ? x : x > 20 ? e.value() : e.minus_one();
}

template <>
NF_INLINE Floats log(Floats x) {
    using namespace math;
    Ints denormal = x < 0x1p-126f;
    Ints bits = Ints(denormal ? x * 0x1p23f : x);
    Ints exponent = (bits - Ints(splat(0.707106781f))) >> 23;
    Floats f = Floats(bits - (exponent << 23)) - 1;  // 1 + f is within a factor sqrt(2) of 1
    Floats n = __builtin_convertvector(exponent - (denormal & 23), Floats);
    // log(1 + f) = 2 atanh(s) = 2 s + s tail, and 2 s = f - s f.
    Floats s = f / (2 + f), z = s * s;
    Floats tail = z * polynomial(z, 0.666667759f, 0.399776489f, 0.298693299f);
    Floats y = n * LN2_HIGH + (f - (s * (f - tail) - n * LN2_LOW));
    y = x < INFINITY ? y : x;
    return x == 0 ? splat(-INFINITY) : x < 0 ? splat(NAN) : y;
}

template <>
NF_INLINE Floats log1p(Floats x) {
    Floats sum = 1 + x, y = log(sum);
    Floats corrected = y + (x - (sum - 1)) / sum;  // for what the sum rounded away
    return sum == 1 ? x : math::magnitude(y) < INFINITY ? corrected : y;
}

template <>
NF_INLINE Floats tanh(Floats x) {
    Floats e = math::Exponential(2 * math::at_most(math::magnitude(x), 10)).minus_one();
    return math::with_sign_of(x, e / (e + 2));
}

// As in scalar.h, with both sides of the quotient scaled up so that neither is a denormal.
template <>
NF_INLINE Floats sigmoid(Floats x) {
    constexpr float ONE = 0x1p32f;
    math::Exponential e(math::at_least(-math::magnitude(x), -104));
    Floats scale = math::power_of_two(e.exponent + 32), small = e.rest * scale + scale;
    return (x < 0 ? small : splat(ONE)) / (ONE + small);
}

template <>
NF_INLINE Floats erf(Floats x) {
    using namespace math;
    Floats size = at_most(magnitude(x), 4);
    Floats near = size + size * polynomial(size * size, 0.128379166f, -0.37612626f, 0.112836003f,
                                           -0.0268544443f, 0.00518953521f, -0.000802084105f,
                                           7.8891193e-05f);  // up to 1
    Floats log_erfc = polynomial(size - 1, -1.84960556f, -2.6389668f, -0.84311831f, -0.0415006913f,
                                 0.00989089627f, -0.00182616641f, 0.0001855749f);  // from 1 to 4
    return with_sign_of(x, size < 1 ? near : -Exponential(log_erfc).minus_one());
}

template <>
NF_INLINE Floats sin(Floats x) {
    return x == 0 ? x : math::periodic(x, 0, [](float far) { return lane::sin(far); });
}

template <>
NF_INLINE Floats cos(Floats x) {
    return math::periodic(x, 1, [](float far) { return lane::cos(far); });
}

// Squares and cubes, and the powers in their gradients, are nearly all the powers that are taken.
template <>
NF_INLINE Floats pow(Floats base, Floats exponent) {
    if (!any(exponent != 2)) return base * base;
    if (!any(exponent != 1)) return base;
    if (!any(exponent != 3)) return base * base * base;
    Floats y;
    for (int i = 0; i < LANES<float>; i++) y[i] = lane::pow(base[i], exponent[i]);
    return y;
}

}  // namespace nf
