#include "threaded_code.h"

#include "superinstructions.h"

namespace nf {
namespace {

template <int>
using Held = Floats;

template <int... J>
struct Stages {
    static constexpr int N = LANES<float>;
    static_assert(sizeof...(J) * N == CHUNK);

    static NF_INLINE float* at(const Value* value, i64 offset) {
        return static_cast<float*>(value->data) + (offset & -i64(value->varies));
    }

    static void prefetch(const Stage* stage, i64 offset, Held<J>... held) {
        constexpr i64 AHEAD = 512;
        NF_UNROLL
        for (int i = 0; i < CHUNK; i += CACHE_LINE / sizeof(float))
            __builtin_prefetch(at(stage->arguments[0], offset) + AHEAD + i);
        stage[1].run(stage + 1, offset, held...);
    }

    static void end(const Stage*, i64, Held<J>...) {}

    // ARGUMENT counts through all of the function's.
    template <auto FUNCTION, int PLACE, int... ARGUMENT>
    static void call(const Stage* stage, i64 offset, Held<J>... held) {
        const float* from[] = {at(stage->arguments[ARGUMENT], offset)...};
        auto apply = [&](Floats own, int j) NF_LAMBDA {
            return FUNCTION((ARGUMENT == PLACE ? own : load(from[ARGUMENT] + j * N))...);
        };
        ((held = apply(held, J)), ...);
        if (stage->result) {
            float* to = static_cast<float*>(stage->result->data) + offset;
            (store(to + J * N, held), ...);
        }
        stage[1].run(stage + 1, offset, held...);
    }
};

using Eight = Stages<0, 1, 2, 3, 4, 5, 6, 7>;

template <auto FUNCTION, int... ARGUMENT>
Stage::Run at_place(size_t place, std::integer_sequence<int, ARGUMENT...>) {
    const Stage::Run all[] = {Eight::call<FUNCTION, ARGUMENT, ARGUMENT...>...,
                              Eight::call<FUNCTION, -1, ARGUMENT...>};
    return all[place];
}

}  // namespace

const Stage::Run Stage::PREFETCH = Eight::prefetch, Stage::END = Eight::end;

// Those of optimizers and activations. The others would gain too little to be worth their code.
Stage::Run Stage::calling(const std::string& wanted, size_t place) {
#define NF_STAGE(name, arity) \
    if (wanted == #name)      \
        return at_place<name<Floats>>(place, std::make_integer_sequence<int, arity>());
    // clang-format off
    NF_STAGE(neg, 1) NF_STAGE(abs, 1) NF_STAGE(relu, 1) NF_STAGE(sqrt, 1) NF_STAGE(rsqrt, 1)
    NF_STAGE(exp, 1) NF_STAGE(tanh, 1) NF_STAGE(sigmoid, 1) NF_STAGE(erf, 1)
    NF_STAGE(add, 2) NF_STAGE(sub, 2) NF_STAGE(mul, 2) NF_STAGE(div, 2) NF_STAGE(gate, 2)
    NF_STAGE(maximum, 2) NF_STAGE(minimum, 2) NF_STAGE(lt, 2) NF_STAGE(le, 2) NF_STAGE(where, 3)
    NF_FORMULAS(NF_STAGE)
    return nullptr;
    // clang-format on
}

}  // namespace nf
