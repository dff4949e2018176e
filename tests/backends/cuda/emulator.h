// Enough of CUDA for the host's compiler to build our kernels; see emulator.py.
//
// A block's threads are fibers. Each runs until it meets a barrier or an instruction of its warp.
#define _GLIBCXX_INCLUDE_NEXT_C_HEADERS
#include <math.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define __CUDACC_RTC__
#define __CUDA_ARCH__ 800
#define __device__
#define __global__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static
#define __expf expf
#define __logf logf
#define __fdividef(a, b) ((a) / (b))

static struct { unsigned x; } threadIdx, blockIdx, gridDim;

namespace emulator {

struct Barrier {
    int expected, arrived, round;
    void release() {
        if (arrived && arrived == expected) arrived = 0, round++;
    }
};

static void *scheduler[5], *fibers[THREADS][5];
static Barrier block, warps[THREADS / 32];
static bool is_done[THREADS], has_moved;
static void (*body)();

__attribute__((noinline)) static void jump(void** to) { __builtin_longjmp(to, 1); }
__attribute__((noinline)) static void swap(void** from, void** to) {
    if (!__builtin_setjmp(from)) jump(to);
}
static void yield() { swap(fibers[threadIdx.x], scheduler); }

static void wait(Barrier& barrier) {
    const int round = barrier.round;
    barrier.arrived++, barrier.release(), has_moved = true;
    while (barrier.round == round) yield();
}

static void fiber() {
    for (;;) {
        yield();
        body();
        is_done[threadIdx.x] = has_moved = true;
        Barrier& warp = warps[threadIdx.x / 32];
        block.expected--, block.release(), warp.expected--, warp.release();
    }
}

static void start_fibers() {
    static char stacks[THREADS][1 << 16];
    static ucontext_t context;
    for (threadIdx.x = 0; threadIdx.x < THREADS; threadIdx.x++) {
        getcontext(&context);
        context.uc_stack = {stacks[threadIdx.x], 0, sizeof stacks[0]};
        makecontext(&context, fiber, 0);
        if (!__builtin_setjmp(scheduler)) setcontext(&context);
    }
}

// Returns false on a deadlock. Odd blocks run their threads backwards, which shows up races.
static bool run_block() {
    block = {THREADS};
    for (Barrier& warp : warps) warp = {32};
    memset(is_done, 0, sizeof is_done);
    for (has_moved = true; block.expected && has_moved;) {
        has_moved = false;
        for (int i = 0; i < THREADS; i++) {
            threadIdx.x = blockIdx.x % 2 ? THREADS - 1 - i : i;
            if (!is_done[threadIdx.x]) swap(scheduler, fibers[threadIdx.x]);
        }
    }
    return !block.expected;
}

static const char* parameters;

template <class T>
T parameter(const char*& at) {
    at += sizeof(T);
    return *reinterpret_cast<const T*>(at - sizeof(T));
}

template <class... T>
struct Caller {
    Caller(void (*kernel)(T...), T... values) { kernel(values...); }
};

template <class... T>
void call(void (*kernel)(T...)) {
    const char* at = parameters;
    Caller<T...>{kernel, parameter<T>(at)...};  // braces fix the order
}

// Blocks that wait for each other get a process each. They share the GPU's memory.
static bool run_together() {
    pid_t children[64];
    for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++)
        if (!(children[blockIdx.x] = fork())) alarm(60), _exit(!run_block());
    int failures = 0;
    for (int i = 0, status; i < gridDim.x; i++) waitpid(children[i], &status, 0), failures |= status;
    return !failures;
}

template <auto KERNEL>
bool launch(unsigned blocks, const char* given, bool together) {
    if (!body) start_fibers();
    body = [] { call(KERNEL); };
    parameters = given, gridDim.x = blocks;
    if (together) return run_together();
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
        if (!run_block()) return false;
    return true;
}

// Calls `use` with every lane's value, once the whole warp has given its own.
template <class T, class Use>
void across_warp(T own, Use use) {
    static T values[THREADS];
    values[threadIdx.x] = own;
    wait(warps[threadIdx.x / 32]);
    use(values + threadIdx.x / 32 * 32, int(threadIdx.x % 32));
    wait(warps[threadIdx.x / 32]);
}

}  // namespace emulator

inline void __syncthreads() { emulator::wait(emulator::block); }
inline void __threadfence_system() {}
inline unsigned __shfl_xor_sync(unsigned, unsigned x, int bit) {
    emulator::across_warp(x, [&](unsigned* all, int lane) { x = all[lane ^ bit]; });
    return x;
}
inline unsigned __ballot_sync(unsigned, bool own) {
    unsigned bits = 0;
    emulator::across_warp(own, [&](bool* all, int) {
        for (int lane = 0; lane < 32; lane++) bits |= unsigned(all[lane]) << lane;
    });
    return bits;
}
inline bool __any_sync(unsigned all, bool own) { return __ballot_sync(all, own); }
inline void __syncwarp() { __ballot_sync(~0u, true); }
template <class T>
T __shfl_sync(unsigned, T x, int source) {
    emulator::across_warp(x, [&](T* all, int) { x = all[source % 32]; });
    return x;
}
template <class T>
T __shfl_up_sync(unsigned, T x, int delta) {
    emulator::across_warp(x, [&](T* all, int lane) { x = all[lane < delta ? lane : lane - delta]; });
    return x;
}
inline unsigned __umulhi(unsigned a, unsigned b) { return 1ull * a * b >> 32; }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
template <class A, class B>
auto min(A a, B b) { return a < b ? a + B() : b + A(); }
template <class A, class B>
auto max(A a, B b) { return a < b ? b + A() : a + B(); }
template <class T>
T atomicExch(T* at, T x) { return __atomic_exchange_n(at, x, 0); }
template <class T>
T atomicCAS(T* at, T old, T x) { return __atomic_compare_exchange_n(at, &old, x, 0, 0, 0), old; }
template <class T>
T atomicAdd(T* at, T x) { const T old = *at; return *at += x, old; }

// A shared address is its distance from a static variable.
inline unsigned long __cvta_generic_to_shared(const void* p) {
    return static_cast<const char*>(p) - reinterpret_cast<const char*>(&threadIdx);
}

// Each PTX instruction is a function of its operands.
namespace ptx {

using Half = unsigned short;
inline void cvt_rn_f16_f32(Half& y, float x) { y = __builtin_bit_cast(Half, _Float16(x)); }
inline void cvt_rn_f16_f64(Half& y, double x) { y = __builtin_bit_cast(Half, _Float16(x)); }
inline void cvt_f32_f16(float& y, Half x) { y = __builtin_bit_cast(_Float16, x); }
inline void cvt_f32_bf16(float& y, Half x) { y = __uint_as_float(unsigned(x) << 16); }
inline void cvt_rn_bf16_f32(Half& y, float x) {
    const unsigned bits = __float_as_uint(x);
    y = x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
template <auto ROUND>
void pair(unsigned& y, float high, float low) {
    Half halves[2];
    ROUND(halves[0], low), ROUND(halves[1], high);
    memcpy(&y, halves, 4);
}
constexpr auto cvt_rn_f16x2_f32 = pair<cvt_rn_f16_f32>, cvt_rn_bf16x2_f32 = pair<cvt_rn_bf16_f32>;
inline void st_relaxed_gpu_global_b64(unsigned long long* at, unsigned long long x) {
    __atomic_store_n(at, x, __ATOMIC_RELAXED);
}
inline void ld_relaxed_gpu_global_b64(unsigned long long& x, const unsigned long long* at) {
    if (threadIdx.x == 0) sched_yield();
    emulator::has_moved = true, emulator::yield();
    x = __atomic_load_n(at, __ATOMIC_RELAXED);
}
inline void and_b32(int& y, int a, int b) { y = a & b; }
inline void max_NaN_f32(float& y, float x) { y = x != x || x > y ? x : y; }
inline void ex2_approx_ftz_f32(float& y, float x) { y = exp2f(x); }

// A register holds PER consecutive elements of the contracted axis.
template <int PER, float ELEMENT(unsigned, int)>
void mma(float& y0, float& y1, float& y2, float& y3, unsigned a0, unsigned a1, unsigned a2,
         unsigned a3, unsigned b0, unsigned b1) {
    struct Fragments {
        unsigned a[4], b[2];
    };
    float* const y[] = {&y0, &y1, &y2, &y3};
    emulator::across_warp(Fragments{{a0, a1, a2, a3}, {b0, b1}}, [&](Fragments* all, int lane) {
        for (int i = 0; i < 4; i++) {
            const Fragments *row = all + lane / 4 * 4, *column = all + (lane % 4 * 2 + i % 2) * 4;
            for (int k = 0; k < 8 * PER; k++) {
                const int owner = k / PER % 4, half = k / PER / 4;
                *y[i] += ELEMENT(row[owner].a[i / 2 + 2 * half], k % PER) *
                         ELEMENT(column[owner].b[half], k % PER);
            }
        }
    });
}
template <auto WIDEN>
float half_of(unsigned x, int i) {
    float y;
    return WIDEN(y, Half(x >> 16 * i)), y;
}
inline float tf32(unsigned x, int) { return __uint_as_float(x & 0xffffe000); }
constexpr auto mma_sync_aligned_m16n8k8_row_col_f32_tf32_tf32_f32 = mma<1, tf32>;
constexpr auto mma_sync_aligned_m16n8k16_row_col_f32_f16_f16_f32 = mma<2, half_of<cvt_f32_f16>>;
constexpr auto mma_sync_aligned_m16n8k16_row_col_f32_bf16_bf16_f32 = mma<2, half_of<cvt_f32_bf16>>;

template <bool TRANSPOSED>
void ldmatrix(unsigned& y0, unsigned& y1, unsigned& y2, unsigned& y3, int address) {
    unsigned* const y[] = {&y0, &y1, &y2, &y3};
    auto own = reinterpret_cast<const Half*>(reinterpret_cast<const char*>(&threadIdx) + address);
    if (reinterpret_cast<unsigned long>(own) % 16) abort();
    emulator::across_warp(own, [&](const Half** rows, int lane) {
        for (int i = 0; i < 4; i++, rows += 8) {
            const int r = lane / 4, c = lane % 4 * 2;
            *y[i] = TRANSPOSED ? rows[c][r] | unsigned(rows[c + 1][r]) << 16
                               : rows[r][c] | unsigned(rows[r][c + 1]) << 16;
        }
    });
}
constexpr auto ldmatrix_sync_aligned_m8n8_x4_shared_b16 = ldmatrix<false>;
constexpr auto ldmatrix_sync_aligned_m8n8_x4_trans_shared_b16 = ldmatrix<true>;

}  // namespace ptx
