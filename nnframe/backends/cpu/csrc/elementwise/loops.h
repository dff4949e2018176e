// The functions of scalar.h as precompiled loops over arrays.
#pragma once

#include "../common/convert.h"
#include "../common/simd.h"

namespace nf {

// A chunk is the most that one iteration of a loop, or of threaded code, processes.
constexpr int CHUNK_BYTES = 8 * VECTOR_BYTES;

constexpr int MAX_ARGUMENTS = 6;

// An array or, if it does not vary, one chunk filled with its value.
struct Value {
    void* data;
    bool varies;
};

using Loop = void (*)(void* result, const Value* const* arguments, Range elements);

// Returns null if there is no such function for that dtype.
Loop loop_of(const std::string& name, DType dtype);

}  // namespace nf
