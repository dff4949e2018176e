// The scalar functions of fused elementwise kernels, for the CPU's compiler and for NVRTC.
//
// T is float, double or long long, and on the CPU also a vector of them, which is why choices are
// written with `?:`. To add a function of the C math library, name it in the list below. To add any
// other, name it there and define it with NF_FUNCTION. No other C++ or CUDA needs to change.
#pragma once

#ifdef __CUDACC_RTC__
#define NF_INLINE __device__ __forceinline__
#else
#include <math.h>

#include <type_traits>
#define NF_INLINE inline __attribute__((always_inline))
#endif

// Every function with its arity, by the types that it takes. LIBM marks those of the math library.
#define NF_FLOAT_TABLE(X, LIBM)                                                               \
    LIBM(sqrt, 1) X(rsqrt, 1) LIBM(exp, 1) LIBM(expm1, 1) LIBM(log, 1) LIBM(log1p, 1)         \
    LIBM(sin, 1) LIBM(cos, 1) LIBM(tanh, 1) X(sigmoid, 1) LIBM(erf, 1) LIBM(floor, 1)         \
    LIBM(ceil, 1) X(round, 1) LIBM(trunc, 1) X(div, 2) LIBM(tan, 1) LIBM(asin, 1)             \
    LIBM(acos, 1) LIBM(atan, 1) LIBM(sinh, 1) LIBM(cosh, 1) LIBM(asinh, 1) LIBM(acosh, 1)     \
    LIBM(atanh, 1) LIBM(erfc, 1) LIBM(lgamma, 1) LIBM(atan2, 2) LIBM(hypot, 2) LIBM(copysign, 2)

#define NF_FLOAT_FUNCTIONS(X) NF_FLOAT_TABLE(X, X)

#define NF_NUMBER_FUNCTIONS(X)                                                                 \
    X(neg, 1) X(abs, 1) X(sign, 1) X(relu, 1) X(add, 2) X(sub, 2) X(mul, 2) X(floor_divide, 2) \
    X(remainder, 2) X(pow, 2) X(maximum, 2) X(minimum, 2) X(eq, 2) X(ne, 2) X(lt, 2) X(le, 2)  \
    X(fmod, 2) X(gate, 2) X(where, 3) X(clamp, 3)

#define NF_INTEGER_FUNCTIONS(X)                                                    \
    X(bitwise_and, 2) X(bitwise_or, 2) X(bitwise_xor, 2) X(bitwise_left_shift, 2) \
    X(bitwise_right_shift, 2)

#define NF_SKIP(name, arity)

namespace nf {

// Functions that branch or call the math library, and so take one number at a time.
namespace lane {

#define NF_LIBM_1(name)                                    \
    NF_INLINE float name(float x) { return ::name##f(x); } \
    NF_INLINE double name(double x) { return ::name(x); }
#define NF_LIBM_2(name)                                                \
    NF_INLINE float name(float a, float b) { return ::name##f(a, b); } \
    NF_INLINE double name(double a, double b) { return ::name(a, b); }
#define NF_LIBM(name, arity) NF_LIBM_##arity(name)
NF_FLOAT_TABLE(NF_SKIP, NF_LIBM)

// Halves round to even, as in PyTorch.
NF_INLINE float round(float x) { return ::rintf(x); }
NF_INLINE double round(double x) { return ::rint(x); }

NF_LIBM(fmod, 2)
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
// The CPU back end specialises the costly ones for vectors, in vector_math.h.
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
#define NF_LIBM_BY_LANE(name, arity) NF_BY_LANE(name)
NF_FLOAT_TABLE(NF_SKIP, NF_LIBM_BY_LANE)
NF_BY_LANE(round)
NF_BY_LANE(fmod)
NF_BY_LANE(remainder)
NF_BY_LANE(floor_divide)
NF_BY_LANE(pow)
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
NF_FUNCTION clamp(T x, T low, T high) { return minimum(maximum(x, low), high); }
NF_FUNCTION eq(T a, T b) { return a == b ? T{} + 1 : T{}; }
NF_FUNCTION ne(T a, T b) { return a != b ? T{} + 1 : T{}; }
NF_FUNCTION lt(T a, T b) { return a < b ? T{} + 1 : T{}; }
NF_FUNCTION le(T a, T b) { return a <= b ? T{} + 1 : T{}; }
NF_FUNCTION gate(T g, T y) { return y <= 0 ? T{} : g; }  // ReLU backward, from its output y
NF_FUNCTION where(T c, T a, T b) { return c != 0 ? a : b; }
NF_FUNCTION bitwise_and(T a, T b) { return a & b; }
NF_FUNCTION bitwise_or(T a, T b) { return a | b; }
NF_FUNCTION bitwise_xor(T a, T b) { return a ^ b; }
#undef NF_FUNCTION

// A count below 0 or above 63 shifts everything out. For vectors, see vector_shift.h.
NF_INLINE long long bitwise_left_shift(long long a, long long count) {
    return count & -64 ? 0 : (long long)((unsigned long long)a << count);
}
NF_INLINE long long bitwise_right_shift(long long a, long long count) {
    return a >> (count & -64 ? 63 : count);
}

// Attention's dropout keeps a weight where this is large enough; see ops/nn/attention.py. U is
// unsigned, or a vector of those.
template <class U>
NF_INLINE U dropout_hash(U query_seed, U key_seed) {
    const U x = (query_seed ^ key_seed) * 0x21f0aaadu;
    return (x ^ x >> 16) * 0x735a2d97u;
}

enum ScatterReduce { ASSIGN, ADD, MUL, MAX, MIN };  // how a scatter updates its target

template <ScatterReduce REDUCE, class T>
NF_INLINE T scatter_combine(T old, T value) {
    if constexpr (REDUCE == ASSIGN) return value;
    else if constexpr (REDUCE == ADD) return old + value;
    else if constexpr (REDUCE == MUL) return old * value;
    else return REDUCE == MAX ? maximum(old, value) : minimum(old, value);
}

}  // namespace nf
