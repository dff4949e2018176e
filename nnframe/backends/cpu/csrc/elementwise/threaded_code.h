// A threaded-code interpreter that runs consecutive float32 functions in one pass.
//
// Storing each intermediate would cost more than computing it. So an accumulator of eight vectors
// stays in machine registers, as the arguments with which each handler tail-calls the next.
#pragma once

#include "loops.h"

namespace nf {

struct Instruction {
    using V = Vec<float>;
    using Handler = void (*)(const Instruction*, i64 offset, V, V, V, V, V, V, V, V);

    Handler run;
    const Value* arguments[MAX_ARGUMENTS];
    const Value* result;  // null if only the next instruction needs it

    // Returns the handler of a function whose argument number `position` is the accumulator. If
    // `position` equals its arity, all come from memory. Returns null if it has no handler.
    static Handler handler_for(const std::string& name, size_t position);
    static const Handler PREFETCH, END;
};

// The number of elements in the accumulator.
constexpr i64 CHUNK = CHUNK_BYTES / sizeof(float);

// `count` must be a multiple of CHUNK.
inline void run_threaded_code(const Instruction* first, i64 count) {
    constexpr Instruction::V O{};
    for (i64 i = 0; i < count; i += CHUNK) first->run(first, i, O, O, O, O, O, O, O, O);
}

}  // namespace nf
