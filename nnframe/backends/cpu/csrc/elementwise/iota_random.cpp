// Kernels whose elements depend only on their index: int64 iota, and float32 that is uniform in
// [0, 1) or normal. The result is dense, and the same for any number of threads.
#include "../common/vector_math.h"
#include "../registry.h"

namespace nf {
namespace {

class Iota : public Kernel {
public:
    explicit Iota(Descriptor& desc) : Kernel(desc), count(desc.next()) {
        expect_cycles(0.4 * count);
    }

    BadIndex launch(const Word* words) const override {
        i64* numbers = pointer<i64>(words[0]);
        parallel_ranges(count, [&](Range range) {
            for (i64 i = range.begin; i < range.end; i++) numbers[i] = i;
        });
        return {};
    }

private:
    i64 count;
};

// Philox4x32-10 (Salmon and others, 2011), which turns a counter into four random words. The
// state is the seed and the number of draws so far, which the kernel advances by `draws`.
class Philox : public Kernel {
public:
    Philox(Descriptor& desc, int draws, bool normal)
        : Kernel(desc), count(desc.next()), draws(draws), normal(normal) {
        expect_cycles((normal ? 12.0 : 3.0) * count);
    }

    BadIndex launch(const Word* words) const override {
        Word* state = pointer<Word>(words[0]);
        const Word seed = state[0],
                   done = draws ? __atomic_fetch_add(state + 1, draws, __ATOMIC_RELAXED) : state[1];
        parallel_ranges(ceil_div(count, BLOCK), [&](Range blocks) {
            for (i64 first = blocks.begin * BLOCK; first < blocks.end * BLOCK; first += BLOCK) {
                float numbers[BLOCK], others[BLOCK];
                const i64 wanted = std::min(BLOCK, count - first);
                const auto draw = wanted > BLOCK / 4 ? generate<COUNTERS> : generate<COUNTERS / 4>;
                draw(numbers, first / 4, seed, done);
                if (normal) {
                    draw(others, first / 4, seed, done + 1);
                    box_muller(numbers, others, round_up(wanted, LANES<float>));
                }
                std::copy_n(numbers, wanted, pointer<float>(words[1]) + first);
            }
        });
        return {};
    }

private:
    using u32 = std::uint32_t;
    static constexpr i64 COUNTERS = 64, BLOCK = 4 * COUNTERS;  // side by side, for the vectoriser
    i64 count;
    int draws;
    bool normal;

    // Each function has a loop of its own, so that it rounds as it does in an elementwise op.
    static void box_muller(float* u, float* v, i64 n) {
        auto map = [n](float* x, auto function) {
            for (i64 i = 0; i < n; i += LANES<float>) store(x + i, function(load(x + i)));
        };
        map(u, [](Floats x) { return log(1 - x); });
        map(u, [](Floats x) { return sqrt(-2 * x); });
        map(v, [](Floats x) { return float(2 * M_PI) * x; });
        map(v, [](Floats x) { return cos(x); });
        for (i64 i = 0; i < n; i++) u[i] *= v[i];
    }

    template <int N>
    static void generate(float* numbers, Word counter, Word seed, Word draw) {
        u32 a[N], b[N], c[N], d[N];
        for (int i = 0; i < N; i++) {
            a[i] = u32(counter + i), b[i] = u32((counter + i) >> 32);
            c[i] = u32(draw), d[i] = u32(draw >> 32);
        }
        u32 low_key = u32(seed), high_key = u32(seed >> 32);
        for (int round = 0; round < 10; round++, low_key += 0x9E3779B9, high_key += 0xBB67AE85)
#pragma GCC unroll 1  // or a short loop is unrolled and not vectorised
            for (int i = 0; i < N; i++) {
                Word first = Word(a[i]) * 0xD2511F53u, second = Word(c[i]) * 0xCD9E8D57u;
                a[i] = u32(second >> 32) ^ b[i] ^ low_key, b[i] = u32(second);
                c[i] = u32(first >> 32) ^ d[i] ^ high_key, d[i] = u32(first);
            }
        auto fraction = [](u32 word) { return float(int(word >> 8)) * 0x1p-24f; };
        for (int i = 0; i < N; i++) {
            numbers[4 * i] = fraction(a[i]), numbers[4 * i + 1] = fraction(b[i]);
            numbers[4 * i + 2] = fraction(c[i]), numbers[4 * i + 3] = fraction(d[i]);
        }
    }
};

Register iota("iota", make<Iota>);
Register uniform("uniform", make<Philox, 0, false>);
Register next_uniform("next_uniform", make<Philox, 1, false>);
Register next_normal("next_normal", make<Philox, 2, true>);

}  // namespace
}  // namespace nf
