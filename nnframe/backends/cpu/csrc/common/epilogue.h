// Epilogue fusion: add, ReLU and ReLU backward on a kernel's output, while it is in registers or in
// the cache.
#pragma once

#include "../registry.h"
#include "simd.h"

namespace nf {

// This mirrors nnframe.ops.compiler_ops.Epilogue. Offsets count from the start of the output.
template <class T>
class Epilogue {
public:
    explicit Epilogue(Descriptor& r)
        : has_add(r.next()), has_relu(r.next()), has_relu_backward(r.next()) {}

    // Returns a copy for one launch, which takes its operands from the next launch arguments.
    Epilogue bound(const Word*& words) const {
        Epilogue result = *this;
        if (has_add) result.addend = pointer<T>(*words++);
        if (has_relu_backward) result.relu_output = pointer<T>(*words++);
        return result;
    }

    bool empty() const { return !has_add && !has_relu && !has_relu_backward; }

    template <class At>
    NF_INLINE Vec<T> apply(At at, i64 offset, Vec<T> value) const {
        if (has_add) value += at.load(addend + offset);
        if (has_relu) value = relu(value);
        return has_relu_backward ? gate(value, at.load(relu_output + offset)) : value;
    }

    void prefetch(i64 offset, i64 count) const {
        for (i64 i = offset; i < offset + count; i += CACHE_LINE / sizeof(T)) {
            if (has_add) __builtin_prefetch(addend + i, 0, 2);
            if (has_relu_backward) __builtin_prefetch(relu_output + i, 0, 2);
        }
    }

    // Applies the epilogue in place, to elements that are already stored.
    void apply_to(T* output, i64 offset, i64 count) const {
        const Epilogue own = *this;  // so that stores cannot alias it
        each_vector<T>(count, [&](auto at) NF_LAMBDA {
            at.store(output + offset, own.apply(at, offset, at.load(output + offset)));
        });
    }

    const T *addend = nullptr, *relu_output = nullptr;

private:
    bool has_add, has_relu, has_relu_backward;
};

}  // namespace nf
