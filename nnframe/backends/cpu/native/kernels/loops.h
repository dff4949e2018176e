// The functions of scalar.h as precompiled loops over arrays.
#pragma once

#include "matrix.h"

namespace nf {

// Element i is data[i & mask]. A mask of 0 repeats the vector at `data`.
struct Value {
    const void* data;
    i64 mask;
};

using Loop = void (*)(void* result, const Value* const* arguments, i64 count);

// Null if there is no such function on that type.
Loop loop_of(const std::string& name, DType dtype);

}  // namespace nf
