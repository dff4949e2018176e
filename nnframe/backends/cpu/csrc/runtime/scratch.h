// A thread's own memory, for what one task packs and reads back.
//
// A thread keeps it from kernel to kernel, so it stays in that core's cache. Memory that changes
// hands is fetched from the other core even to be overwritten, and between chiplets that can cost
// as much as a convolution's arithmetic.
#pragma once

#include <cstdlib>
#include <memory>
#include <utility>

#include "allocator.h"

namespace nf {

// Takes the thread's memory away for its lifetime, as a signal's handler may run another kernel.
class Scratch {
public:
    explicit Scratch(i64 bytes) : own(std::exchange(kept, {})) {
        if (bytes <= own.bytes) return;
        own = {};
        if (!SANITIZED) bytes = round_up(bytes, HUGE_PAGE);
        own.data.reset(from_system(bytes, SANITIZED ? CACHE_LINE : HUGE_PAGE));
        if (own.data) own.bytes = bytes;
        if (SANITIZED && own.data) std::memset(data(), 0xff, bytes);  // NaN, until it is written
    }

    ~Scratch() {
        if (own.bytes <= MOST_KEPT && !SANITIZED) kept = std::move(own);
    }

    void* data() const { return own.data.get(); }  // null if there is no memory

private:
    static constexpr i64 MOST_KEPT = 16 << 20;

    struct Free {
        void operator()(void* address) const { std::free(address); }
    };
    struct Buffer {
        std::unique_ptr<void, Free> data;
        i64 bytes;
    };

    static inline thread_local Buffer kept{};
    Buffer own;
};

}  // namespace nf
