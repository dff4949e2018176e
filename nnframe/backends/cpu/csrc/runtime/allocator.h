// A cache in front of the system's allocator, whose fresh pages cost more than most kernels do.
#pragma once

#include <deque>

#include "../kernel.h"

namespace nf {

constexpr i64 PAGE = 4 << 10, HUGE_PAGE = 2 << 20;

// Returns memory for `std::free`, or null. Any thread may call it.
void* from_system(i64 size, i64 alignment = CACHE_LINE);

// Not thread-safe: its users hold the GIL.
class Allocator {
public:
    struct Block {
        void* address;  // null if there is no memory
        int size_class;
    };

    Block take(i64 bytes);
    void give(Block block);
    void empty_cache() { shrink_to(0); }

    i64 live = 0, cached = 0, peak = 0;  // bytes

private:
    struct Spare {
        void* address;
        i64 since;  // by `clock`
    };

    static constexpr int CLASSES = 1024;  // up to 2 ** 52 bytes
    std::vector<std::deque<Spare>> spares{CLASSES};  // the oldest first
    i64 clock = 0;                                   // counts requests

    i64 cache_limit(i64 fresh) const;
    int class_to_take(int wanted) const;
    void* take_fresh(i64 size);
    void free_oldest_of(int size_class);
    void free_stale();
    void shrink_to(i64 bytes);
};

}  // namespace nf
