// Small products and convolutions in TF32: y[m][n] is the sum over k of a(m, k) * b(n, k).
//
// The operands fit in the L2 cache, so latency counts and bandwidth does not. A warp therefore
// loads its fragments straight into registers, and warps share k out until the GPU is full.
#include "epilogue.cuh"

constexpr int CHUNK = 16;  // values of k that a warp takes at a time, four for each thread

// A parameter that is known to fit in 32 bits.
struct alignas(8) Int {
    int value;
    NF_INLINE operator int() const { return value; }
};

// Division by multiplication (Granlund and Montgomery, 1994).
struct Divisor {
    Int size, magic, shift;

    NF_INLINE int peel(int& position) const {
        const int outer = (__umulhi(position, magic) + position) >> shift;
        const int inner = position - outer * size;
        position = outer;
        return inner;
    }
};

// What a row, or a value of k, adds to an element's offset and to its place in an image.
struct Place {
    int offset, h, w;
    NF_INLINE Place operator+(Place b) const { return {offset + b.offset, h + b.h, w + b.w}; }
};

struct Step {
    Int offset, h, w;
    NF_INLINE Place operator*(int n) const { return {offset * n, h * n, w * n}; }
};

// Three nested loops, such as (image, row, column) or (tap's row, tap's column, channel).
struct Axis {
    Int count;
    Divisor middle, inner;
    Step start, steps[3];

    template <bool NESTED>
    NF_INLINE Place at(int i) const {
        if constexpr (!NESTED) return steps[2] * i;
        const int third = inner.peel(i), second = middle.peel(i);
        return start * 1 + steps[0] * i + steps[1] * second + steps[2] * third;
    }
};

// Elements outside the image are 0. The input gradient of a convolution with stride 2^shift reads
// an image spread out by zeros, whose offsets are that many times too large.
struct Operand {
    Axis rows, depth;
    Int height, width, shift;
};

enum Nesting { MATRIX, QUADS, ANY };  // QUADS: a thread's four k lie in one innermost loop
enum Run { DEPTH, ROWS, NONE };       // the axis along which aligned neighbours load as one

// A thread's view of an operand: R of the tile's 8 * R rows.
template <int R_, Nesting NESTING, Run RUN>
struct Reader {
    static constexpr int R = R_, ACROSS = RUN == ROWS ? R : 1, ALONG = RUN == DEPTH ? 4 : 1;
    static constexpr bool NESTED = NESTING != MATRIX, ADJACENT = RUN == ROWS;
    using Fragment = Pack<Pack<float, 4>, R>;

    const float* data;
    const Operand& operand;
    Place rows[R];

    // Rows past the end repeat the last ones, and their results are dropped.
    NF_INLINE Reader(const float* data, const Operand& operand, int first, int step)
        : data(data), operand(operand) {
        const int last = operand.rows.count - ACROSS;
        NF_LANES(r, R) rows[r] = operand.rows.at<NESTED>(min(first + r * step, last));
    }

    NF_INLINE bool inside(Place at) const {
        const bool between = (at.h | at.w) & ((1 << operand.shift) - 1);
        return uint32(at.h) < operand.height && uint32(at.w) < operand.width && !between;
    }

    NF_INLINE Fragment load(int k, int end) const {
        using Piece = Pack<float, ACROSS * ALONG>;
        const Axis& depth = operand.depth;
        const Place first = depth.at<NESTED>(k);
        Fragment fragment;
        NF_LANES(j, 4 / ALONG) {
            const Place own = NESTING == ANY ? depth.at<true>(k + j) : first + depth.steps[2] * j;
            NF_LANES(r, R / ACROSS) {
                const Place at = rows[r] + own;
                const float* source = data + (NESTED ? at.offset >> operand.shift : at.offset);
                Piece piece = {};
                if (k + j < end && (!NESTED || inside(at))) piece = *(const Piece*)source;
                NF_LANES(i, ACROSS * ALONG) fragment[r + i % ACROSS][j + i % ALONG] = piece[i];
            }
        }
        return fragment;
    }
};

NF_INLINE uint32 tf32(float x) {
    uint32 bits;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
    return bits;
}

// A 16 x 8 x 8 product by the warp. A thread has two rows of sums, and two k of each operand.
NF_INLINE void multiply(float& y00, float& y01, float& y10, float& y11, const float* a0,
                        const float* a1, const float* b) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(y00), "+f"(y01), "+f"(y10), "+f"(y11)
        : "r"(tf32(a0[0])), "r"(tf32(a1[0])), "r"(tf32(a0[1])), "r"(tf32(a1[1])),
          "r"(tf32(b[0])), "r"(tf32(b[1])));
}

// The order of k is free, and so is that of a tile's columns. With a thread's rows of `b`
// adjacent, its sums in each row are adjacent too.
template <int M, int N>
NF_INLINE void accumulate(float (&sums)[M][2 * N], const Pack<Pack<float, 4>, M>& a,
                          const Pack<Pack<float, 4>, N>& b) {
    NF_LANES(half, 2) NF_LANES(pair, M / 2) NF_LANES(n, N) {
        const int m = 2 * pair, k = 2 * half;
        multiply(sums[m][n], sums[m][N + n], sums[m + 1][n], sums[m + 1][N + n], &a[m][k],
                 &a[m + 1][k], &b[n][k]);
    }
}

struct Output {
    const float *bias, *addend, *gate;  // each may be null
    float* y;
    Int relu, rows, columns;

    template <int V>
    NF_INLINE Pack<float, V> finished(Pack<float, V> sums, int row, int column) const {
        if (bias) NF_LANES(i, V) sums[i] += bias[column + i];
        return Epilogue<float>{addend, gate, relu != 0}(sums, row * columns + column);
    }
};

// k is cut into `splits` parts of `length`, each with its own copy of y. Within a part, a tile
// belongs to 2^team_bits warps of one block.
struct Sharing {
    Divisor splits, tiles_across;
    Int length, team_bits;
};

template <class A, class B, int V>
NF_KERNEL tiles(const float* left, const float* right, Output out,
                const __grid_constant__ Operand of_left, const __grid_constant__ Operand of_right,
                Sharing sharing) {
    constexpr int M = A::R, N = B::R, PACKS = 2 * N / V;
    const int warp = threadIdx.x / 32, group = threadIdx.x % 32 / 4, quad = threadIdx.x % 4;
    const int team = 1 << sharing.team_bits, member = warp & (team - 1);
    int tile = blockIdx.x;
    const int split = sharing.splits.peel(tile);
    tile = (tile * (THREADS / 32) + warp) >> sharing.team_bits;
    const int tile_column = sharing.tiles_across.peel(tile) * 8 * N;
    const int row = tile * 8 * M + (A::ADJACENT ? group * M : group), step = A::ADJACENT ? 1 : 8;
    const A a(left, of_left, row, step);
    const B b(right, of_right, tile_column + group * N, 1);
    const bool idle = tile * 8 * M >= out.rows;
    const int end = idle ? 0 : min((split + 1) * sharing.length, of_left.depth.count);
    follow();

    float sums[M][2 * N] = {};
    const int stride = team * CHUNK;
    int k = split * sharing.length + member * CHUNK;
    auto a0 = a.load(k + 4 * quad, end);
    auto b0 = b.load(k + 4 * quad, end);
    for (; k < end; k += 2 * stride) {
        const auto a1 = a.load(k + stride + 4 * quad, end);
        const auto b1 = b.load(k + stride + 4 * quad, end);
        accumulate<M, N>(sums, a0, b0);
        if (k + stride >= end) break;
        a0 = a.load(k + 2 * stride + 4 * quad, end);
        b0 = b.load(k + 2 * stride + 4 * quad, end);
        accumulate<M, N>(sums, a1, b1);
    }

    // The members of a team each add up and store some of the packs.
    __shared__ Pack<float, V> shared[M * PACKS][THREADS];
    Pack<float, V> packs[M * PACKS];
    NF_LANES(p, M * PACKS) NF_LANES(i, V) packs[p][i] = sums[p / PACKS][p % PACKS * V + i];
    if (team > 1) {
        NF_LANES(p, M * PACKS) shared[p][threadIdx.x] = packs[p];
        __syncthreads();
    }
    const auto each_pack = [&](auto visit) {
        NF_LANES(p, M * PACKS) {
            const int m = row + p / PACKS * step, n = tile_column + quad * 2 * N + p % PACKS * V;
            if ((p & (team - 1)) == member && m < out.rows && n < out.columns) visit(p, m, n);
        }
    };
    each_pack([&](int p, int m, int n) {
#pragma unroll 1
        for (int other = 1; other < team; other++)
            packs[p] = packs[p] + shared[p][threadIdx.x ^ other * 32];
        packs[p] = out.finished(packs[p], m, n);
    });
    each_pack([&](int p, int m, int n) {
        *(Pack<float, V>*)(out.y + (split * out.rows + m) * out.columns + n) = packs[p];
    });
}

// Adds the parts up in a fixed order, with a team of threads for each pack of y.
template <int V>
NF_KERNEL gather_parts(const Pack<float, V>* parts, Output out, Int splits, Int team) {
    follow();
    const int teams = THREADS / team, member = threadIdx.x / teams;
    const int pack = blockIdx.x * teams + threadIdx.x % teams, packs = out.rows * out.columns / V;
    Pack<float, V> sum = {};
#pragma unroll 4
    for (int split = member; split < splits && pack < packs; split += team)
        sum = sum + parts[split * packs + pack];
    sum = sum_team(sum, team, teams);
    if (member == 0 && pack < packs) {
        const int row = pack * V / out.columns, column = pack * V % out.columns;
        ((Pack<float, V>*)out.y)[pack] = out.finished(sum, row, column);
    }
}
