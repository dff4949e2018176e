// Kernels whose elements depend only on their index: int64 iota, and uniform float32 in [0, 1). The
// result is dense, and the same for any number of threads.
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

// Philox4x32-10 (Salmon and others, 2011), which turns a counter into four random words.
class Uniform : public Kernel {
public:
    explicit Uniform(Descriptor& desc) : Kernel(desc), count(desc.next()) {
        expect_cycles(3.0 * count);
    }

    BadIndex launch(const Word* words) const override {
        const Word* state = pointer<Word>(words[0]);
        parallel_ranges(ceil_div(count, BLOCK), [&](Range blocks) {
            for (i64 first = blocks.begin * BLOCK; first < blocks.end * BLOCK; first += BLOCK) {
                float numbers[BLOCK];
                generate(numbers, first / 4, state[0], state[1]);
                std::copy_n(numbers, std::min(BLOCK, count - first),
                            pointer<float>(words[1]) + first);
            }
        });
        return {};
    }

private:
    using u32 = std::uint32_t;
    static constexpr i64 COUNTERS = 64, BLOCK = 4 * COUNTERS;  // side by side, for the vectoriser
    i64 count;

    static void generate(float* numbers, Word counter, Word seed, Word draw) {
        u32 a[COUNTERS], b[COUNTERS], c[COUNTERS], d[COUNTERS];
        for (int i = 0; i < COUNTERS; i++) {
            a[i] = u32(counter + i), b[i] = u32((counter + i) >> 32);
            c[i] = u32(draw), d[i] = u32(draw >> 32);
        }
        u32 low_key = u32(seed), high_key = u32(seed >> 32);
        for (int round = 0; round < 10; round++, low_key += 0x9E3779B9, high_key += 0xBB67AE85)
            for (int i = 0; i < COUNTERS; i++) {
                Word first = Word(a[i]) * 0xD2511F53u, second = Word(c[i]) * 0xCD9E8D57u;
                a[i] = u32(second >> 32) ^ b[i] ^ low_key, b[i] = u32(second);
                c[i] = u32(first >> 32) ^ d[i] ^ high_key, d[i] = u32(first);
            }
        auto fraction = [](u32 word) { return float(int(word >> 8)) * 0x1p-24f; };
        for (int i = 0; i < COUNTERS; i++) {
            numbers[4 * i] = fraction(a[i]), numbers[4 * i + 1] = fraction(b[i]);
            numbers[4 * i + 2] = fraction(c[i]), numbers[4 * i + 3] = fraction(d[i]);
        }
    }
};

Register iota("iota", make<Iota>), uniform("uniform", make<Uniform>);

}  // namespace
}  // namespace nf
