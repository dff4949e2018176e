// Small products and convolutions in TF32: y[m][n] is the sum over k of a(m, k) * b(n, k).
//
// The operands fit in the L2 cache, so latency counts and bandwidth does not. A warp therefore
// loads its fragments straight into registers, and warps share k out until the GPU is full.
#include "common.cuh"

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
struct Loops {
    Int count;
    Divisor middle, inner;
};

struct Steps {
    Step start, outer, middle, inner;

    template <bool NESTED>
    NF_INLINE Place at(int i, const Loops& loops) const {
        if constexpr (!NESTED) return inner * i;
        const int third = loops.inner.peel(i), second = loops.middle.peel(i);
        return start * 1 + outer * i + middle * second + inner * third;
    }
};

struct Operand {
    Loops rows;
    Steps down, along;  // for a row, and for k
    Int height, width;
};

// What an operand is. PATCHES are of an image, and 0 outside it. The input gradient of a stride of
// 2 reads an image that is SPREAD out by zeros, and whose offsets are twice too large.
enum Kind { MATRIX, FILTERS, PATCHES, SPREAD };
enum Run { DEPTH, ROWS, NONE };  // the axis along which aligned neighbours load as one

// Loading from here instead of branching lets all of a chunk's loads go out together.
__device__ Pack<float, 4> zeros;

// A thread's view of an operand: R of the tile's 8 * R rows. With QUADS, its four values of k lie
// in one innermost loop.
template <int R_, Kind KIND, Run RUN, bool QUADS>
struct Reader {
    static constexpr int R = R_, ACROSS = RUN == ROWS ? R : 1, ALONG = RUN == DEPTH ? 4 : 1;
    static constexpr bool NESTED = KIND != MATRIX, ADJACENT = RUN == ROWS;
    using Fragment = Pack<Pack<float, 4>, R>;

    const float* data;
    const Operand& operand;
    Place rows[R];

    // Rows past the end repeat the last ones, and their results are dropped.
    NF_INLINE Reader(const float* data, const Operand& operand, int first, int step)
        : data(data), operand(operand) {
        const int last = operand.rows.count - ACROSS;
        NF_LANES(r, R) rows[r] = operand.down.at<NESTED>(min(first + r * step, last), operand.rows);
    }

    NF_INLINE bool exists(Place at) const {
        const bool inside = (uint32(at.h) < operand.height) & (uint32(at.w) < operand.width);
        return KIND < PATCHES || inside & (KIND == PATCHES || (at.h | at.w) % 2 == 0);
    }

    NF_INLINE Fragment load(int k, int end, const Loops& depth) const {
        Fragment fragment;
        NF_LANES(j, 4 / ALONG) {
            const Place own = operand.along.at<NESTED>(QUADS ? k : k + j, depth) +
                              operand.along.inner * (QUADS ? j : 0);
            NF_LANES(r, R / ACROSS) {
                const Place at = rows[r] + own;
                const float* source = data + (at.offset >> (KIND == SPREAD));
                source = (k + (QUADS ? 0 : j) < end) & exists(at) ? source : zeros.lanes;
                const auto piece = *reinterpret_cast<const Pack<float, ACROSS * ALONG>*>(source);
                NF_LANES(i, ACROSS * ALONG) fragment[r + i % ACROSS][j + i % ALONG] = piece[i];
            }
        }
        return fragment;
    }
};

// Tensor cores drop the last 13 bits. Adding half of the last bit that they keep makes that round.
NF_INLINE uint32 tf32(float x) {
    const float binade = __uint_as_float(__float_as_uint(x) & 0xff800000);
    return __float_as_uint(fmaf(binade, 0x1p-11f, x));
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
    NF_INLINE void store(Pack<float, V> sums, int row, int column) const {
        const int at = row * columns + column;
        const auto read = [](const float* data, int offset) {
            return *reinterpret_cast<const Pack<float, V>*>(data ? data + offset : zeros.lanes);
        };
        const auto shift = read(bias, column), added = read(addend, at), open = read(gate, at);
        sums = sums + shift + added;
        NF_LANES(i, V) {
            if (relu) sums[i] = nf::relu(sums[i]);
            if (gate) sums[i] = nf::gate(sums[i], open[i]);
        }
        *reinterpret_cast<Pack<float, V>*>(y + at) = sums;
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
                Loops depth, Sharing sharing) {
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
    const int end = idle ? 0 : min((split + 1) * sharing.length, depth.count);
    follow();

    float sums[M][2 * N] = {};
    constexpr int BATCH = M * N < 16 ? 2 : 1;  // chunks in flight, as registers allow
    const int stride = team * CHUNK;
#pragma unroll 1
    for (int k = split * sharing.length + member * CHUNK; k < end; k += BATCH * stride) {
        typename A::Fragment of_a[BATCH];
        typename B::Fragment of_b[BATCH];
        NF_LANES(i, BATCH) {
            of_a[i] = a.load(k + i * stride + 4 * quad, end, depth);
            of_b[i] = b.load(k + i * stride + 4 * quad, end, depth);
        }
        __syncwarp();  // or the compiler puts loads off to save registers
        NF_LANES(i, BATCH) accumulate<M, N>(sums, of_a[i], of_b[i]);
    }

    // The members of a team each add up and store some of the packs. The four threads of a row
    // trade theirs, so that they store neighbours.
    __shared__ Pack<float, V> shared[M * PACKS][THREADS];
    NF_LANES(p, M * PACKS) NF_LANES(i, V)
        shared[p][threadIdx.x][i] = sums[p / PACKS][p % PACKS * V + i];
    team > 1 ? __syncthreads() : __syncwarp();
#pragma unroll 1
    for (uint32 p = member; p < M * PACKS; p += team) {
        const int across = p % PACKS * 4 + quad, owner = threadIdx.x - quad + across / PACKS;
        const Pack<float, V>* packs = shared[p - p % PACKS + across % PACKS];
        Pack<float, V> sum = packs[owner];
        NF_LANES(other, THREADS / 32)
            if (other && other < team) sum = sum + packs[owner ^ other * 32];
        const int m = row + p / PACKS * step, n = tile_column + across * V;
        if (m < out.rows && n < out.columns) out.store(sum, split * out.rows + m, n);
    }
}

// Adds the parts up in a fixed order, with a team of threads for each pack of y.
template <int V>
NF_KERNEL gather_parts(const Pack<float, V>* parts, Output out, Int splits, Int team) {
    follow();
    const int teams = THREADS / team, member = threadIdx.x / teams;
    const int pack = blockIdx.x * teams + threadIdx.x % teams, packs = out.rows * out.columns / V;
    Pack<float, V> sum = {};
    for (int first = member; first < splits && pack < packs; first += 4 * team) {
        Pack<float, V> some[4];
        NF_LANES(i, 4) some[i] = parts[min(first + i * team, splits - 1) * packs + pack];
        NF_LANES(i, 4) if (first + i * team < splits) sum = sum + some[i];
    }
    sum = sum_team(sum, team, teams);
    if (member == 0 && pack < packs) out.store(sum, pack * V / out.columns, pack * V % out.columns);
}
