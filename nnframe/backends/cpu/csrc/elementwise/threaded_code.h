// Several float32 functions in one pass. Storing each one's result would cost more than computing
// it, so eight vectors stay in the processor's registers: they are the arguments with which each
// stage jumps to the next.
#pragma once

#include "loops.h"

namespace nf {

struct Stage {
    using V = Vec<float>;
    using Run = void (*)(const Stage*, i64 offset, V, V, V, V, V, V, V, V);

    Run run;
    const Value* arguments[MAX_ARGUMENTS];
    const Value* result;  // null if only the next stage needs it

    // Applies a function whose argument number `place`, if it has so many, is in the registers.
    // Null for a function that has no stage.
    static Run calling(const std::string& name, size_t place);
    static const Run PREFETCH, END;
};

// The elements that go through the stages at a time.
constexpr i64 CHUNK = STRIDE / sizeof(float);

// For a whole number of chunks.
inline void run_stages(const Stage* first, i64 count) {
    constexpr Stage::V O{};
    for (i64 i = 0; i < count; i += CHUNK) first->run(first, i, O, O, O, O, O, O, O, O);
}

}  // namespace nf
