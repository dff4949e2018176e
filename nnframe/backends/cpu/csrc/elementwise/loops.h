// The functions of scalar.h as precompiled loops over arrays.
#pragma once

#include "../common/matrix.h"
#include "../common/simd.h"

namespace nf {

// Loops take at most this many bytes at a time.
constexpr int STRIDE = 8 * VECTOR_BYTES;

constexpr int MAX_ARGUMENTS = 6;

// An array, or if it is uniform, one stride of its one value.
struct Value {
    void* data;
    bool varies;
};

using Loop = void (*)(void* result, const Value* const* arguments, Range elements);

// Null if there is no such function on that type.
Loop loop_of(const std::string& name, DType dtype);

}  // namespace nf
