// Elementwise work on a kernel's output, while that is still in registers or in the cache.
#pragma once

#include "../registry.h"
#include "simd.h"

namespace nf {

// As nnframe.ops.fused.Epilogue. Offsets count from the start of the output.
template <class T>
class Epilogue {
public:
    explicit Epilogue(Descriptor& r) : adds(r.next()), rectifies(r.next()), gates(r.next()) {}

    // A copy for one launch, which takes its operands from the next words.
    Epilogue bound(const Word*& words) const {
        Epilogue result = *this;
        if (adds) result.addend = pointer<T>(*words++);
        if (gates) result.keeper = pointer<T>(*words++);
        return result;
    }

    bool empty() const { return !adds && !rectifies && !gates; }

    template <class At>
    NF_INLINE Vec<T> apply(At at, i64 offset, Vec<T> value) const {
        if (adds) value += at.load(addend + offset);
        if (rectifies) value = relu(value);
        return gates ? gate(value, at.load(keeper + offset)) : value;
    }

    void prefetch(i64 offset, i64 count) const {
        for (i64 i = offset; i < offset + count; i += CACHE_LINE / sizeof(T)) {
            if (adds) __builtin_prefetch(addend + i, 0, 2);
            if (gates) __builtin_prefetch(keeper + i, 0, 2);
        }
    }

    // For elements that are stored already.
    void apply_to(T* output, i64 offset, i64 count) const {
        const Epilogue own = *this;  // so that stores cannot alias it
        each_vector<T>(count, [&](auto at) NF_LAMBDA {
            at.store(output + offset, own.apply(at, offset, at.load(output + offset)));
        });
    }

    const T *addend = nullptr, *keeper = nullptr;

private:
    bool adds, rectifies, gates;
};

}  // namespace nf
