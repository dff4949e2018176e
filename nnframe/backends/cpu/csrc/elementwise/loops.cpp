#include "loops.h"

#include "superinstructions.h"

namespace nf {
namespace {

template <class T, class Function, size_t... I>
NF_INTERLEAVE void loop(void* result, const Value* const* arguments, Range elements) {
    constexpr int N = LANES<T>, STEP = CHUNK_BYTES / sizeof(T) / 2;
    i64 count = elements.size();
    T* to = static_cast<T*>(result) + elements.begin;
    const T* from[] = {static_cast<const T*>(arguments[I]->data) +
                       arguments[I]->varies * elements.begin...};
    const i64 steps[] = {(arguments[I]->varies ? STEP : 0)...};
    auto apply = [&](auto at) NF_LAMBDA { at.store(to, Function::call(at.load(from[I])...)); };
    for (; count >= STEP; count -= STEP, to += STEP, ((from[I] += steps[I]), ...)) {
        Vec<T> results[STEP / N];
        NF_UNROLL
        for (int i = 0; i < STEP / N; i++) results[i] = Function::call(load(from[I] + i * N)...);
        NF_UNROLL
        for (int i = 0; i < STEP / N; i++) store(to + i * N, results[i]);
    }
    each_vector<T>(count, apply);
}

template <class T, class Function, size_t... I>
Loop loop_with(std::index_sequence<I...>) {
    return loop<T, Function, I...>;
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

#define NF_MATCH(name, arity) \
    if (wanted == #name) return loop_with<T, name##_function>(std::make_index_sequence<arity>());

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
                              : find<i64>(name);
}

}  // namespace nf
