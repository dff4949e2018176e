// The costly functions of scalar.h for vectors, each within a few units in the last place. The
// polynomials are weighted fits over the ranges named, or else Taylor series.
#pragma once

#include "simd.h"

namespace nf {

using Floats = Vec<float>;
using Doubles = Vec<double>;

namespace math {

template <class V>
using Bits = decltype(V{} < V{});  // integers as wide as V's lanes

template <class V>
constexpr bool SINGLE = std::is_same_v<V, Floats>;

// Picks the constant for V's precision.
template <class V>
constexpr auto pick(float single, double wide) {
    if constexpr (SINGLE<V>) return single;
    else return wide;
}

template <class V>
struct Format {
    static constexpr int MANTISSA = SINGLE<V> ? 23 : 52, BIAS = SINGLE<V> ? 127 : 1023;
    // Adding this rounds to a whole number, which is left in the low bits.
    static constexpr auto ROUNDER = pick<V>(0x1.8p23, 0x1.8p52);
    static constexpr auto LN2_HIGH = pick<V>(0.693359375, 0x1.62e42feep-1);  // it has few bits
    static constexpr auto LN2_LOW = pick<V>(-2.12194440e-4, 0x1.a39ef35793c76p-33);
    // Beyond these, exp(x) is infinite, zero, and too large to notice a 1.
    static constexpr auto HIGHEST = pick<V>(89, 710), LOWEST = pick<V>(-104, -746),
                          SATURATED = pick<V>(20, 40);
};

// Horner's rule, with coefficients from the constant term up. A long polynomial takes its even and
// its odd terms side by side, which halves the latency.
template <class V, class... T>
NF_INLINE V polynomial(V x, T... terms) {
    constexpr int N = sizeof...(T), CHAINS = N > 7 ? 2 : 1;
    const std::common_type_t<T...> coefficients[] = {terms...};
    V sums[CHAINS], step = CHAINS == 2 ? x * x : x;
#pragma GCC unroll 32
    for (int i = N - 1; i >= CHAINS - 1; i--)
        sums[i % CHAINS] =
            i + CHAINS >= N ? splat(coefficients[i]) : sums[i % CHAINS] * step + coefficients[i];
    return CHAINS == 1 ? sums[0] : (sums[0] * x + sums[CHAINS - 1]) * x + coefficients[0];
}

template <int N>
constexpr double FACTORIAL = N * FACTORIAL<N - 1>;
template <>
inline constexpr double FACTORIAL<0> = 1;

// The polynomial whose coefficients are 1 / N! for each N.
template <int... N>
NF_INLINE Doubles series(Doubles x) {
    return polynomial(x, 1 / FACTORIAL<N>...);
}

template <class V>
NF_INLINE V magnitude(V x) {
    return V(Bits<V>(x) & ~Bits<V>(-V{}));
}

template <class V>
NF_INLINE V with_sign_of(V x, V size) {
    return V(Bits<V>(size) | (Bits<V>(x) & Bits<V>(-V{})));
}

template <class V>
NF_INLINE V power_of_two(Bits<V> n) {
    return V((n + Format<V>::BIAS) << Format<V>::MANTISSA);
}

// GCC turns a choice into one min or max instruction only if neither side is a known constant.
template <class V>
NF_INLINE V opaque(V x) {
#if defined(__x86_64__)
    if constexpr (sizeof x <= __BIGGEST_ALIGNMENT__) asm("" : "+v"(x));
#endif
    return x;
}

// Applies a function of numbers to each lane, for the cases that the vector code leaves out.
template <class Function, class V, class... Rest>
NF_OUTLINE V by_lane(Function function, V x, Rest... rest) {
    constexpr int N = sizeof x / sizeof x[0];
    std::decay_t<decltype(x[0])> y[N];
    each_scalar(0, N, [&](i64 i) { y[i] = function(x[i], rest[i]...); });
    return load(y);
}

// Both leave NaN as it is.
template <class V>
NF_INLINE V at_most(V x, double limit) {
    const V bound = opaque(V{} + pick<V>(limit, limit));
    return bound < x ? bound : x;
}

template <class V>
NF_INLINE V at_least(V x, double limit) {
    const V bound = opaque(V{} + pick<V>(limit, limit));
    return x < bound ? bound : x;
}

// exp(x + low) = 2^exponent * (1 + rest), where the sum is not rounded.
template <class V>
struct Exponential : Format<V> {
    using Format<V>::ROUNDER, Format<V>::LN2_HIGH, Format<V>::LN2_LOW;
    Bits<V> exponent;
    V rest;

    explicit NF_INLINE Exponential(V x, V low = -V{}) {
        V shifted = (x + low) * pick<V>(M_LOG2E, M_LOG2E) + ROUNDER, n = shifted - ROUNDER, tail;
        V r = x - n * LN2_HIGH + low - n * LN2_LOW;  // |r| <= ln(2) / 2
        if constexpr (SINGLE<V>)
            tail = polynomial(r, 0.5f, 0.16666545f, 0.0416662879f, 0.00836646091f, 0.00139462145f);
        else tail = series<2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13>(r);
        exponent = Bits<V>(shifted) - Bits<V>(splat(ROUNDER)), rest = r + r * r * tail;
    }

    // For a result that is a normal number.
    NF_INLINE V minus_one() const {
        V scale = power_of_two<V>(exponent);
        return rest * scale + (scale - 1);
    }

    // Scales in two steps, so that it overflows and underflows where it should.
    NF_INLINE V scaled(V x) const {
        Bits<V> half = exponent >> 1;
        return x * power_of_two<V>(half) * power_of_two<V>(exponent - half);
    }

    NF_INLINE V value() const { return scaled(1 + rest); }
};

template <class V>
NF_INLINE V exp(V x) {
    return Exponential<V>(at_least(at_most(x, Format<V>::HIGHEST), Format<V>::LOWEST)).value();
}

template <class V>
NF_INLINE V expm1(V x) {
    using F = Format<V>;
    Exponential<V> e(at_least(at_most(x, F::HIGHEST), -F::SATURATED));
    return x == 0 ? x : x > F::SATURATED ? e.value() : e.minus_one();
}

template <class V>
NF_INLINE V log(V x) {
    using F = Format<V>;
    Bits<V> denormal = x < pick<V>(0x1p-126, 0x1p-1022);
    Bits<V> bits = Bits<V>(denormal ? x * pick<V>(0x1p23, 0x1p52) : x);
    Bits<V> exponent = (bits - Bits<V>(splat(pick<V>(M_SQRT1_2, M_SQRT1_2)))) >> F::MANTISSA;
    V f = V(bits - (exponent << F::MANTISSA)) - 1;  // 1 + f is within a factor sqrt(2) of 1
    V n = V(exponent - (denormal & F::MANTISSA) + Bits<V>(splat(F::ROUNDER))) - F::ROUNDER;
    // log(1 + f) = 2 atanh(s) = 2 s + s z tail, and 2 s = f - s f.
    V s = f / (2 + f), z = s * s, tail;
    if constexpr (SINGLE<V>) tail = polynomial(z, 0.666667759f, 0.399776489f, 0.298693299f);
    else
        tail = polynomial(z, 0.6666666666666737, 0.39999999999397284, 0.285714287460272,
                          0.22222198210343577, 0.18183582981355673, 0.15313573208427564,
                          0.1480075892664214);
    V y = n * F::LN2_HIGH + (f - (s * (f - z * tail) - n * F::LN2_LOW));
    y = x < INFINITY ? y : x;
    return x == 0 ? V{} - INFINITY : x < 0 ? V{} + NAN : y;
}

template <class V>
NF_INLINE V log1p(V x) {
    V sum = 1 + x, y = log(sum);
    V corrected = y + (x - (sum - 1)) / sum;  // for what the sum rounded away
    return sum == 1 ? x : magnitude(y) < INFINITY ? corrected : y;
}

template <class V>
NF_INLINE V tanh(V x) {
    V e = Exponential<V>(at_most(2 * magnitude(x), Format<V>::SATURATED)).minus_one();
    return with_sign_of(x, e / (e + 2));
}

// As in scalar.h, with both sides of the quotient scaled up so that neither is a denormal.
template <class V>
NF_INLINE V sigmoid(V x) {
    const V one = V{} + 0x1p60f;
    Exponential<V> e(at_least(-magnitude(x), Format<V>::LOWEST));
    V scale = power_of_two<V>(e.exponent + 60), small = e.rest * scale + scale;
    return (x < 0 ? small : one) / (one + small);
}

// One polynomial gives erf(x) / x - 1 up to 1, and another erfc(x) from there on: its fourth root
// for floats, and its logarithm for doubles.
template <class V>
NF_INLINE V erf(V x) {
    V size = at_most(magnitude(x), pick<V>(4, 6)), near, far;
    if constexpr (SINGLE<V>) {
        near = polynomial(size * size, 0.128379166f, -0.37612626f, 0.112836003f, -0.0268544443f,
                          0.00518953521f, -0.000802084105f, 7.8891193e-05f);
        far = polynomial(size - 1, 0.629769504f, -0.415485382f, 0.00431656418f, 0.0508857444f,
                         -0.00402050279f, -0.00493252277f, 0.00074558222f, 0.000354337943f,
                         -0.000122283818f, 1.13421884e-05f);
        far *= far, far = 1 - far * far;
    } else {
        near =
            polynomial(size * size, 0.12837916709551256, -0.37612638903183543, 0.1128379167094513,
                       -0.026866170643256995, 0.005223977607269946, -0.0008548325982543225,
                       0.00012055295112667001, -1.4924740785377576e-05, 1.6447471190594618e-06,
                       -1.6208829856810202e-07, 1.3721520406351094e-08, -7.798543850549947e-10);
        far = polynomial(size - 1, -1.8496055099332485, -2.638967514234718, -0.8431072563625377,
                         -0.04156109796008069, 0.010033824487107112, -0.0019778968635633092,
                         0.00023729884094834199, 2.6344569140522587e-05, -2.7291927307357773e-05,
                         9.800141301190635e-06, -2.2618741717055576e-06, 3.00778069622876e-07,
                         6.333587612819758e-09, -1.3387189060560062e-08, 3.111795251498792e-09,
                         -3.526630544001113e-10, 1.689635903442928e-11);
        far = -Exponential<V>(far).minus_one();
    }
    return with_sign_of(x, size < 1 ? size + size * near : far);
}

// For a >= 0, erfc(a) = exp(-a²) (1 + p) / (1 + 2a), where p is small, and smooth in a / (a + K).
template <class V>
NF_INLINE V erfc(V x) {
    const V a = at_most(magnitude(x), pick<V>(10.1, 27.3)), q = a / (a + pick<V>(3, 4));
    V p;
    if constexpr (SINGLE<V>)
        p = q * polynomial(q - 0.5f, 0.506016112f, -1.5545167f, 2.72853674f, -3.38273607f,
                           2.94864624f, -1.52645041f, 0.00981051131f, 0.643603751f, -0.27758591f,
                           -0.296484736f);
    else
        p = q * polynomial(q - 0.5, 0.465990237251105, -1.4904649418644598, 3.1039671005499407,
                           -5.118381333024721, 7.003512552873952, -8.008123665884115,
                           7.525960508960115, -5.537037037040889, 2.7808341880234115,
                           -0.40893128320792543, -0.734056003456779, 0.6519611554017986,
                           -0.07004420312154945, -0.2597437630241093, 0.1518581270453057,
                           0.07123055845023743, -0.10398498195192273, -0.01281292390281921,
                           0.061245948323556974, 0.006052029923038705, -0.029063921970526766,
                           -0.011648494194719026);
    const V high = V(Bits<V>(a) & -(1 << (SINGLE<V> ? 12 : 27)));  // whose square is exact
    const Exponential<V> e(-high * high, (high - a) * (high + a));
    // One step of refinement takes back what the quotient and its two sums have rounded away.
    const V excess = p + (e.rest + p * e.rest), twice = a + a, inverse = 1 / (1 + twice);
    const V rough = inverse + excess * inverse;
    const V y = e.scaled(rough + (1 - twice * rough - rough + excess) * inverse);
    return x < 0 ? 2 - y : y;
}

// sin(x + quarters * pi / 2). Four terms of pi / 2 reduce an x up to 8192, and `exact` takes
// others.
template <class V, class Exact>
NF_INLINE V sine(V x, int quarters, const Exact& exact) {
    V shifted = x * pick<V>(M_2_PI, M_2_PI) + Format<V>::ROUNDER, n = shifted - Format<V>::ROUNDER;
    V r = x - n * pick<V>(0x1.92p0, 0x1.921fb544p0) - n * pick<V>(0x1.fb4p-12, 0x1.0b4611a6p-34) -
          n * pick<V>(0x1.444p-24, 0x1.3198a2ep-69) -
          n * pick<V>(0x1.68c234p-39, 0x1.b839a252p-104);
    V z = r * r, odd, even;
    if constexpr (SINGLE<V>) {
        odd = r + r * z * polynomial(z, -0.166666538f, 0.00833213143f, -0.000195107408f);
        even = polynomial(z, 1.0f, -0.5f, 0.0416666195f, -0.00138866785f, 2.43821796e-05f);
    } else {
        odd = r - r * z * series<3, 5, 7, 9, 11, 13, 15, 17>(-z);
        even = series<0, 2, 4, 6, 8, 10, 12, 14, 16>(-z);
    }
    Bits<V> quadrant = Bits<V>(shifted) + quarters, far = magnitude(x) > 8192.0f;
    V y = V(Bits<V>((quadrant & 1) != 0 ? even : odd) ^ ((quadrant & 2) << (SINGLE<V> ? 30 : 62)));
    if (__builtin_expect(any(far), false)) y = far ? by_lane(exact, x) : y;
    return y;
}

template <class V>
NF_INLINE V sin(V x) {
    return x == 0 ? x : sine(x, 0, [](auto far) { return lane::sin(far); });
}

template <class V>
NF_INLINE V cos(V x) {
    return sine(x, 1, [](auto far) { return lane::cos(far); });
}

template <class V>
NF_INLINE V tan(V x) {
    return sin(x) / cos(x);
}

// The angle of a point in the first quadrant. Turning it back by 0, 1 or 2 eighths of a circle
// leaves a slope of at most tan(pi / 8).
template <class V>
NF_INLINE V angle(V y, V x) {
    const Bits<V> flat = y <= x * 0.41421356f, steep = y * 0.41421356f > x;
    const V r = (flat ? y : steep ? -x : y - x) / (flat ? x : steep ? y : y + x), z = r * r;
    const V eighths = flat ? V{} : steep ? V{} + 2 : V{} + 1;
    V tail;
    if constexpr (SINGLE<V>)
        tail =
            polynomial(z, -0.333333318f, 0.199995388f, -0.142638971f, 0.107430997f, -0.0644983522f);
    else
        tail = polynomial(z, -0.3333333333333333, 0.1999999999999548, -0.14285714284657894,
                          0.11111111014561013, -0.09090904549884611, 0.07692182535116648,
                          -0.06664502215671447, 0.058580687568615106, -0.05085030492810941,
                          0.03921955253255129, -0.019162068915902577);
    const V low = eighths * pick<V>(-2.18556950e-8, 3.061616997868383e-17);  // what pi / 4 loses
    return eighths * pick<V>(M_PI_4, M_PI_4) + (r + (r * z * tail + low));
}

template <class V>
NF_INLINE V atan(V x) {
    return with_sign_of(x, angle(magnitude(x), V{} + 1));
}

template <class V>
NF_INLINE V atan2(V y, V x) {
    const V extent = magnitude(y) + magnitude(x), size = angle(magnitude(y), magnitude(x));
    const Bits<V> usual = (extent > pick<V>(1e-30, 1e-290)) & (extent < INFINITY);
    V result = with_sign_of(y, x < 0 ? pick<V>(M_PI, M_PI) - size : size);
    if (!any(~usual)) return result;
    return usual ? result : by_lane([](auto... x) { return lane::atan2(x...); }, y, x);
}

template <class V>
NF_INLINE V asin(V x) {
    return with_sign_of(x, magnitude(angle(magnitude(x), nf::sqrt((1 - x) * (1 + x)))));
}

template <class V>
NF_INLINE V acos(V x) {
    return 2 * angle(nf::sqrt(1 - x), nf::sqrt(1 + x));
}

// exp(x) / 2 for x >= 0, which is finite a little further than exp(x).
template <class V>
NF_INLINE V half_exp(V x) {
    Exponential<V> e(at_most(x, Format<V>::HIGHEST + 1));
    e.exponent -= 1;
    return e.value();
}

template <class V>
NF_INLINE V sinh(V x) {
    const V size = magnitude(x),
            e = Exponential<V>(at_most(size, Format<V>::SATURATED)).minus_one();
    return with_sign_of(x, size < Format<V>::SATURATED ? (e + e / (e + 1)) / 2 : half_exp(size));
}

template <class V>
NF_INLINE V cosh(V x) {
    const V half = half_exp(magnitude(x));
    return half + 0.25f / half;
}

// Applies a formula that would overflow or lose digits in floats.
template <class Function>
NF_INLINE Floats in_doubles(const Function& function, Floats a, Floats b) {
    using Half = Vec<float, LANES<double>>;
    Half x[2], y[2];
    std::memcpy(x, &a, sizeof a), std::memcpy(y, &b, sizeof b);
    NF_UNROLL
    for (int i = 0; i < 2; i++)
        x[i] = __builtin_convertvector(function(__builtin_convertvector(x[i], Doubles),
                                                __builtin_convertvector(y[i], Doubles)),
                                       Half);
    return bit_cast<Floats>(x);
}

template <class V>
NF_INLINE V hypot(V a, V b) {
    if constexpr (SINGLE<V>)
        if (!any(a * 0 != b * 0))  // both are finite
            return in_doubles([](auto x, auto y) { return nf::sqrt(x * x + y * y); }, a, b);
    return by_lane([](auto... x) { return lane::hypot(x...); }, a, b);
}

// Squares and cubes, and the powers in their gradients, are nearly all the powers that are taken.
template <class V>
NF_INLINE V pow(V base, V exponent) {
    if (!any(exponent != 2)) return base * base;
    if (!any(exponent != 1)) return base;
    if (!any(exponent != 3)) return base * base * base;
    const auto library = [](auto... x) { return lane::pow(x...); };
    if constexpr (SINGLE<V>) {
        const V power = in_doubles([](auto x, auto y) { return exp(y * log(x)); }, base, exponent);
        // The C library takes what is not finite, a negative base and the exponent 0.
        const auto is_edge = (base * 0 != exponent * 0) | (Bits<V>(base) < 0) | (exponent == 0);
        return !any(is_edge) ? power : is_edge ? by_lane(library, base, exponent) : power;
    }
    return by_lane(library, base, exponent);
}

// With one test for NaN.
template <class V>
NF_INLINE V clamp(V x, V low, V high) {
    const V raised = x > low ? x : low;
    return V(Bits<V>(raised < high ? raised : high) | (x != x) | (low != low));
}

}  // namespace math

// exp(x) for x <= 0, as in a softmax. Nearly all results that would be denormal are 0.
template <class V>
NF_INLINE V exp_of_negative(V x) {
    const math::Exponential<V> e(math::at_least(x, math::pick<V>(-88, -709)));
    const V scale = math::power_of_two<V>(e.exponent);
    return e.rest * scale + scale;
}

// clang-format off
#define NF_UNARY(name, V) template <> NF_INLINE V name(V x) { return math::name(x); }
#define NF_BINARY(name, V) template <> NF_INLINE V name(V a, V b) { return math::name(a, b); }
#define NF_SPECIALISE(V)                                                                         \
    NF_UNARY(exp, V) NF_UNARY(expm1, V) NF_UNARY(log, V) NF_UNARY(log1p, V) NF_UNARY(tanh, V)    \
    NF_UNARY(sigmoid, V) NF_UNARY(erf, V) NF_UNARY(sin, V) NF_UNARY(cos, V) NF_UNARY(tan, V)     \
    NF_UNARY(asin, V) NF_UNARY(acos, V) NF_UNARY(atan, V) NF_UNARY(sinh, V) NF_UNARY(cosh, V)    \
    NF_UNARY(erfc, V) NF_BINARY(atan2, V) NF_BINARY(pow, V) NF_BINARY(hypot, V)                  \
    template <> NF_INLINE V clamp(V x, V low, V high) { return math::clamp(x, low, high); }
NF_SPECIALISE(Floats)
NF_SPECIALISE(Doubles)
// clang-format on

}  // namespace nf
