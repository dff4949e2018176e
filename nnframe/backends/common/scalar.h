// The functions that elementwise groups are made of, for the CPU's compiler and for NVRTC.
//
// T is float, double or long long, and on the CPU also a vector of them, which is why choices are
// written with `?:`. To add a function, define it and name it in one of the lists at the end.
#pragma once

#ifdef __CUDACC_RTC__
#define NF_INLINE __device__ __forceinline__
#else
#include <math.h>

#include <type_traits>
#define NF_INLINE inline __attribute__((always_inline))
#endif

namespace nf {

// Functions that branch or call the math library, and so take one number at a time.
namespace lane {

#define NF_LIBRARY(name, library)                            \
    NF_INLINE float name(float x) { return ::library##f(x); } \
    NF_INLINE double name(double x) { return ::library(x); }
NF_LIBRARY(sqrt, sqrt)
NF_LIBRARY(exp, exp)
NF_LIBRARY(expm1, expm1)
NF_LIBRARY(log, log)
NF_LIBRARY(log1p, log1p)
NF_LIBRARY(sin, sin)
NF_LIBRARY(cos, cos)
NF_LIBRARY(tanh, tanh)
NF_LIBRARY(erf, erf)
NF_LIBRARY(floor, floor)
NF_LIBRARY(ceil, ceil)
NF_LIBRARY(round, rint)
NF_LIBRARY(trunc, trunc)
NF_LIBRARY(tan, tan)
NF_LIBRARY(asin, asin)
NF_LIBRARY(acos, acos)
NF_LIBRARY(atan, atan)
NF_LIBRARY(sinh, sinh)
NF_LIBRARY(cosh, cosh)
NF_LIBRARY(asinh, asinh)
NF_LIBRARY(acosh, acosh)
NF_LIBRARY(atanh, atanh)
NF_LIBRARY(erfc, erfc)
NF_LIBRARY(lgamma, lgamma)
#undef NF_LIBRARY

#define NF_LIBRARY(name)                                               \
    NF_INLINE float name(float a, float b) { return ::name##f(a, b); } \
    NF_INLINE double name(double a, double b) { return ::name(a, b); }
NF_LIBRARY(atan2)
NF_LIBRARY(hypot)
NF_LIBRARY(copysign)
NF_LIBRARY(fmod)
#undef NF_LIBRARY

NF_INLINE long long fmod(long long a, long long b) { return b == 0 || b == -1 ? 0 : a % b; }

template <class T>
NF_INLINE T remainder(T a, T b) {
    T rest = fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

// floor(a / b) would be one too large where the quotient rounds up to a whole number.
template <class T>
NF_INLINE T floor_divide(T a, T b) {
    if (b == 0) return a / b;
    T rest = fmod(a, b);
    T whole = (a - rest) / b;
    if (rest != 0 && (rest < 0) != (b < 0)) whole -= 1;
    if (whole == 0) return T(0) * (a / b);  // a zero with the quotient's sign
    T below = floor(whole);
    return whole - below > T(0.5) ? below + 1 : below;
}

NF_INLINE long long floor_divide(long long a, long long b) {
    if (b == 0) return 0;
    if (b == -1) return (long long)(0 - (unsigned long long)a);
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

NF_INLINE float pow(float a, float b) { return ::powf(a, b); }
NF_INLINE double pow(double a, double b) { return ::pow(a, b); }
NF_INLINE long long pow(long long base, long long exponent) {
    if (exponent < 0) return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
    unsigned long long result = 1, square = base;
    for (; exponent; exponent >>= 1, square *= square)
        if (exponent & 1) result *= square;
    return (long long)result;
}

}  // namespace lane

#define NF_FUNCTION template <class T> NF_INLINE T

#ifdef __CUDACC_RTC__
#define NF_BY_LANE(name) \
    template <class T, class... Rest> NF_INLINE T name(T x, Rest... rest) { return lane::name(x, rest...); }
#else
// The CPU back end specialises the costly ones for vectors of float, in vector_math.h.
#define NF_BY_LANE(name)                                          \
    template <class T, class... Rest>                             \
    NF_INLINE T name(T x, Rest... rest) {                         \
        if constexpr (std::is_arithmetic_v<T>) {                  \
            return lane::name(x, rest...);                        \
        } else {                                                  \
            T y{};                                                \
            for (unsigned i = 0; i < sizeof x / sizeof x[0]; i++) \
                y[i] = lane::name(x[i], rest[i]...);              \
            return y;                                             \
        }                                                         \
    }
#endif
NF_BY_LANE(sqrt)
NF_BY_LANE(exp)
NF_BY_LANE(expm1)
NF_BY_LANE(log)
NF_BY_LANE(log1p)
NF_BY_LANE(sin)
NF_BY_LANE(cos)
NF_BY_LANE(tanh)
NF_BY_LANE(erf)
NF_BY_LANE(floor)
NF_BY_LANE(ceil)
NF_BY_LANE(round)
NF_BY_LANE(trunc)
NF_BY_LANE(floor_divide)
NF_BY_LANE(remainder)
NF_BY_LANE(pow)
NF_BY_LANE(tan)
NF_BY_LANE(asin)
NF_BY_LANE(acos)
NF_BY_LANE(atan)
NF_BY_LANE(sinh)
NF_BY_LANE(cosh)
NF_BY_LANE(asinh)
NF_BY_LANE(acosh)
NF_BY_LANE(atanh)
NF_BY_LANE(erfc)
NF_BY_LANE(lgamma)
NF_BY_LANE(atan2)
NF_BY_LANE(hypot)
NF_BY_LANE(copysign)
NF_BY_LANE(fmod)
#undef NF_BY_LANE

// `T{}` is zero, in every lane.
NF_FUNCTION rsqrt(T x) { return 1 / sqrt(x); }
NF_FUNCTION neg(T x) { return -x; }
NF_FUNCTION abs(T x) { return x <= 0 ? T{} - x : x; }
NF_FUNCTION sign(T x) { return x > 0 ? T{} + 1 : x < 0 ? T{} - 1 : T{}; }
NF_FUNCTION relu(T x) { return x <= 0 ? T{} : x; }

NF_FUNCTION sigmoid(T x) {
    T small = exp(-abs(x));  // cannot overflow, so the far left tail keeps its digits
    return (x < 0 ? small : T{} + 1) / (1 + small);
}

NF_FUNCTION add(T a, T b) { return a + b; }
NF_FUNCTION sub(T a, T b) { return a - b; }
NF_FUNCTION mul(T a, T b) { return a * b; }
NF_FUNCTION div(T a, T b) { return a / b; }
NF_FUNCTION maximum(T a, T b) { return a != a ? a : a > b ? a : b; }
NF_FUNCTION minimum(T a, T b) { return a != a ? a : a < b ? a : b; }
NF_FUNCTION eq(T a, T b) { return a == b ? T{} + 1 : T{}; }
NF_FUNCTION ne(T a, T b) { return a != b ? T{} + 1 : T{}; }
NF_FUNCTION lt(T a, T b) { return a < b ? T{} + 1 : T{}; }
NF_FUNCTION le(T a, T b) { return a <= b ? T{} + 1 : T{}; }
NF_FUNCTION gate(T g, T y) { return y <= 0 ? T{} : g; }
NF_FUNCTION where(T c, T a, T b) { return c != 0 ? a : b; }
NF_FUNCTION bitwise_and(T a, T b) { return a & b; }
NF_FUNCTION bitwise_or(T a, T b) { return a | b; }
NF_FUNCTION bitwise_xor(T a, T b) { return a ^ b; }
#undef NF_FUNCTION

enum Meet { ASSIGN, ADD, MUL, MAX, MIN };  // what a scatter does with the value that it finds

template <Meet MEET, class T>
NF_INLINE T met(T old, T value) {
    if constexpr (MEET == ASSIGN) return value;
    else if constexpr (MEET == ADD) return old + value;
    else if constexpr (MEET == MUL) return old * value;
    else return MEET == MAX ? maximum(old, value) : minimum(old, value);
}

}  // namespace nf

// X(name, number of arguments), by the types that the function takes.
#define NF_FLOAT_FUNCTIONS(X)                                                                  \
    X(sqrt, 1) X(rsqrt, 1) X(exp, 1) X(expm1, 1) X(log, 1) X(log1p, 1) X(sin, 1) X(cos, 1)     \
    X(tanh, 1) X(sigmoid, 1) X(erf, 1) X(floor, 1) X(ceil, 1) X(round, 1) X(trunc, 1) X(div, 2) \
    X(tan, 1) X(asin, 1) X(acos, 1) X(atan, 1) X(sinh, 1) X(cosh, 1) X(asinh, 1) X(acosh, 1)   \
    X(atanh, 1) X(erfc, 1) X(lgamma, 1) X(atan2, 2) X(hypot, 2) X(copysign, 2)

#define NF_NUMBER_FUNCTIONS(X)                                                                 \
    X(neg, 1) X(abs, 1) X(sign, 1) X(relu, 1) X(add, 2) X(sub, 2) X(mul, 2) X(floor_divide, 2) \
    X(remainder, 2) X(pow, 2) X(maximum, 2) X(minimum, 2) X(eq, 2) X(ne, 2) X(lt, 2) X(le, 2)  \
    X(fmod, 2) X(gate, 2) X(where, 3)

#define NF_INTEGER_FUNCTIONS(X) X(bitwise_and, 2) X(bitwise_or, 2) X(bitwise_xor, 2)
