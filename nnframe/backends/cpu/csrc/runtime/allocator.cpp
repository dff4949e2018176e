#include "allocator.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

namespace nf {
namespace {

constexpr i64 SLACK = 32 << 20;       // bytes that may be held beyond 1.5 times the peak in use
constexpr i64 LIFETIME = 1 << 17;     // requests after which an unused block is given up
constexpr i64 SWEEP_EVERY = 1 << 12;  // requests

// Sizes are whole cache lines, with eight classes to each doubling: at most an eighth is wasted.
// From 32 MiB on, where that would be megabytes, there are 32.
constexpr int LARGE = 19, FIRST_LARGE = 8 * (LARGE - 2);  // 2 ** LARGE lines, and their class

int class_of(i64 bytes) {
    i64 below = (std::max<i64>(bytes, 1) - 1) / CACHE_LINE;
    int top = 63 - __builtin_clzll(below | 8);
    if (top < LARGE) return 8 * (top - 3) + int(below >> (top - 3));
    return FIRST_LARGE + 32 * (top - LARGE - 1) + int(below >> (top - 5));
}

i64 size_of(int size_class) {
    if (int large = size_class - FIRST_LARGE; large >= 0)
        return (i64(33 + large % 32) << (LARGE - 5 + large / 32)) * CACHE_LINE;
    int shift = std::max(size_class / 8 - 1, 0);
    return (i64(size_class - 8 * shift + 1) << shift) * CACHE_LINE;
}

// A system that overcommits would grant more, and kill the process when it is used.
i64 largest_request() {
    static const i64 memory = i64(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
    return 2 * memory;
}

}  // namespace

void* from_system(i64 size, i64 alignment) {
    void* address;
    if (size > largest_request() || posix_memalign(&address, alignment, size)) return nullptr;
#ifdef MADV_HUGEPAGE
    i64 start = round_up(i64(address), HUGE_PAGE), end = (i64(address) + size) & -HUGE_PAGE;
    if (start < end) madvise(reinterpret_cast<void*>(start), end - start, MADV_HUGEPAGE);
#endif
    // Kernels prefetch a little beyond the scratch memory that they use. That is very slow, and
    // stays so, on a page that has never been touched.
    for (i64 i = 0; i < size && size <= 2 * HUGE_PAGE; i += PAGE)
        static_cast<char*>(address)[i] = 0;
    return address;
}

Allocator::Block Allocator::take(i64 bytes) {
    if (bytes > largest_request()) return {};
    if (SANITIZED) return {from_system(bytes), 0};
    if (++clock % SWEEP_EVERY == 0) free_stale();
    int size_class = class_to_take(class_of(bytes));
    i64 size = size_of(size_class);
    void* address;
    if (auto& ready = spares[size_class]; !ready.empty()) {
        address = ready.back().address;  // the likeliest to be in the processor's cache
        ready.pop_back();
        cached -= size;
    } else if (!(address = take_fresh(size))) {
        return {};
    }
    live += size;
    peak = std::max(peak, live);
    return {address, size_class};
}

void Allocator::give(Block block) {
    if (SANITIZED) return std::free(block.address);
    spares[block.size_class].push_back({block.address, clock});
    live -= size_of(block.size_class);
    cached += size_of(block.size_class);
}

// Returns the bytes that may stay cached once `fresh` more are in use.
i64 Allocator::cache_limit(i64 fresh) const {
    const i64 needed = live + fresh;
    return std::max(peak, needed) * 3 / 2 + SLACK - needed;
}

// While sizes keep changing, trading old blocks for fresh ones would fault their pages in and
// fragment the heap. So a full cache gives a block of up to twice the size.
int Allocator::class_to_take(int wanted) const {
    constexpr int REACH = 8;
    if (!spares[wanted].empty() || cached <= cache_limit(size_of(wanted))) return wanted;
    for (int larger = wanted + 1; larger <= wanted + REACH; larger++)
        if (!spares[larger].empty() && size_of(larger) <= 2 * size_of(wanted)) return larger;
    return wanted;
}

void* Allocator::take_fresh(i64 size) {
    shrink_to(cache_limit(size));
    if (void* address = from_system(size)) return address;
    empty_cache();
    return from_system(size);
}

void Allocator::free_oldest_of(int size_class) {
    std::free(spares[size_class].front().address);
    spares[size_class].pop_front();
    cached -= size_of(size_class);
}

void Allocator::free_stale() {
    for (int i = 0; i < CLASSES; i++)
        while (!spares[i].empty() && spares[i].front().since < clock - LIFETIME) free_oldest_of(i);
}

void Allocator::shrink_to(i64 bytes) {
    auto older = [](const auto& a, const auto& b) {
        return !a.empty() && (b.empty() || a.front().since < b.front().since);
    };
    while (cached > bytes)
        free_oldest_of(int(std::min_element(spares.begin(), spares.end(), older) - spares.begin()));
}

}  // namespace nf
