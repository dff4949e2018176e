#include "threaded_code.h"

#include "superinstructions.h"

namespace nf {
namespace {

template <int>
using Accumulator = Floats;

template <int... J>
struct Handlers {
    static constexpr int N = LANES<float>;
    static_assert(sizeof...(J) * N == CHUNK);

    static NF_INLINE float* at(const Value* value, i64 offset) {
        return static_cast<float*>(value->data) + (offset & -i64(value->varies));
    }

    static void prefetch(const Instruction* instruction, i64 offset, Accumulator<J>... held) {
        constexpr i64 AHEAD = 512;
        NF_UNROLL
        for (int i = 0; i < CHUNK; i += CACHE_LINE / sizeof(float))
            __builtin_prefetch(at(instruction->arguments[0], offset) + AHEAD + i);
        instruction[1].run(instruction + 1, offset, held...);
    }

    static void end(const Instruction*, i64, Accumulator<J>...) {}

    // ARGUMENT enumerates the function's arguments. The one at POSITION is the accumulator.
    template <auto FUNCTION, int POSITION, int... ARGUMENT>
    NF_INTERLEAVE static void call(const Instruction* instruction, i64 offset,
                                   Accumulator<J>... held) {
        const float* from[] = {at(instruction->arguments[ARGUMENT], offset)...};
        auto apply = [&](Floats own, int j) NF_LAMBDA {
            return FUNCTION((ARGUMENT == POSITION ? own : load(from[ARGUMENT] + j * N))...);
        };
        ((held = apply(held, J)), ...);
        if (instruction->result) {
            float* to = static_cast<float*>(instruction->result->data) + offset;
            (store(to + J * N, held), ...);
        }
        instruction[1].run(instruction + 1, offset, held...);
    }
};

using EightVectors = Handlers<0, 1, 2, 3, 4, 5, 6, 7>;

template <auto FUNCTION, int... ARGUMENT>
Instruction::Handler handler_at(size_t position, std::integer_sequence<int, ARGUMENT...>) {
    const Instruction::Handler all[] = {EightVectors::call<FUNCTION, ARGUMENT, ARGUMENT...>...,
                                        EightVectors::call<FUNCTION, -1, ARGUMENT...>};
    return all[position];
}

}  // namespace

const Instruction::Handler Instruction::PREFETCH = EightVectors::prefetch,
                           Instruction::END = EightVectors::end;

// Only the functions of optimizers and activations have handlers, as the others would gain too
// little for their code size. Any function of scalar.h runs without one, as a loop.
Instruction::Handler Instruction::handler_for(const std::string& wanted, size_t position) {
#define NF_HANDLER(name, arity) \
    if (wanted == #name)        \
        return handler_at<name<Floats>>(position, std::make_integer_sequence<int, arity>());
    // clang-format off
    NF_HANDLER(neg, 1) NF_HANDLER(abs, 1) NF_HANDLER(relu, 1) NF_HANDLER(sqrt, 1)
    NF_HANDLER(rsqrt, 1) NF_HANDLER(exp, 1) NF_HANDLER(tanh, 1) NF_HANDLER(sigmoid, 1)
    NF_HANDLER(erf, 1) NF_HANDLER(add, 2) NF_HANDLER(sub, 2) NF_HANDLER(mul, 2) NF_HANDLER(div, 2)
    NF_HANDLER(gate, 2) NF_HANDLER(maximum, 2) NF_HANDLER(minimum, 2) NF_HANDLER(lt, 2)
    NF_HANDLER(le, 2) NF_HANDLER(where, 3) NF_HANDLER(clamp, 3)
    NF_SUPERINSTRUCTIONS(NF_HANDLER)
    return nullptr;
    // clang-format on
}

}  // namespace nf
