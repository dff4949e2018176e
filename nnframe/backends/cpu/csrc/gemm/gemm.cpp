#include "gemm.h"

#include "../registry.h"

namespace nf {
namespace {

// Dot products of one row with COUNT columns, for operands that both lie along the summed axis.
template <int COUNT, class T>
NF_INLINE void dots(const Product<T>& p, i64 i, i64 first) {
    Vec<T> sums[COUNT] = {};
    each_vector<T>(p.depth, [&](auto at) NF_LAMBDA {
        Vec<T> a = at.load(p.a.row(i));
        NF_UNROLL
        for (int j = 0; j < COUNT; j++) sums[j] += a * at.load(p.b.from(0, first + j).data);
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
NF_INLINE void add_rows(T* sums, const Product<T>& p, i64 k, Range columns) {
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

// A vector times a matrix, which is read once, as it lies, and in long runs.
template <class T>
void combine_rows(const Product<T>& p, Range across) {
    constexpr i64 RUN = 2048, SLICE = 4 * DEPTH;  // slices are summed apart, for accuracy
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
    i64 whole = b.column_step == 1 ? columns / PANEL<T> * PANEL<T> : 0;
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

// Whether so many columns use A often enough to repay packing it.
template <class T>
bool packs_a(const Product<T>& p, i64 columns) {
    return columns > (p.a.column_step == 1 ? 8 : 1) * PANEL<T>;
}

template <class T>
void multiply_by_tiles(const Kernel& kernel, const Product<T>& p, Range rows, Range columns,
                       T* scratch) {
    i64 step = odd_lines<T>(std::min(p.depth, DEPTH));
    Matrix<T> block{scratch + step * p.STRIP, step};
    const bool in_place = p.b.column_step == 1 && rows.size() <= 48;  // too few to repay packing
    i64 strip = p.b.column_step == 1 && !in_place ? p.STRIP : PANEL<T>;
    i64 slices = ceil_div(p.depth, DEPTH);
    Tile<T> tile;
    for (i64 slice = 0; slice < slices && !kernel.interrupted(); slice++) {
        Range k = partition_range(p.depth, slices, slice, LANES<T>);
        Matrix<const T> a = p.a.from(rows.begin, k.begin);
        if (packs_a(p, columns.size())) {
            copy(block, a, rows.size(), k.size());
            a = block;
        }
        tile.depth = k.size();
        tile.accumulate = p.accumulate || slice > 0;
        for (i64 j = columns.begin; j < columns.end; j += PANEL<T>) {
            i64 left = columns.end - j, in_strip = (j - columns.begin) % strip;
            tile.columns = int(std::min(PANEL<T>, left));
            tile.bias = p.bias ? p.bias + j : nullptr;
            if (in_place && tile.columns % LANES<T> == 0) {
                tile.b = p.b.from(k.begin, j).data, tile.b_step = p.b.row_step;
                // Below B's last row there may be no page, which makes each prefetch very slow.
                tile.ahead = k.end == p.depth ? PANEL<T> : 0;
            } else {
                if (in_strip == 0)
                    pack_strip(scratch, p.b.from(k.begin, j), k.size(), std::min(strip, left));
                tile.b = scratch + in_strip * k.size(), tile.b_step = packed_width<T>(tile.columns);
                tile.ahead = 0;
            }
            const i64 end = p.upper ? std::min(rows.end, j + PANEL<T>) : rows.end;
            tile.multiply(p.c.from(rows.begin, j), a, end - rows.begin);
        }
    }
}

// The transpose of C, for a B that lies along the summed axis and an A that fits one panel. So it
// is A that is packed, and the larger B is read once, where it lies.
template <class T>
void multiply_turned(const Kernel& kernel, const Product<T>& p, Range columns, T* scratch) {
    const i64 width = packed_width<T>(p.rows), slices = ceil_div(p.depth, p.TURNED_DEPTH);
    const Matrix<T> turned{scratch, width};
    T *panel = scratch + p.BLOCK_ROWS * width,
      *block = panel + std::min(p.depth, p.TURNED_DEPTH) * width;
    Tile<T> tile;
    tile.b = panel, tile.columns = int(width), tile.b_step = width;
    for (i64 slice = 0; slice < slices && !kernel.interrupted(); slice++) {
        const Range k = partition_range(p.depth, slices, slice, LANES<T>);
        pack_panel(panel, p.a.from(0, k.begin).transposed(), k.size(), p.rows);
        tile.depth = k.size();
        for (i64 j = columns.begin; j < columns.end; j += p.BLOCK_ROWS) {
            const i64 count = std::min(p.BLOCK_ROWS, columns.end - j);
            tile.multiply(turned, p.b.from(k.begin, j).transposed(), count);
            copy<T>({block, count}, turned.transposed(), p.rows, count);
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

struct Grid {
    i64 down, across;
};

// The cut of C into blocks with which the last thread should finish first. Each block packs its own
// operands, which needs no barrier, and costs as much as a few more rows and columns. Cores seldom
// run evenly, so some of a block's time is also lost in waiting for the last.
template <class T>
Grid choose_grid(const Product<T>& p, int threads) {
    constexpr i64 HEIGHT = tile_rows<T>(PANEL<T>), PACKING = LANES<T>;
    constexpr i64 CACHED = (256 << 10) / sizeof(T);
    const double waiting = threads > 1 ? 0.25 : 0;
    i64 fewest = ceil_div(p.rows, p.BLOCK_ROWS), panels = ceil_div(p.columns, NARROWEST<T>);
    i64 tiles = ceil_div(p.rows, HEIGHT);
    Grid best{fewest, 1};
    double least = INFINITY;
    for (i64 down = fewest; down <= std::min(tiles, fewest + threads - 1); down++)
        for (i64 across = 1; across <= std::min<i64>(panels, 4 * threads); across++) {
            i64 height = ceil_div(tiles, down) * HEIGHT,
                width = ceil_div(panels, across) * NARROWEST<T>;
            double rounds = ceil_div(p.batch * down * across, threads) + waiting;
            bool reads_a_cheaply = !packs_a(p, width) && p.rows * p.depth <= CACHED;
            double cost =
                rounds * (height + PACKING) * (width + (reads_a_cheaply ? PACKING / 4 : PACKING));
            if (cost < least) least = cost, best = {down, across};
        }
    return best;
}

template <class T>
bool goes_by_dots(const Product<T>& p) {
    const i64 fewest = std::min(p.rows, p.columns);
    return p.a.column_step == 1 && p.b.row_step == 1 && fewest <= FEW_ROWS &&
           p.depth >= fewest * LANES<T> / 2;
}

// Whether a task with so many columns should be `multiply_turned`.
template <class T>
bool turns(const Product<T>& p, i64 columns) {
    return p.b.row_step == 1 && p.b.column_step != 1 && !goes_by_dots(p) && p.rows <= PANEL<T> &&
           std::min(columns, p.depth) >= 2 * p.rows;
}

// A matrix times its own transpose: one triangle is computed, and copied to the other.
template <class T>
void multiply_symmetric(const Kernel& kernel, Product<T> p, int threads, T* scratch) {
    constexpr i64 SIDE = 16;
    const i64 n = p.rows,
              blocks = std::max<i64>(ceil_div(n, p.BLOCK_ROWS - 2 * SIDE), 2 * threads - 1);
    p.upper = true;
    kernel.parallel(blocks, [&](i64 block, int thread) {
        const Range rows = partition_range(n, blocks, block, SIDE);
        if (!rows.size()) return;
        multiply_by_tiles(kernel, p, rows, {rows.begin, n},
                          scratch + thread * p.scratch_size(n, p.depth));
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
void Product<T>::run_by_dots(Range down, Range across) const {
    constexpr i64 SLICE = DEPTH * LANES<T>;  // summed apart, for accuracy
    for (i64 k = 0; k < depth; k += SLICE) {
        Product slice = *this;
        slice.a = a.from(0, k), slice.b = b.from(k, 0);
        slice.depth = std::min(SLICE, depth - k), slice.accumulate |= k > 0;
        i64 j = across.begin;
        for (; j + 8 <= across.end; j += 8)
            for (i64 i = down.begin; i < down.end; i++) dots<8>(slice, i, j);
        for (; j < across.end; j++)
            for (i64 i = down.begin; i < down.end; i++) dots<1>(slice, i, j);
    }
}

template <class T>
void Product<T>::run_block(const Kernel& kernel, Range down, Range across, T* scratch) const {
    if (goes_by_dots(*this)) run_by_dots(down, across);
    else if (rows == 1 && b.column_step == 1) combine_rows(*this, across);
    else if (turns(*this, across.size()) && down.size() == rows)
        multiply_turned(kernel, *this, across, scratch);
    else multiply_by_tiles(kernel, *this, down, across, scratch);
}

template <class T>
void Product<T>::run(const Kernel& kernel, int threads, T* scratch) const {
    const bool plain = batch == 1 && !bias && !epilogue && !accumulate;
    if (plain && a == b.transposed() && rows == columns && std::min(rows, depth) >= 96)
        return multiply_symmetric(kernel, *this, threads, scratch);
    const i64 parts = ceil_div(threads, batch);
    const Grid grid = turns(*this, columns / parts) ? Grid{1, parts} : choose_grid(*this, threads);
    const i64 blocks = grid.down * grid.across;
    kernel.parallel(batch * blocks, [&](i64 task, int thread) {
        i64 index = task / blocks, block = task % blocks;
        Product one = *this;
        one.c.data += index * c_step, one.a.data += index * a_step, one.b.data += index * b_step;
        Range down = partition_range(rows, grid.down, block / grid.across, tile_rows<T>(PANEL<T>));
        Range across = partition_range(columns, grid.across, block % grid.across, NARROWEST<T>);
        one.run_block(kernel, down, across, scratch + thread * scratch_size(rows, depth));
        for (i64 i = down.begin; epilogue && i < down.end; i++)
            epilogue->apply_to(c.data, one.c.row(i) - c.data + across.begin, across.size());
    });
}

template struct Product<float>;
template struct Product<double>;

namespace {

template <class T>
class MatMul : public Kernel {
public:
    explicit MatMul(Descriptor& desc)
        : Kernel(desc), product(read(desc)), biased(desc.next()), epilogue(desc) {
        Product<T>& p = product;
        // A matrix times a vector runs as its transpose, whose one row has paths of its own.
        swaps = p.columns == 1 && !biased && (p.a.row_step == 1 || p.a.column_step == 1);
        if (swaps) {
            std::swap(p.rows, p.columns), std::swap(p.a_step, p.b_step);
            p.a = std::exchange(p.b, p.a.transposed()).transposed();
        }
        expect_cycles(p.batch * product_cycles<T>(p.rows, p.columns, p.depth));
        add_workspace<T>(threads * p.scratch_size(p.rows, p.depth));
        const bool is_deep = p.batch == 1 && p.rows * p.columns <= 1 << 15 &&
                             p.depth >= threads * std::max({DEPTH, 4 * p.rows, 4 * p.columns});
        if (is_deep && threads > 1) partials = add_workspace<T>(threads * partial_size());
        flush_denormals = interruptible = true;
    }

    BadIndex launch(const Word* words) const override {
        Product<T> p = product;
        p.a.data = pointer<T>(*words++);
        p.b.data = pointer<T>(*words++);
        if (swaps) std::swap(p.a.data, p.b.data);
        if (biased) p.bias = pointer<T>(*words++);
        const Epilogue<T> tail = epilogue.bound(words);
        if (!tail.empty()) p.epilogue = &tail;
        p.c.data = pointer<T>(*words++);
        if (partials) run_by_slices(p, pointer<T>(*words), pointer<T>(*words, partials));
        else p.run(*this, threads, pointer<T>(*words));
        return {};
    }

private:
    Product<T> product;
    bool biased, swaps;
    Epilogue<T> epilogue;
    i64 partials = 0;  // an offset in the workspace

    i64 partial_size() const { return odd_lines<T>(product.rows * product.columns); }

    // For a small result of long sums: each thread takes a slice of the summed axis.
    void run_by_slices(const Product<T>& p, T* scratch, T* sums) const {
        parallel(threads, [&](i64 slice, int thread) {
            const Range k = partition_range(p.depth, threads, slice, LANES<T>);
            Product<T> own = p;
            own.a = p.a.from(0, k.begin), own.b = p.b.from(k.begin, 0), own.depth = k.size();
            if (slice) own.c.data = sums + slice * partial_size(), own.bias = nullptr;
            for (i64 top = 0; top < p.rows; top += p.BLOCK_ROWS)
                own.run_block(*this, {top, std::min(p.rows, top + p.BLOCK_ROWS)}, {0, p.columns},
                              scratch + thread * p.scratch_size(p.rows, p.depth));
        });
        for (i64 slice = 1; slice < threads; slice++)
            add(p.c.data, p.c.data, sums + slice * partial_size(), p.rows * p.columns);
        if (p.epilogue) p.epilogue->apply_to(p.c.data, 0, p.rows * p.columns);
    }

    static Product<T> read(Descriptor& desc) {
        Product<T> p{};
        for (i64* field : {&p.batch, &p.rows, &p.columns, &p.depth, &p.a_step, &p.a.row_step,
                           &p.a.column_step, &p.b_step, &p.b.row_step, &p.b.column_step})
            *field = desc.next();
        p.c.row_step = p.columns, p.c_step = p.rows * p.columns;
        return p;
    }
};

Register matmul("matmul", make_floating<MatMul>);

}  // namespace
}  // namespace nf
