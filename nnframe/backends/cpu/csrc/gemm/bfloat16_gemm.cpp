// GEMM in bfloat16 with sums in float32, for matmul and convolution.
//
// The instructions multiply pairs of neighbouring k, so the operands are packed as matrices of such
// pairs: A by rows, and B in panels of TILE columns. A task takes a block of C through a part of K,
// a slice at a time, in tiles of TILE by TILE. Builds without those instructions get a portable
// form of them, which only tests use.
#include "bfloat16_gemm.h"

#include "../common/convert.h"
#include "../common/simd.h"
#include "../registry.h"

#if defined(__AVX512F__) && NF_HAS_BFLOAT16_ASSEMBLER
#define NF_NATIVE_BFLOAT16
#endif

namespace nf {
namespace {

constexpr i64 TILE = 32, MAX_SIDE = 384, MAX_SLICE = 512;

using Pair = std::uint32_t;
using Pairs = Vec<Pair, 16>;
using Sums = Vec<float, 16>;

NF_INLINE Sums add_products(Sums sums, Pairs a, Pairs b) {
#ifdef NF_NATIVE_BFLOAT16
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
#else
    return sums + Sums(a << 16) * Sums(b << 16) + Sums(a & 0xffff0000) * Sums(b & 0xffff0000);
#endif
}

// c = (c +) a times a panel, for one tile.
void multiply_by_vectors(Matrix<float> c, Matrix<const Half> a, const Pair* panel, i64 pairs,
                         i64 rows, bool accumulate) {
    constexpr int ROWS = 8;
    for (i64 top = 0; top < rows; top += ROWS) {
        Sums sums[ROWS][2] = {};
        for (i64 k = 0; k < pairs; k++) {
            const Pairs left = load<Pair, 16>(panel + k * TILE),
                        right = load<Pair, 16>(panel + k * TILE + 16);
            NF_UNROLL
            for (int i = 0; i < ROWS; i++) {
                Pair pair;
                std::memcpy(&pair, a.row(top + i) + 2 * k, sizeof pair);
                sums[i][0] = add_products(sums[i][0], Pairs{} + pair, left);
                sums[i][1] = add_products(sums[i][1], Pairs{} + pair, right);
            }
        }
        NF_UNROLL
        for (int i = 0; i < 2 * ROWS; i++) {
            float* to = c.row(top + i / 2) + i % 2 * 16;
            store(to, accumulate ? sums[i / 2][i % 2] + load<float, 16>(to) : sums[i / 2][i % 2]);
        }
    }
}

#ifdef NF_NATIVE_BFLOAT16
#define NF_TILE(instruction, tile, address, stride) \
    asm volatile(instruction::"r"(address), "r"(i64(stride)), "i"(tile) : "memory")
#define NF_LOAD(...) NF_TILE("tileloadd (%0,%1,1), %%tmm%c2", __VA_ARGS__)
#define NF_STORE(...) NF_TILE("tilestored %%tmm%c2, (%0,%1,1)", __VA_ARGS__)

// Gives this thread eight tile registers of 16 rows of 64 bytes, for its lifetime.
struct TileRegisters {
    const bool is_used;

    explicit TileRegisters(bool is_used) : is_used(is_used) {
        alignas(CACHE_LINE) std::uint8_t layout[64] = {1};
        for (int i = 0; i < 8; i++) layout[16 + 2 * i] = 64, layout[48 + i] = 16;
        if (is_used) asm volatile("ldtilecfg %0" ::"m"(layout));
    }
    ~TileRegisters() {
        if (is_used) asm volatile("tilerelease");
    }
};

void multiply_by_tiles(Matrix<float> c, Matrix<const Half> a, const Pair* panel, i64 pairs, i64,
                       bool accumulate) {
    const i64 stride = 4 * c.row_stride;
    if (accumulate) {
        NF_LOAD(0, c.data, stride);
        NF_LOAD(1, c.data + 16, stride);
        NF_LOAD(2, c.row(16), stride);
        NF_LOAD(3, c.row(16) + 16, stride);
    } else {
        asm volatile("tilezero %tmm0; tilezero %tmm1; tilezero %tmm2; tilezero %tmm3");
    }
    for (i64 k = 0; k < pairs; k += 16) {
        NF_LOAD(4, a.data + 2 * k, 2 * a.row_stride);
        NF_LOAD(6, panel + k * TILE, 4 * TILE);
        asm volatile("tdpbf16ps %tmm6, %tmm4, %tmm0");
        NF_LOAD(7, panel + k * TILE + 16, 4 * TILE);
        asm volatile("tdpbf16ps %tmm7, %tmm4, %tmm1");
        NF_LOAD(5, a.row(16) + 2 * k, 2 * a.row_stride);
        asm volatile("tdpbf16ps %tmm6, %tmm5, %tmm2; tdpbf16ps %tmm7, %tmm5, %tmm3");
    }
    NF_STORE(0, c.data, stride);
    NF_STORE(1, c.data + 16, stride);
    NF_STORE(2, c.row(16), stride);
    NF_STORE(3, c.row(16) + 16, stride);
}
#else
struct TileRegisters {
    explicit TileRegisters(bool) {}
};
constexpr auto multiply_by_tiles = multiply_by_vectors;
#endif

// Packs a block of an operand, with zeros past its end in K. Pairs are moved as if they were
// floats.
struct Packer {
    Half* buffer;
    float* spare;
    Range k;
    i64 pairs;

    // Returns lines along K. Each has all the pairs, and `count` lines can be read.
    Matrix<const Half> lines(const Lines& x, Range own, i64 count) const {
        const Matrix<Half> to{buffer, padded_stride<Half>(2 * pairs)};
        const Matrix<const Half> from = x.read(own, k, to);
        const bool is_whole = k.size() == 2 * pairs && own.size() == count;
        if (is_whole && from.row_stride % 2 == 0 && Word(from.data) % 4 == 0) return from;
        for (i64 i = 0; i < own.size(); i++) {
            if (from.data != buffer) std::copy_n(from.row(i), k.size(), to.row(i));
            std::fill(to.row(i) + k.size(), to.row(i) + 2 * pairs, 0);
        }
        return to;
    }

    // Calls `use(pair, its two lines)` for lines across K.
    template <class Use>
    void each_pair(const Lines& x, Range own, const Use& use) const {
        static constexpr Half ZEROS[MAX_SIDE] = {};
        const Matrix<const Half> from = x.read(k, own, {buffer, padded_stride<Half>(own.size())});
        const auto line = [&](i64 i) { return i < k.size() ? from.row(i) : ZEROS; };
        for (i64 pair = 0; pair < pairs; pair++) use(pair, line(2 * pair), line(2 * pair + 1));
    }

    static NF_INLINE void interleave(float* to, const Half* low, const Half* high, i64 count) {
        for (i64 j = 0; j < count; j++) to[j] = bit_cast<float>(low[j] | Pair(high[j]) << 16);
    }

    void pack_b(float* panels, const Lines& b, Range own) const {
        const auto each_panel = [&](auto pack) {
            for (i64 j = 0; j < own.size(); j += TILE) pack(j, std::min(TILE, own.size() - j));
        };
        if (!b.along_k)
            return each_pair(b, own, [&](i64 pair, const Half* low, const Half* high) {
                each_panel([&](i64 j, i64 count) {
                    float* to = panels + j * pairs + pair * TILE;
                    if (count == TILE) interleave(to, low + j, high + j, TILE);
                    else interleave(to, low + j, high + j, count);
                });
            });
        const Matrix<const Half> from = lines(b, own, own.size());
        const Matrix<const float> columns{pointer<float>(Word(from.data)), 1, from.row_stride / 2};
        each_panel([&](i64 j, i64 count) {
            copy<float>({panels + j * pairs, TILE}, columns.from(0, j), pairs, count);
        });
    }

    Matrix<const Half> pack_a(const Lines& a, Range own) const {
        if (a.along_k) return lines(a, own, round_up(own.size(), TILE));
        const Matrix<float> across{spare, padded_stride<float>(own.size())};
        each_pair(a, own, [&](i64 pair, const Half* low, const Half* high) {
            interleave(across.row(pair), low, high, own.size());
        });
        const Matrix<float> to{pointer<float>(Word(buffer)), padded_stride<float>(pairs)};
        copy<float>(to, across.transposed(), own.size(), pairs);
        return {buffer, 2 * to.row_stride};
    }
};

void finish(Matrix<Half> c, Matrix<float> sums, const Half* bias, i64 rows, i64 columns) {
    for (i64 i = 0; bias && i < rows; i++)
        for (i64 j = 0; j < columns; j++) sums.row(i)[j] += bit_cast<float>(Pair(bias[j]) << 16);
    Convert(BFLOAT16, FLOAT32)({c.data, c.row_stride}, {sums.data, sums.row_stride}, rows, columns);
}

}  // namespace

Matrix<const Half> Lines::read(Range lines, Range part, Matrix<Half> buffer) const {
    const Matrix<const Half> from = matrix.from(lines.begin, part.begin);
    if (from.column_stride == 1) return from;
    for (i64 i = 0; i < lines.size(); i++)
        for (i64 j = 0; j < part.size(); j++) buffer.row(i)[j] = *from.from(i, j).data;
    return buffer;
}

void HalfGemm::plan(bool amx, i64 count, i64 m, i64 n, i64 k) {
    has_amx = amx, batch = count, rows = m, columns = n, depth = k;
    expect_cycles(double(batch) * (rows + TILE) * (columns + TILE) * depth / (amx ? 256 : 32));
    down = ceil_div(rows, MAX_SIDE), across = ceil_div(columns, MAX_SIDE);
    const bool splits_k =
        batch * down * across == 1 && depth >= 4 * threads * std::max(rows, columns);
    parts = splits_k ? std::min<i64>(threads, ceil_div(depth, MAX_SLICE)) : 1;
    while (parts == 1 && batch * down * across % threads && batch * down * across < 4 * threads) {
        i64& cut = rows / down >= columns / across ? down : across;
        if (std::max(rows / down, columns / across) <= TILE) break;
        cut++;
    }
    height = round_up(ceil_div(rows, down), TILE),
    width = round_up(ceil_div(columns, across), TILE);
    down = ceil_div(rows, height), across = ceil_div(columns, width);
    slice = std::min(round_up(depth, TILE), MAX_SLICE);
    sums = add_workspace<float>(parts > 1 ? parts * sums_size() : 0);
    flush_denormals = interruptible = true;
}

i64 HalfGemm::packing_size() const {
    return (std::max(height, width) + 2 * TILE) * (slice / 2 + TILE);
}

void HalfGemm::run_task(const Lines& a, const Lines& b, Half* c, const Half* bias, i64 task,
                        float* panels, float* partials) const {
    const i64 part = task % parts, block = task / parts % (down * across);
    const i64 top = block / across * height, left = block % across * width;
    const Range m{top, std::min(rows, top + height)}, n{left, std::min(columns, left + width)};
    const Range own = partition_range(depth, parts, part, TILE);
    const Matrix<Half> result{c + (task / parts / (down * across) * rows + top) * columns + left,
                              columns};
    const i64 stride = padded_stride<float>(width);
    float* const totals = parts > 1 ? partials + part * sums_size() : panels + 3 * packing_size();
    const bool keeps_sums = parts > 1 || own.size() > slice;
    const auto multiply_tile = has_amx ? multiply_by_tiles : multiply_by_vectors;
    const TileRegisters registers(has_amx);

    for (i64 k = own.begin; k < own.end && !interrupted(); k += slice) {
        const Range ks{k, std::min(own.end, k + slice)};
        const i64 pairs = round_up(ks.size(), has_amx ? TILE : 2) / 2;
        const Packer packer{pointer<Half>(Word(panels + packing_size())),
                            panels + 2 * packing_size(), ks, pairs};
        packer.pack_b(panels, b, n);
        const Matrix<const Half> packed = packer.pack_a(a, m);
        for (i64 i = 0; i < m.size(); i += TILE) {
            const Matrix<float> strip{totals + keeps_sums * i * stride, stride};
            const i64 count = std::min(TILE, m.size() - i);
            for (i64 j = 0; j < n.size(); j += TILE)
                multiply_tile(strip.from(0, j), packed.from(i, 0),
                              pointer<Pair>(Word(panels + j * pairs)), pairs, count, k > own.begin);
            if (parts == 1 && ks.end == own.end)
                finish(result.from(i, 0), strip, bias ? bias + left : nullptr, count, n.size());
        }
    }
}

void HalfGemm::add_parts(Half* c, const Half* bias, float* partials) const {
    const Matrix<float> totals{partials, padded_stride<float>(width)};
    for (i64 part = 1; part < parts; part++)
        for (i64 i = 0; i < rows; i++)
            for (i64 j = 0; j < columns; j++) totals.row(i)[j] += totals.row(part * height + i)[j];
    finish({c, columns}, totals, bias, rows, columns);
}

namespace {

class HalfMatMul : public HalfGemm {
    Matrix<const Half> a{}, b{};  // B transposed
    i64 a_stride, b_stride;
    bool biased;

public:
    explicit HalfMatMul(Descriptor& r) : HalfGemm(r) {
        const std::vector<i64> sizes = r.list(5);
        for (i64* field : {&a_stride, &a.row_stride, &a.column_stride, &b_stride, &b.column_stride,
                           &b.row_stride})
            *field = r.next();
        biased = r.next();
        plan(sizes[0], sizes[1], sizes[2], sizes[3], sizes[4]);
    }

    BadIndex launch(const Word* words) const override {
        const Half* bias = biased ? pointer<Half>(words[2]) : nullptr;
        multiply(pointer<Half>(words[2 + biased]), bias, words + 3 + biased, [&](i64 i, auto use) {
            use(Lines::of({pointer<Half>(words[0]) + i * a_stride, a.row_stride, a.column_stride}),
                Lines::of({pointer<Half>(words[1]) + i * b_stride, b.row_stride, b.column_stride}));
        });
        return {};
    }
};

Register matmul("bfloat16_matmul", make<HalfMatMul>);

}  // namespace
}  // namespace nf
