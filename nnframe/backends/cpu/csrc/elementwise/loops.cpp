#include "loops.h"

#include <string_view>

#include "../common/vector_division.h"
#include "../common/vector_shift.h"
#include "superinstructions.h"

namespace nf {
namespace {

// Whether a list of words, each between two spaces, has this one.
constexpr bool lists(std::string_view words, std::string_view word) {
    return words.find(word) != words.npos;
}

// These are long, and too rare to be worth more than one copy of their code.
constexpr std::string_view OUTLINED =
    " expm1 log1p tan asin acos atan sinh cosh asinh acosh atanh lgamma atan2 hypot pow fmod "
    "remainder floor_divide ";

// narrowing.py knows which integers have these.
template <class T>
constexpr bool has_loop(std::string_view name) {
    if (std::is_same_v<T, bool> &&
        lists(" neg add sub bitwise_left_shift bitwise_right_shift ", name))
        return false;
    if (!std::is_integral_v<T> || sizeof(T) == 8) return true;
    return name != " pow " && (sizeof(T) == 4 || !lists(" fmod remainder floor_divide ", name));
}

template <class Function>
struct Outlined {
    template <class... V>
    static NF_OUTLINE auto call(V... x) {
        return Function::call(x...);
    }
};

// A bool's byte may have any value, if its memory was written as another dtype.
template <class Function>
struct OnBools {
    template <class... V>
    static NF_INLINE auto call(V... x) {
        return Function::call(minimum(x, V{} + 1)...);
    }
};

// Takes WAYS vectors at a time, whose independent instructions hide each other's latency.
template <class T, class Function, int WAYS, size_t... I>
NF_INTERLEAVE void loop(void* result, const Value* const* arguments, Range elements) {
    constexpr int N = LANES<T>, STEP = WAYS * N;
    i64 count = elements.size();
    T* to = static_cast<T*>(result) + elements.begin;
    const T* from[] = {static_cast<const T*>(arguments[I]->data) +
                       arguments[I]->varies * elements.begin...};
    const i64 steps[] = {(arguments[I]->varies ? STEP : 0)...};
    for (; count >= STEP; count -= STEP, to += STEP, ((from[I] += steps[I]), ...)) {
        Vec<T> results[WAYS];
        NF_UNROLL
        for (int i = 0; i < WAYS; i++) results[i] = Function::call(load(from[I] + i * N)...);
        NF_UNROLL
        for (int i = 0; i < WAYS; i++) store(to + i * N, results[i]);
    }
    if constexpr (std::is_integral_v<T>) {
        each_scalar(0, count, [&](i64 i) { to[i] = Function::call(splat(from[I][i])...)[0]; });
    } else {
        for (i64 i = 0; i < count; i += N) {
            const int lanes = int(std::min<i64>(N, count - i));
            const Vec<T> y = Function::call(load_part(from[I] + i, lanes)...);
            if (lanes == N) store(to + i, y);
            else store_part(to + i, y, lanes);
        }
    }
}

template <class T, class Function, bool IS_OUTLINED, size_t... I>
Loop loop_with(std::index_sequence<I...>) {
    if constexpr (IS_OUTLINED) return loop<T, Outlined<Function>, 1, I...>;
    else if constexpr (std::is_same_v<T, bool>)
        return loop<std::uint8_t, OnBools<Function>, 2, I...>;
    else return loop < T, Function, std::is_same_v<T, float> ? 4 : 2, I... > ;
}

#define NF_WRAP(name, arity)                 \
    struct name##_function {                 \
        template <class... V>                \
        static NF_INLINE auto call(V... x) { \
            return name(x...);               \
        }                                    \
    };
NF_FLOAT_FUNCTIONS(NF_WRAP)
NF_NUMBER_FUNCTIONS(NF_WRAP)
NF_INTEGER_FUNCTIONS(NF_WRAP)
NF_SUPERINSTRUCTIONS(NF_WRAP)

#define NF_MATCH(name, arity)                                                     \
    if constexpr (has_loop<T>(" " #name " "))                                     \
        if (wanted == #name)                                                      \
            return loop_with<T, name##_function, lists(OUTLINED, " " #name " ")>( \
                std::make_index_sequence<arity>());

template <class T>
Loop find(const std::string& wanted) {
    NF_NUMBER_FUNCTIONS(NF_MATCH)
    if constexpr (std::is_integral_v<T>) {
        NF_INTEGER_FUNCTIONS(NF_MATCH)
    } else {
        NF_FLOAT_FUNCTIONS(NF_MATCH)
        NF_SUPERINSTRUCTIONS(NF_MATCH)
    }
    return nullptr;
}

}  // namespace

Loop loop_of(const std::string& name, DType dtype) {
    return dtype == FLOAT32   ? find<float>(name)
           : dtype == FLOAT64 ? find<double>(name)
           : dtype == BOOL    ? find<bool>(name)
           : dtype == UINT8   ? find<std::uint8_t>(name)
           : dtype == INT8    ? find<std::int8_t>(name)
           : dtype == INT16   ? find<std::int16_t>(name)
           : dtype == INT32   ? find<std::int32_t>(name)
                              : find<i64>(name);
}

}  // namespace nf
