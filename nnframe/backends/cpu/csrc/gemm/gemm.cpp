// Batched GEMM in float32 and float64, with a bias and an epilogue.
//
// C is cut into a grid of blocks with at most MC rows, one for each task. A task walks K in steps
// of KC, packs its own block of A and strips of B where that pays, and calls the microkernel.
// Special shapes have their own paths: dot products for up to FEW_ROWS rows or columns, GEMV for
// one row, the transposed problem where A fits one strip, row order for a short K, SYRK for A times
// its own transpose, and split-K for a small C with a long K. A and B may have any strides; C is
// dense.
#include "gemm.h"

#include "../registry.h"

namespace nf {
namespace {

// Computes the dot products of row i with COUNT columns. A and B are contiguous along K.
template <int COUNT, class T>
NF_INLINE void dots(const Gemm<T>& p, i64 i, i64 first, Prefetcher& ahead) {
    Vec<T> sums[COUNT] = {};
    each_vector<T>(p.depth, [&](auto at) NF_LAMBDA {
        Vec<T> a = at.load(p.a.row(i));
        NF_UNROLL
        for (int j = 0; j < COUNT; j++) sums[j] += a * at.load(p.b.from(0, first + j).data);
        ahead.step();
    });
    T* c = p.c.row(i) + first;
    NF_UNROLL
    for (int j = 0; j < COUNT; j++)
        c[j] = sum_of_lanes(sums[j]) + (p.accumulate ? c[j] : p.bias ? p.bias[first + j] : 0);
}

// c = start + sums, where a null `start` is 0.
template <class T>
NF_INLINE void add(T* c, const T* start, const T* sums, i64 count) {
    each_vector<T>(count, [&](auto at) NF_LAMBDA {
        at.store(c, start ? at.load(start) + at.load(sums) : at.load(sums));
    });
}

// Adds COUNT rows of B, from row k on, to some sums. A's one row has their weights.
template <int COUNT, class T>
NF_INLINE void add_rows(T* sums, const Gemm<T>& p, i64 k, Range columns) {
    const Matrix<const T> b = p.b.from(k, columns.begin);
    T weights[COUNT];
    for (int i = 0; i < COUNT; i++) weights[i] = *p.a.from(0, k + i).data;
    each_vector<T>(columns.size(), [&](auto at) NF_LAMBDA {
        Vec<T> sum{};
        NF_UNROLL
        for (int i = 0; i < COUNT; i++) sum += weights[i] * at.load(b.row(i));
        store(sums + at.index, load(sums + at.index) + sum);
    });
}

// Multiplies a row vector by B, which is streamed once, without packing.
template <class T>
void gemv(const Gemm<T>& p, Range across) {
    constexpr i64 RUN = 2048, SLICE = 4 * KC;  // slices are summed apart, for accuracy
    alignas(CACHE_LINE) T sums[RUN];
    for (i64 first = across.begin; first < across.end; first += RUN) {
        const Range columns{first, std::min(across.end, first + RUN)};
        T* c = p.c.data + first;
        const T* start = p.accumulate ? c : p.bias ? p.bias + first : nullptr;
        for (i64 k = 0; k < p.depth; start = c) {
            const i64 end = std::min(p.depth, k + SLICE);
            std::fill_n(sums, packed_width<T>(columns.size()), T(0));
            for (; k + 8 <= end; k += 8) add_rows<8>(sums, p, k, columns);
            for (; k < end; k++) add_rows<1>(sums, p, k, columns);
            add(c, start, sums, columns.size());
        }
    }
}

// Packs several panels in one sweep, which reads whole runs of cache lines from each row.
template <class T>
void pack_strip(T* panels, Matrix<const T> b, i64 rows, i64 columns) {
    constexpr i64 AHEAD = 8;  // rows
    i64 whole = b.column_stride == 1 ? columns / PANEL<T> * PANEL<T> : 0;
    for (i64 k = 0; k < rows && whole; k++)
        for (i64 j = 0; j < whole; j += PANEL<T>) {
            NF_UNROLL
            for (int i = 0; i < PANEL<T>; i += LANES<T>) {
                if (i * sizeof(T) % CACHE_LINE == 0) __builtin_prefetch(b.row(k + AHEAD) + j + i);
                store(panels + j * rows + k * PANEL<T> + i, load(b.row(k) + j + i));
            }
        }
    for (i64 j = whole; j < columns; j += PANEL<T>)
        pack_panel(panels + j * rows, b.from(0, j), rows, std::min(PANEL<T>, columns - j));
}

template <class T>
constexpr i64 CACHED = (256 << 10) / sizeof(T);  // elements that stay in the L2 cache

// Returns whether this many columns reuse A often enough to pay for packing it. That gains
// nothing if a block of A is about as compact where it lies.
template <class T>
bool packs_a(const Gemm<T>& p, i64 columns) {
    if (p.a.column_stride == 1 && p.a.row_stride <= KC) return false;
    if (p.a.row_stride == 1 && p.a.column_stride * std::min(p.depth, KC) < CACHED<T>) return false;
    return columns > (p.a.column_stride == 1 ? 8 : 1) * PANEL<T>;
}

template <class T>
void gemm_blocked(const Kernel& kernel, const Gemm<T>& p, Range rows, Range columns, T* scratch) {
    i64 step = padded_stride<T>(std::min(p.depth, KC));
    Matrix<T> block{scratch + step * p.STRIP, step};
    const bool in_place = p.b.column_stride == 1 && rows.size() <= 48;  // too few to repay packing
    i64 strip = p.b.column_stride == 1 && !in_place ? p.STRIP : PANEL<T>;
    i64 slices = ceil_div(p.depth, KC);
    Microkernel<T> micro;
    for (i64 slice = 0; slice < slices && !kernel.interrupted(); slice++) {
        Range k = partition_range(p.depth, slices, slice, LANES<T>);
        Matrix<const T> a = p.a.from(rows.begin, k.begin);
        if (packs_a(p, columns.size())) {
            copy(block, a, rows.size(), k.size());
            a = block;
        }
        micro.depth = k.size();
        micro.accumulate = p.accumulate || slice > 0;
        for (i64 j = columns.begin; j < columns.end; j += PANEL<T>) {
            i64 left = columns.end - j, in_strip = (j - columns.begin) % strip;
            micro.columns = int(std::min(PANEL<T>, left));
            micro.bias = p.bias ? p.bias + j : nullptr;
            if (in_place && micro.columns % LANES<T> == 0) {
                micro.b = p.b.from(k.begin, j).data, micro.b_stride = p.b.row_stride;
                // Below B's last row there may be no page, which makes each prefetch very slow.
                micro.ahead = k.end == p.depth ? PANEL<T> : 0;
            } else {
                if (in_strip == 0)
                    pack_strip(scratch, p.b.from(k.begin, j), k.size(), std::min(strip, left));
                micro.b = scratch + in_strip * k.size(),
                micro.b_stride = packed_width<T>(micro.columns);
                micro.ahead = 0;
            }
            const i64 end = p.upper ? std::min(rows.end, j + PANEL<T>) : rows.end;
            micro.multiply(p.c.from(rows.begin, j), a, end - rows.begin);
        }
    }
}

// Computes the transpose of C, for a B that is contiguous along K and an A that fits one strip.
// Only A is packed, and the larger B is read once, in place.
template <class T>
void gemm_transposed(const Kernel& kernel, const Gemm<T>& p, Range columns, T* scratch) {
    const i64 width = packed_width<T>(p.rows), slices = ceil_div(p.depth, p.TRANSPOSED_KC);
    const Matrix<T> c_transposed{scratch, width};
    T *strip = scratch + p.TRANSPOSED_NC * width,
      *block = strip + std::min(p.depth, p.TRANSPOSED_KC) * width;
    Microkernel<T> micro;
    for (i64 slice = 0; slice < slices && !kernel.interrupted(); slice++) {
        const Range k = partition_range(p.depth, slices, slice, LANES<T>);
        pack_strip(strip, p.a.from(0, k.begin).transposed(), k.size(), p.rows);
        micro.depth = k.size();
        for (i64 j = columns.begin; j < columns.end; j += p.TRANSPOSED_NC) {
            const i64 count = std::min(p.TRANSPOSED_NC, columns.end - j);
            for (i64 i = 0; i < width; i += PANEL<T>) {
                micro.b = strip + i * k.size();
                micro.b_stride = micro.columns = int(std::min(PANEL<T>, width - i));
                micro.multiply(c_transposed.from(0, i), p.b.from(k.begin, j).transposed(), count);
            }
            copy<T>({block, count}, c_transposed.transposed(), p.rows, count);
            for (i64 i = 0; i < p.rows; i++) {
                T* c = p.c.row(i) + j;
                const T* start = p.accumulate || slice ? c : p.bias ? p.bias + j : nullptr;
                add(c, start, block + i * count, count);
            }
        }
    }
}

// Blocks are cut at multiples of this many columns, the fewest that keep a tile efficient.
template <class T>
constexpr i64 NARROWEST = 2 * LANES<T>;

// The rows of a full register tile.
template <class T>
constexpr i64 HEIGHT = microkernel_rows<T>(PANEL<T>);

struct Grid {
    i64 down, across;
};

// Chooses the grid of blocks with the least estimated makespan. Each block packs its own operands,
// which needs no barrier and costs as much as PACKING more rows and columns, or twice that where it
// transposes A. Cores seldom run at equal speed, so a fraction of a block is added for load
// imbalance.
template <class T>
Grid choose_grid(const Gemm<T>& p, int threads) {
    constexpr i64 PACKING = LANES<T>;
    const double imbalance = threads > 1 ? 0.1 : 0;
    i64 fewest = ceil_div(p.rows, p.MC), panels = ceil_div(p.columns, NARROWEST<T>);
    i64 tiles = ceil_div(p.rows, HEIGHT<T>);
    Grid best{fewest, 1};
    double least = INFINITY;
    for (i64 down = fewest; down <= std::min(tiles, fewest + threads - 1); down++)
        for (i64 across = 1; across <= std::min<i64>(panels, 4 * threads); across++) {
            i64 height = ceil_div(tiles, down) * HEIGHT<T>,
                width = ceil_div(panels, across) * NARROWEST<T>;
            double rounds = ceil_div(p.batch * down * across, threads) + imbalance;
            i64 reading_a = p.rows * p.depth <= CACHED<T> ? PACKING / 4 : PACKING;
            if (packs_a(p, width)) reading_a = p.a.column_stride == 1 ? PACKING : 2 * PACKING;
            double cost = rounds * (height + PACKING) * (width + reading_a);
            if (cost < least) least = cost, best = {down, across};
        }
    return best;
}

template <class T>
bool use_dots(const Gemm<T>& p) {
    const i64 fewest = std::min(p.rows, p.columns);
    return p.a.column_stride == 1 && p.b.row_stride == 1 && fewest <= FEW_ROWS &&
           p.depth >= fewest * LANES<T> / 2;
}

// Whether a task with so many columns should be `gemm_transposed`.
template <class T>
bool use_transposed(const Gemm<T>& p, i64 columns) {
    // Beyond one panel, the idle lanes of a last vector cost as much as packing B would.
    const bool fits = p.rows <= PANEL<T> || (p.rows <= p.STRIP && p.rows % LANES<T> == 0);
    return fits && p.b.row_stride == 1 && p.b.column_stride != 1 && !use_dots(p) &&
           std::min(columns, p.depth) >= 2 * p.rows;
}

// With a short K most of the time goes into storing C, so long rows are written from end to end.
template <class T>
bool use_row_order(const Gemm<T>& p, i64 columns) {
    return p.depth <= 16 && p.b.column_stride == 1 && columns >= 4 * p.STRIP;
}

// Multiplies a matrix by its own transpose: it computes the upper triangle and mirrors it.
template <class T>
void syrk(const Kernel& kernel, Gemm<T> p, int threads) {
    constexpr i64 SIDE = 16;
    const i64 n = p.rows, blocks = std::max<i64>(ceil_div(n, p.MC - 2 * SIDE), 2 * threads - 1);
    p.upper = true;
    kernel.parallel_with_scratch<T>(blocks, p.scratch_size(n, p.depth), [&](i64 block, T* scratch) {
        const Range rows = partition_range(n, blocks, block, SIDE);
        if (!rows.size()) return;
        gemm_blocked(kernel, p, rows, {rows.begin, n}, scratch);
        for (i64 top = rows.begin; top < rows.end; top += SIDE) {
            const i64 end = std::min(rows.end, top + SIDE);
            for (i64 i = top; i < end; i++)
                for (i64 j = i + 1; j < end; j++) p.c.row(j)[i] = p.c.row(i)[j];
            copy<T>(p.c.from(end, top), p.c.from(top, end).transposed(), n - end, end - top);
        }
    });
}

}  // namespace

template <class T>
void Gemm<T>::run_by_dots(Range row_range, Range column_range) const {
    constexpr i64 SLICE = KC * LANES<T>;  // summed apart, for accuracy
    const bool is_streamed = columns * depth > 8 * CACHED<T>;
    for (i64 k = 0; k < depth; k += SLICE) {
        Gemm slice = *this;
        slice.a = a.from(0, k), slice.b = b.from(k, 0);
        slice.depth = std::min(SLICE, depth - k), slice.accumulate |= k > 0;
        const i64 steps = is_streamed * ceil_div(depth, LANES<T>) * row_range.size();
        i64 j = column_range.begin;
        for (; j + DOTS <= column_range.end; j += DOTS) {
            Prefetcher ahead = columns_ahead(b.from(0, j), depth, steps);
            for (i64 i = row_range.begin; i < row_range.end; i++) dots<DOTS>(slice, i, j, ahead);
        }
        for (Prefetcher none{}; j < column_range.end; j++)
            for (i64 i = row_range.begin; i < row_range.end; i++) dots<1>(slice, i, j, none);
    }
}

template <class T>
void Gemm<T>::run_block(const Kernel& kernel, Range row_range, Range column_range,
                        T* scratch) const {
    if (use_dots(*this)) run_by_dots(row_range, column_range);
    else if (rows == 1 && b.column_stride == 1) gemv(*this, column_range);
    else if (use_transposed(*this, column_range.size()) && row_range.size() == rows)
        gemm_transposed(kernel, *this, column_range, scratch);
    else if (use_row_order(*this, column_range.size()))
        for (i64 top = row_range.begin; top < row_range.end; top += HEIGHT<T>)
            gemm_blocked(kernel, *this, {top, std::min(row_range.end, top + HEIGHT<T>)},
                         column_range, scratch);
    else gemm_blocked(kernel, *this, row_range, column_range, scratch);
}

template <class T>
void Gemm<T>::run(const Kernel& kernel, int threads) const {
    const bool plain = batch == 1 && !bias && !epilogue && !accumulate;
    if (plain && a == b.transposed() && rows == columns && std::min(rows, depth) >= 96)
        return syrk(kernel, *this, threads);
    const i64 parts = ceil_div(threads, batch);
    const Grid grid =
        use_transposed(*this, columns / parts) ? Grid{1, parts} : choose_grid(*this, threads);
    const i64 blocks = grid.down * grid.across, packing = scratch_size(rows, depth);
    kernel.parallel_with_scratch<T>(batch * blocks, packing, [&](i64 task, T* scratch) {
        i64 index = task / blocks, block = task % blocks;
        Gemm one = *this;
        one.c.data += index * c_stride, one.a.data += index * a_stride,
            one.b.data += index * b_stride;
        Range down = partition_range(rows, grid.down, block / grid.across, HEIGHT<T>);
        Range across = partition_range(columns, grid.across, block % grid.across, NARROWEST<T>);
        one.run_block(kernel, down, across, scratch);
        for (i64 i = down.begin; epilogue && i < down.end; i++)
            epilogue->apply_to(c.data, one.c.row(i) - c.data + across.begin, across.size());
    });
}

template <class T>
void GemmKernel<T>::plan(const Gemm<T>& p) {
    expect_cycles(p.batch * gemm_cycles<T>(p.rows, p.columns, p.depth));
    const bool split_k = p.batch == 1 && p.rows * p.columns <= 1 << 15 &&
                         p.depth >= threads * std::max({KC, 4 * p.rows, 4 * p.columns});
    if (split_k && threads > 1)
        partials = add_workspace<T>(threads * padded_stride<T>(p.rows * p.columns));
    flush_denormals = interruptible = true;
}

template <class T>
void GemmKernel<T>::multiply(const Gemm<T>& p, const Word* workspace) const {
    if (!partials) return p.run(*this, threads);

    // Split-K: each thread computes a partial C over a slice of K, and the partials are then added.
    const Matrix<T> sums{pointer<T>(*workspace, *partials), padded_stride<T>(p.rows * p.columns)};
    parallel_with_scratch<T>(threads, p.scratch_size(p.rows, p.depth), [&](i64 slice, T* scratch) {
        const Range k = partition_range(p.depth, threads, slice, LANES<T>);
        Gemm<T> own = p;
        own.a = p.a.from(0, k.begin), own.b = p.b.from(k.begin, 0), own.depth = k.size();
        if (slice) own.c.data = sums.row(slice), own.bias = nullptr;
        for (i64 top = 0; top < p.rows; top += p.MC)
            own.run_block(*this, {top, std::min(p.rows, top + p.MC)}, {0, p.columns}, scratch);
    });
    for (i64 slice = 1; slice < threads; slice++)
        add(p.c.data, p.c.data, sums.row(slice), p.rows * p.columns);
    if (p.epilogue) p.epilogue->apply_to(p.c.data, 0, p.rows * p.columns);
}

template struct Gemm<float>;
template struct Gemm<double>;
template class GemmKernel<float>;
template class GemmKernel<double>;

namespace {

template <class T>
class MatMul : public GemmKernel<T> {
public:
    explicit MatMul(Descriptor& desc)
        : GemmKernel<T>(desc), gemm(read_gemm<T>(desc)), biased(desc.next()), epilogue(desc) {
        Gemm<T>& p = gemm;
        // A matrix times a vector runs as its transpose, whose one row has paths of its own.
        swaps = p.columns == 1 && !biased && (p.a.row_stride == 1 || p.a.column_stride == 1);
        if (swaps) {
            std::swap(p.rows, p.columns), std::swap(p.a_stride, p.b_stride);
            p.a = std::exchange(p.b, p.a.transposed()).transposed();
        }
        this->plan(p);
    }

    BadIndex launch(const Word* words) const override {
        Gemm<T> p = gemm;
        p.a.data = pointer<T>(*words++);
        p.b.data = pointer<T>(*words++);
        if (swaps) std::swap(p.a.data, p.b.data);
        if (biased) p.bias = pointer<T>(*words++);
        const Epilogue<T> fused = epilogue.bound(words);
        if (!fused.empty()) p.epilogue = &fused;
        p.c.data = pointer<T>(words[0]);
        this->multiply(p, words + 1);
        return {};
    }

private:
    Gemm<T> gemm;
    bool biased, swaps;
    Epilogue<T> epilogue;
};

Register matmul("matmul", make_floating<MatMul>);

}  // namespace
}  // namespace nf
