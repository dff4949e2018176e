// Implicit GEMM in TF32 for small matrix products and convolutions: y[m][n] is the sum over k of
// a(m, k) * b(n, k), where an operand may be the im2col matrix of an image, which is never stored.
//
// A warp computes a tile of 16 or 32 by 16 or 32. The operands fit in the L2 cache, so latency
// counts and bandwidth does not: fragments are loaded straight into registers. To fill the GPU, k
// is divided among a block's warps (sliced-K) and among blocks (split-K). The epilogue fuses bias,
// add, ReLU and ReLU backward.
//
// It needs compute capability 8.0, and operands that span at most 2^24 elements.
#include "common.cuh"

constexpr int K_STEP = 16;  // values of k that a warp takes at a time, four for each thread

// A parameter that is known to fit in 32 bits.
struct alignas(8) Int {
    int value;
    NF_INLINE operator int() const { return value; }
};

// Division by multiplication (Granlund and Montgomery, 1994).
struct FastDivmod {
    Int size, magic, shift;

    NF_INLINE int unravel(int& position) const {
        const int outer = (__umulhi(position, magic) + position) >> shift;
        const int inner = position - outer * size;
        position = outer;
        return inner;
    }
};

// What a row, or a value of k, adds to an element's offset and to its pixel's coordinates.
struct Coord {
    int offset, h, w;
    NF_INLINE Coord operator+(Coord b) const { return {offset + b.offset, h + b.h, w + b.w}; }
};

struct CoordStride {
    Int offset, h, w;
    NF_INLINE Coord operator*(int n) const { return {offset * n, h * n, w * n}; }
};

// Three nested loops, such as (image, row, column) or (tap's row, tap's column, channel).
struct Loops {
    Int count;
    FastDivmod middle, inner;
};

struct LoopStrides {
    CoordStride start, outer, middle, inner;

    template <bool NESTED>
    NF_INLINE Coord at(int i, const Loops& loops) const {
        if constexpr (!NESTED) return inner * i;
        const int third = loops.inner.unravel(i), second = loops.middle.unravel(i);
        return start * 1 + outer * i + middle * second + inner * third;
    }
};

struct Operand {
    Loops rows;
    LoopStrides down, along;  // for a row, and for k
    Int height, width;
};

// The kinds of operand. IM2COL reads patches of an image, and 0 outside it. DILATED_IM2COL is for
// the input gradient at stride 2: it reads an image with zeros between its pixels, whose offsets
// are twice too large.
enum Kind { MATRIX, FILTERS, IM2COL, DILATED_IM2COL };
enum VectorAxis { DEPTH, ROWS, NONE };  // along which loads are vectorized

// Out-of-bounds loads read this and do not branch, so all the loads of a step go out together.
__device__ Pack<float, 4> zeros;

// Loads a thread's fragments of an operand: R of the tile's 8 * R rows. With QUADS, its four values
// of k lie in one innermost loop.
template <int R_, Kind KIND, VectorAxis VECTOR_AXIS, bool QUADS>
struct TileLoader {
    static constexpr int R = R_, ACROSS = VECTOR_AXIS == ROWS ? R : 1,
                         ALONG = VECTOR_AXIS == DEPTH ? 4 : 1;
    static constexpr bool NESTED = KIND != MATRIX, ADJACENT = VECTOR_AXIS == ROWS;
    using Fragment = Pack<Pack<float, 4>, R>;

    const float* data;
    const Operand& operand;
    Coord rows[R];

    // Rows past the end repeat the last ones, and their results are dropped.
    NF_INLINE TileLoader(const float* data, const Operand& operand, int first, int step)
        : data(data), operand(operand) {
        const int last = operand.rows.count - ACROSS;
        NF_UNROLL(r, R)
            rows[r] = operand.down.at<NESTED>(min(first + r * step, last), operand.rows);
    }

    NF_INLINE bool exists(Coord at) const {
        const bool inside = (uint32(at.h) < operand.height) & (uint32(at.w) < operand.width);
        return KIND < IM2COL || inside & (KIND == IM2COL || (at.h | at.w) % 2 == 0);
    }

    NF_INLINE Fragment load(int k, int end, const Loops& depth) const {
        Fragment fragment;
        NF_UNROLL(j, 4 / ALONG) {
            const Coord own = operand.along.at<NESTED>(QUADS ? k : k + j, depth) +
                              operand.along.inner * (QUADS ? j : 0);
            NF_UNROLL(r, R / ACROSS) {
                const Coord at = rows[r] + own;
                const float* source = data + (at.offset >> (KIND == DILATED_IM2COL));
                source = (k + (QUADS ? 0 : j) < end) & exists(at) ? source : zeros.lanes;
                const auto piece = *reinterpret_cast<const Pack<float, ACROSS * ALONG>*>(source);
                NF_UNROLL(i, ACROSS * ALONG) fragment[r + i % ACROSS][j + i % ALONG] = piece[i];
            }
        }
        return fragment;
    }
};

NF_INLINE uint32 tf32(float x) { return __float_as_uint(biased_for_tf32(x)); }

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
    NF_UNROLL(half, 2) NF_UNROLL(pair, M / 2) NF_UNROLL(n, N) {
        const int m = 2 * pair, k = 2 * half;
        multiply(sums[m][n], sums[m][N + n], sums[m + 1][n], sums[m + 1][N + n], &a[m][k],
                 &a[m + 1][k], &b[n][k]);
    }
}

struct Epilogue {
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
        NF_UNROLL(i, V) {
            if (relu) sums[i] = nf::relu(sums[i]);
            if (gate) sums[i] = nf::gate(sums[i], open[i]);
        }
        *reinterpret_cast<Pack<float, V>*>(y + at) = sums;
    }
};

// Split-K: k is cut into `splits` parts of `length`, each with its own copy of y. Sliced-K: within
// a part, 2^slice_bits warps of one block share a tile.
struct Partition {
    FastDivmod splits, tiles_across;
    Int length, slice_bits;
};

template <class A, class B, int V>
NF_KERNEL implicit_gemm(const float* left, const float* right, Epilogue out,
                        const __grid_constant__ Operand of_left,
                        const __grid_constant__ Operand of_right, Loops depth,
                        Partition partition) {
    constexpr int M = A::R, N = B::R, PACKS = 2 * N / V;
    const int warp = threadIdx.x / 32, group = threadIdx.x % 32 / 4, quad = threadIdx.x % 4;
    const int slices = 1 << partition.slice_bits, slice = warp & (slices - 1);
    int tile = blockIdx.x;
    const int split = partition.splits.unravel(tile);
    tile = (tile * (THREADS / 32) + warp) >> partition.slice_bits;
    const int tile_column = partition.tiles_across.unravel(tile) * 8 * N;
    const int row = tile * 8 * M + (A::ADJACENT ? group * M : group), step = A::ADJACENT ? 1 : 8;
    const A a(left, of_left, row, step);
    const B b(right, of_right, tile_column + group * N, 1);
    const bool idle = tile * 8 * M >= out.rows;
    const int end = idle ? 0 : min((split + 1) * partition.length, depth.count);
    grid_dependency_sync();

    float sums[M][2 * N] = {};
    constexpr int BATCH = M * N < 16 ? 2 : 1;  // steps in flight, as registers allow
    const int stride = slices * K_STEP;
#pragma unroll 1
    for (int k = split * partition.length + slice * K_STEP; k < end; k += BATCH * stride) {
        typename A::Fragment of_a[BATCH];
        typename B::Fragment of_b[BATCH];
        NF_UNROLL(i, BATCH) {
            of_a[i] = a.load(k + i * stride + 4 * quad, end, depth);
            of_b[i] = b.load(k + i * stride + 4 * quad, end, depth);
        }
        __syncwarp();  // or the compiler puts loads off to save registers
        NF_UNROLL(i, BATCH) accumulate<M, N>(sums, of_a[i], of_b[i]);
    }

    // Each slice's warp adds up and stores some of the packs. The four threads of a row trade
    // theirs, so that their stores coalesce.
    __shared__ Pack<float, V> shared[M * PACKS][THREADS];
    NF_UNROLL(p, M * PACKS) NF_UNROLL(i, V)
        shared[p][threadIdx.x][i] = sums[p / PACKS][p % PACKS * V + i];
    slices > 1 ? __syncthreads() : __syncwarp();
#pragma unroll 1
    for (uint32 p = slice; p < M * PACKS; p += slices) {
        const int across = p % PACKS * 4 + quad, owner = threadIdx.x - quad + across / PACKS;
        const Pack<float, V>* packs = shared[p - p % PACKS + across % PACKS];
        Pack<float, V> sum = packs[owner];
        NF_UNROLL(other, THREADS / 32)
            if (other && other < slices) sum = sum + packs[owner ^ other * 32];
        const int m = row + p / PACKS * step, n = tile_column + across * V;
        if (m < out.rows && n < out.columns) out.store(sum, split * out.rows + m, n);
    }
}

// Adds up the split-K partials in a fixed order, with `slices` threads for each pack of y, and
// applies the epilogue.
template <int V>
NF_KERNEL split_k_reduce(const Pack<float, V>* partials, Epilogue out, Int splits, Int slices) {
    grid_dependency_sync();
    const int packs_per_block = THREADS / slices, slice = threadIdx.x / packs_per_block;
    const int pack = blockIdx.x * packs_per_block + threadIdx.x % packs_per_block,
              packs = out.rows * out.columns / V;
    Pack<float, V> sum = {};
    for (int first = slice; first < splits && pack < packs; first += 4 * slices) {
        Pack<float, V> some[4];
        NF_UNROLL(i, 4) some[i] = partials[min(first + i * slices, splits - 1) * packs + pack];
        NF_UNROLL(i, 4) if (first + i * slices < splits) sum = sum + some[i];
    }
    sum = group_sum(sum, slices, packs_per_block);
    if (slice == 0 && pack < packs) out.store(sum, pack * V / out.columns, pack * V % out.columns);
}
