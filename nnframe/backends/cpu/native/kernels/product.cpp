#include "product.h"

#include "registry.h"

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

// Packs several panels in one sweep, which reads whole runs of cache lines from each row.
template <class T>
void pack_strip(T* panels, Matrix<const T> b, i64 rows, i64 columns) {
    constexpr i64 AHEAD = 4;  // rows
    i64 whole = b.column_step == 1 ? columns / PANEL<T> * PANEL<T> : 0;
    for (i64 k = 0; k < rows && whole; k++)
        for (i64 j = 0; j < whole; j += PANEL<T>) {
            __builtin_prefetch(b.row(k + AHEAD) + j);
            NF_UNROLL
            for (int i = 0; i < PANEL<T>; i += LANES<T>)
                store(panels + j * rows + k * PANEL<T> + i, load(b.row(k) + j + i));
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
void multiply_by_tiles(const Product<T>& p, Range rows, Range columns, T* scratch) {
    i64 step = odd_lines<T>(std::min(p.depth, DEPTH));
    Matrix<T> block{scratch + step * p.STRIP, step};
    i64 strip = p.b.column_step == 1 ? p.STRIP : PANEL<T>, slices = ceil_div(p.depth, DEPTH);
    Tile<T> tile;
    for (i64 slice = 0; slice < slices; slice++) {
        Range k = share(p.depth, slices, slice, LANES<T>);
        Matrix<const T> a = p.a.from(rows.begin, k.begin);
        if (packs_a(p, columns.size())) {
            copy(block, a, rows.size(), k.size());
            a = block;
        }
        tile.depth = k.size();
        tile.accumulate = p.accumulate || slice > 0;
        for (i64 j = columns.begin; j < columns.end; j += PANEL<T>) {
            i64 left = columns.end - j, in_strip = (j - columns.begin) % strip;
            if (in_strip == 0)
                pack_strip(scratch, p.b.from(k.begin, j), k.size(), std::min(strip, left));
            tile.columns = int(std::min(PANEL<T>, left));
            tile.bias = p.bias ? p.bias + j : nullptr;
            tile.b = scratch + in_strip * k.size(), tile.b_step = packed_width<T>(tile.columns);
            tile.multiply(p.c.from(rows.begin, j), a, rows.size());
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
void Product<T>::run(const Kernel& kernel, int threads, T* scratch) const {
    Grid grid = choose_grid(*this, threads);
    bool by_dots = std::min(rows, columns) <= FEW_ROWS && a.column_step == 1 && b.row_step == 1 &&
                   depth >= 2 * LANES<T>;
    i64 blocks = grid.down * grid.across;
    kernel.parallel(batch * blocks, [&](i64 task, int thread) {
        i64 index = task / blocks, block = task % blocks;
        Product one = *this;
        one.c.data += index * c_step, one.a.data += index * a_step, one.b.data += index * b_step;
        Range down = share(rows, grid.down, block / grid.across, tile_rows<T>(PANEL<T>));
        Range across = share(columns, grid.across, block % grid.across, NARROWEST<T>);
        if (by_dots) one.run_by_dots(down, across);
        else multiply_by_tiles(one, down, across, scratch + thread * scratch_size(rows, depth));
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
    explicit MatMul(Recipe& recipe)
        : Kernel(recipe), product(read(recipe)), biased(recipe.next()), epilogue(recipe) {
        const Product<T>& p = product;
        expect_cycles(p.batch * product_cycles<T>(p.rows, p.columns, p.depth));
        set_aside<T>(threads * p.scratch_size(p.rows, p.depth));
        flushes = true;
    }

    BadIndex launch(const Word* words) const override {
        Product<T> p = product;
        p.a.data = pointer<T>(*words++);
        p.b.data = pointer<T>(*words++);
        if (biased) p.bias = pointer<T>(*words++);
        const Epilogue<T> tail = epilogue.bound(words);
        if (!tail.empty()) p.epilogue = &tail;
        p.c.data = pointer<T>(*words++);
        p.run(*this, threads, pointer<T>(*words));
        return {};
    }

private:
    Product<T> product;
    bool biased;
    Epilogue<T> epilogue;

    static Product<T> read(Recipe& recipe) {
        Product<T> p{};
        for (i64* field : {&p.batch, &p.rows, &p.columns, &p.depth, &p.a_step, &p.a.row_step,
                           &p.a.column_step, &p.b_step, &p.b.row_step, &p.b.column_step})
            *field = recipe.next();
        p.c.row_step = p.columns, p.c_step = p.rows * p.columns;
        return p;
    }
};

Register matmul("matmul", make_floating<MatMul>);

}  // namespace
}  // namespace nf
