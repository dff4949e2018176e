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
                generate(numbers, wanted, first / 4, seed, done);
                if (normal) {
                    generate(others, wanted, first / 4, seed, done + 1);
                    box_muller(numbers, others, round_up(wanted, LANES<float>));
                }
                std::copy_n(numbers, wanted, pointer<float>(words[1]) + first);
            }
        });
        return {};
    }

private:
    using u32 = std::uint32_t;
    using Lanes = Vec<Word>;
    static constexpr i64 BLOCK = 256;  // numbers
    static constexpr int CHAINS = 2;   // independent vectors, which hide the products' latency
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

    // Multiplies the low half of each lane, to 64 bits.
    static NF_INLINE Lanes widening_product(Lanes x, u32 factor) {
#if NF_VECTOR_BYTES == 64 && defined(__AVX512F__)
        return Lanes(_mm512_maskz_mul_epu32(0xFF, __m512i(x), _mm512_set1_epi64(factor)));
#elif NF_VECTOR_BYTES == 32 && defined(__AVX2__)
        return Lanes(_mm256_mul_epu32(__m256i(x), _mm256_set1_epi64x(factor)));
#elif NF_VECTOR_BYTES == 16 && defined(__SSE2__)
        return Lanes(_mm_mul_epu32(__m128i(x), _mm_set1_epi64x(factor)));
#else
        return (x & 0xFFFFFFFF) * factor;
#endif
    }

    // A counter's four words are the low halves of one lane of a, b, c and d.
    static void generate(float* numbers, i64 wanted, Word counter, Word seed, Word draw) {
        constexpr int N = LANES<Word>;
        Word pairs[BLOCK / 2];
        Lanes lane;
        for (int i = 0; i < N; i++) lane[i] = i;
        for (int first = 0; 4 * first < wanted; first += CHAINS * N) {
            Lanes a[CHAINS], b[CHAINS], c[CHAINS], d[CHAINS];
            NF_UNROLL
            for (int k = 0; k < CHAINS; k++) {
                a[k] = lane + (counter + first + k * N), b[k] = a[k] >> 32;
                c[k] = splat(draw), d[k] = c[k] >> 32;
            }
            Lanes low_key = splat(seed), high_key = low_key >> 32;
            for (int round = 0; round < 10; round++, low_key += 0x9E3779B9, high_key += 0xBB67AE85)
                NF_UNROLL
                for (int k = 0; k < CHAINS; k++) {
                    const Lanes p = widening_product(a[k], 0xD2511F53);
                    const Lanes q = widening_product(c[k], 0xCD9E8D57);
                    a[k] = q >> 32 ^ b[k] ^ low_key, b[k] = q;
                    c[k] = p >> 32 ^ d[k] ^ high_key, d[k] = p;
                }
            NF_UNROLL
            for (int k = 0; k < CHAINS; k++) {
                store(pairs + first + k * N, (a[k] & 0xFFFFFFFF) | b[k] << 32);
                store(pairs + BLOCK / 4 + first + k * N, (c[k] & 0xFFFFFFFF) | d[k] << 32);
            }
        }
        const i64 counters = round_up(ceil_div(wanted, i64(4)), i64(CHAINS * N));
        Word ordered[BLOCK / 2];
        for (i64 i = 0; i < counters; i++)
            ordered[2 * i] = pairs[i], ordered[2 * i + 1] = pairs[BLOCK / 4 + i];
        const u32* words = reinterpret_cast<const u32*>(ordered);
        for (i64 i = 0; i < 4 * counters; i++) numbers[i] = float(int(words[i] >> 8)) * 0x1p-24f;
    }
};

Register iota("iota", make<Iota>);
Register uniform("uniform", make<Philox, 0, false>);
Register next_uniform("next_uniform", make<Philox, 1, false>);
Register next_normal("next_normal", make<Philox, 2, true>);

}  // namespace
}  // namespace nf
