// The contract between the runtime and the kernels.
//
// The kernels are built once for each instruction set, each build into a module of its own, so that
// no linker ever chooses between two builds of one inline function.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <vector>

// Older toolchains cannot assemble AMX, and AVX512-BF16 is left out with it.
#if defined(__x86_64__) && defined(__linux__) && (__GNUC__ >= 11 || __clang_major__ >= 12)
#define NF_HAS_BFLOAT16_ASSEMBLER 1
#endif

namespace nf {

using i64 = long long;
using Word = unsigned long long;  // an address, or the bits of a number

constexpr i64 CACHE_LINE = 64;

// Spare bytes and reused memory would hide bad accesses from AddressSanitizer.
#ifdef __SANITIZE_ADDRESS__
constexpr bool SANITIZED = true;
#else
constexpr bool SANITIZED = false;
#endif

constexpr i64 ceil_div(i64 a, i64 b) { return (a + b - 1) / b; }
constexpr i64 round_up(i64 a, i64 b) { return ceil_div(a, b) * b; }

template <class To, class From>
To bit_cast(const From& from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    std::memcpy(&to, &from, sizeof to);
    return to;
}

struct Range {
    i64 begin, end;
    i64 size() const { return end - begin; }
    bool operator==(Range other) const { return begin == other.begin && end == other.end; }
};

// Splits [0, n) into `parts` nearly equal ranges at multiples of `unit`, and returns one.
inline Range partition_range(i64 n, i64 parts, i64 part, i64 unit = 1) {
    i64 units = ceil_div(n, unit), each = units / parts, longer = units % parts;
    auto start = [&](i64 i) { return std::min(n, (i * each + std::min(i, longer)) * unit); };
    return {start(part), start(part + 1)};
}

// Calls `run` once for each task, on any of `threads`, with that thread's scratch memory.
struct Job {
    void (*run)(const void* context, i64 task, void* scratch);
    const void* context;
    i64 tasks, scratch_bytes;
    int threads;
};

// The argument of a kernel's constructor: the runtime's services, and a reader for the fields that
// Python packed (see descriptor.py).
struct Descriptor {
    void (*execute)(const Job&);
    bool (*interrupted)();
    int max_threads;
    const i64* numbers;

    i64 next() { return *numbers++; }
    double real() { return bit_cast<double>(next()); }
    __attribute__((noinline)) std::string text() {
        std::vector<i64> letters = list(next());
        return {letters.begin(), letters.end()};
    }
    __attribute__((noinline)) std::vector<i64> list(i64 count) {
        numbers += count;
        return {numbers - count, numbers};
    }
};

using BadIndex = std::optional<i64>;  // the only way in which a kernel itself can fail

class Kernel {
public:
    explicit Kernel(const Descriptor& desc)
        : interrupted(desc.interrupted), threads(desc.max_threads), execute(desc.execute) {}
    virtual ~Kernel() = default;
    virtual BadIndex launch(const Word* words) const = 0;

    i64 workspace = 0, reserve = 0;  // bytes
    bool flush_denormals = false;    // treats denormals as zero
    bool tiny = false;               // too short to be worth releasing the GIL

    // Ctrl-C makes such a kernel skip the rest of its tasks, and long tasks ask `interrupted`. It
    // must write only fresh outputs, and take no index from them.
    bool interruptible = false;
    bool (*const interrupted)();

protected:
    int threads;

    // Limits the number of threads to what this much work can keep busy.
    void expect_cycles(double cycles) {
        constexpr double CYCLES_PER_THREAD = 12'000;
        threads = int(std::clamp<double>(cycles / CYCLES_PER_THREAD, 1, threads));
        tiny = cycles < CYCLES_PER_THREAD;
    }

    // Grows the workspace by `count` elements, and returns their offset in bytes.
    template <class T>
    i64 add_workspace(i64 count) {
        i64 offset = workspace;
        workspace += round_up(count * sizeof(T), CACHE_LINE);
        return offset;
    }

    // Returns several tasks for each thread, so that work stealing can balance the load.
    i64 task_count(i64 most) const { return threads == 1 ? 1 : std::min<i64>(most, threads * 4); }

public:
    // Calls `body(task, scratch)`, with `count` elements that last for the task.
    template <class T, class Body>
    void parallel_with_scratch(i64 tasks, i64 count, const Body& body) const {
        auto run = [](const void* context, i64 task, void* scratch) {
            (*static_cast<const Body*>(context))(task, static_cast<T*>(scratch));
        };
        execute({run, &body, tasks, count * i64(sizeof(T)), threads});
    }

    template <class Body>
    void parallel(i64 tasks, const Body& body) const {
        parallel_with_scratch<char>(tasks, 0, [&](i64 task, char*) { body(task); });
    }

    // Calls `body` on ranges that cover [0, n).
    template <class Body>
    void parallel_ranges(i64 n, const Body& body) const {
        i64 tasks = task_count(n);
        parallel(tasks, [&](i64 task) { body(partition_range(n, tasks, task)); });
    }

private:
    void (*execute)(const Job&);
};

// Each module of kernels exports this function in a capsule. It returns null for an unknown name.
using Factory = Kernel* (*)(const char* name, Descriptor&);
constexpr const char* FACTORY_CAPSULE = "nnframe.kernel_factory";

}  // namespace nf
