// Reductions over any axes of a strided array: sum, prod, max, min, argmax and argmin.
//
// The input is cut into blocks of at most BLOCK elements, for a strip of at most MAX_STRIP outputs.
// A block is reduced in vectors, along the reduced or the kept axis, and the blocks are combined in
// 64 bits, which keeps long sums accurate. With few outputs, threads split the reduced axes too.
// argmax and argmin reduce one axis, which is not split between threads.
#include <limits>

#include "../common/convert.h"
#include "../common/simd.h"
#include "../registry.h"

namespace nf {
namespace {

template <class T>
constexpr T LARGEST =
    std::is_integral_v<T> ? std::numeric_limits<T>::max() : std::numeric_limits<T>::infinity();

struct Sum {
    template <class T>
    static constexpr T START = 0;
    template <class T>
    static NF_INLINE T of(T a, T b) {
        return a + b;
    }
};

struct Prod {
    template <class T>
    static constexpr T START = 1;
    template <class T>
    static NF_INLINE T of(T a, T b) {
        return a * b;
    }
};

struct Max {
    template <class T>
    static constexpr T START = T(-LARGEST<T> - 1);
    template <class T>
    static NF_INLINE T of(T a, T b) {
        return maximum(a, b);
    }
};

struct Min {
    template <class T>
    static constexpr T START = LARGEST<T>;
    template <class T>
    static NF_INLINE T of(T a, T b) {
        return minimum(a, b);
    }
};

constexpr i64 BLOCK = 4096, MAX_STRIP = 256;  // elements, and outputs
constexpr i64 MAX_TERMS = 128;                // that one lane takes in a block

// Nested loops over the input. `size` and `stride` describe the innermost.
struct LoopNest {
    std::vector<i64> sizes, strides;
    i64 size, stride;

    NF_OUTLINE explicit LoopNest(Descriptor& r)
        : sizes(r.list(r.next())), strides(r.list(sizes.size())), size(r.next()), stride(r.next()) {
    }
};

// Four chains at once hide the latency of each.
template <class T, class Op, class Load>
NF_INLINE Vec<T> reduce_vectors(i64 count, const Load& load) {
    Vec<T> a = splat(Op::template START<T>), b = a, c = a, d = a;
    i64 i = 0;
    for (; i + 4 <= count; i += 4) {
        a = Op::of(a, load(i)), b = Op::of(b, load(i + 1));
        c = Op::of(c, load(i + 2)), d = Op::of(d, load(i + 3));
    }
    for (; i < count; i++) a = Op::of(a, load(i));
    return Op::of(Op::of(a, b), Op::of(c, d));
}

template <class Op, class T>
T reduce_row(const T* row, i64 count) {
    constexpr int N = LANES<T>;
    constexpr T START = Op::template START<T>;
    Vec<T> all =
        reduce_vectors<T, Op>(count / N, [&](i64 i) NF_LAMBDA { return load(row + i * N); });
    if (int rest = count % N)
        all = Op::of(all, VecSlice<N, false>{count - rest, rest}.load(row, START));
    return fold(all, [](auto a, auto b) { return Op::of(a, b); });
}

// Walks the blocks, for any dtype. `compute` is the type of the vectors' lanes.
class Reduction : public Kernel {
public:
    NF_OUTLINE Reduction(Descriptor& r, DType compute)
        : Kernel(r), input(DType(r.next())), output(DType(r.next())), reduced(r), kept(r),
          output_strides(r.list(kept.sizes.size())), output_stride(r.next()), read(compute, input),
          write(output, compute < FLOAT16 ? INT64 : FLOAT64) {
        const i64 lanes = VECTOR_BYTES / item_size(compute);
        // Vectors run along the axis that is the denser in memory, unless it cannot fill them.
        bool reduced_is_denser = reduced.stride < kept.stride || kept.size == 1;
        along_reduced = reduced_is_denser ? reduced.size >= 2 * lanes || reduced.size > kept.size
                                          : kept.size <= lanes / 2 && reduced.size > kept.size;
        in_place = input == compute && (along_reduced ? reduced.stride : kept.stride) == 1;
        if (along_reduced) {
            i64 room = BLOCK / (reduced_is_denser ? 1 : kept.size);
            depth = std::min({reduced.size, room, MAX_TERMS * lanes});
            strip = std::min({kept.size, BLOCK / depth, MAX_STRIP});
            // Integers that are read in place need no buffer, and lose no digits.
            if (in_place && compute < FLOAT16) depth = std::min(reduced.size, 8 * BLOCK);
        } else {
            strip = std::min(kept.size, MAX_STRIP);
            depth = std::min({reduced.size, BLOCK / strip, MAX_TERMS});
        }
        strips = product_of(kept.sizes) * ceil_div(kept.size, strip);
        blocks = product_of(reduced.sizes) * ceil_div(reduced.size, depth);
        expect_cycles(double(strips) * blocks * (20 + strip * depth * (in_place ? 0.2 : 1)));
        slices = ceil_div(task_count(strips * blocks), strips);
        interruptible = true;
        if (slices > 1) add_workspace<Total>(strips * slices * strip);
    }

    BadIndex launch(const Word* words) const override {
        Total* partials = slices > 1 ? pointer<Total>(words[2]) : nullptr;
        parallel_ranges(strips * slices, [&](Range range) {
            for (i64 i = range.begin; i < range.end; i++) {
                Total totals[MAX_STRIP];
                Strip own = strip_at(i / slices);
                reduce(totals, words[0], own, partition_range(blocks, slices, i % slices));
                if (partials) std::copy_n(totals, own.width, partials + i * strip);
                else finish(words[1], own, totals);
            }
        });
        for (i64 i = 0; partials && i < strips; i++) {
            Total* totals = partials + i * slices * strip;
            Strip own = strip_at(i);
            for (i64 slice = 1; slice < slices; slice++)
                combine(totals, totals + slice * strip, own.width);
            finish(words[1], own, totals);
        }
        return {};
    }

protected:
    union Total {
        i64 integer;
        double real;
    };

    virtual void clear(Total* totals, i64 count) const = 0;
    virtual void combine(Total* totals, const Total* parts, i64 count) const = 0;
    // Adds a block's rows to the totals, or else its columns.
    virtual void add(Total* totals, UntypedMatrix block, i64 rows, i64 columns,
                     bool by_row) const = 0;

private:
    // Neighbouring outputs.
    struct Strip {
        i64 outer, first, width;
    };

    DType input, output;
    LoopNest reduced, kept;
    std::vector<i64> output_strides;
    i64 output_stride;
    Convert read, write;
    bool along_reduced, in_place;
    i64 strip, depth;  // a block's outputs, and its inputs to each
    i64 strips, blocks, slices;

    Strip strip_at(i64 index) const {
        i64 in_line = ceil_div(kept.size, strip), first = index % in_line * strip;
        return {index / in_line, first, std::min(strip, kept.size - first)};
    }

    void finish(Word y, Strip own, Total* totals) const {
        i64 offset = offset_of(own.outer, kept.sizes, output_strides) + own.first * output_stride;
        write({pointer<char>(y, offset * item_size(output)), 0, output_stride}, {totals, 0}, 1,
              own.width);
    }

    void reduce(Total* totals, Word x, Strip own, Range range) const {
        alignas(CACHE_LINE) Total buffer[BLOCK];
        clear(totals, own.width);
        i64 start = offset_of(own.outer, kept.sizes, kept.strides) + own.first * kept.stride;
        i64 in_line = ceil_div(reduced.size, depth);
        for (i64 block = range.begin; block < range.end; block++) {
            if (block % 1024 == 1023 && interrupted()) return;
            i64 first = block % in_line * depth, count = std::min(depth, reduced.size - first);
            i64 offset = start + offset_of(block / in_line, reduced.sizes, reduced.strides) +
                         first * reduced.stride;
            UntypedMatrix from{pointer<char>(x, offset * item_size(input)), reduced.stride,
                               kept.stride};
            i64 rows = count, columns = own.width;
            if (along_reduced)
                std::swap(from.row_stride, from.column_stride), std::swap(rows, columns);
            if (!in_place) {
                read({buffer, columns}, from, rows, columns);
                from = {buffer, columns};
            }
            add(totals, from, rows, columns, along_reduced);
        }
    }
};

template <class T, class Op>
class TypedReduction : public Reduction {
    using Reduction::Reduction;
    using Wide = std::conditional_t<std::is_integral_v<T>, i64, double>;

    template <class Part>
    static void accumulate(Total* totals, const Part* parts, i64 count) {
        Wide* wide = reinterpret_cast<Wide*>(totals);
        for (i64 j = 0; j < count; j++) wide[j] = Op::of(wide[j], Wide(parts[j]));
    }

    void clear(Total* totals, i64 count) const override {
        std::fill_n(reinterpret_cast<Wide*>(totals), count, Wide(Op::template START<T>));
    }

    void combine(Total* totals, const Total* parts, i64 count) const override {
        each_scalar(0, count, [&](i64 j) {
            accumulate(totals + j, reinterpret_cast<const Wide*>(parts + j), 1);
        });
    }

    void add(Total* totals, UntypedMatrix block, i64 rows, i64 columns,
             bool by_row) const override {
        alignas(CACHE_LINE) T parts[MAX_STRIP];
        const Matrix<const T> values{static_cast<T*>(block.data), block.row_stride};
        if (by_row) {
            for (i64 i = 0; i < rows; i++) parts[i] = reduce_row<Op>(values.row(i), columns);
        } else {
            each_vector<T>(columns, [&](auto at) NF_LAMBDA {
                auto row = [&](i64 i) NF_LAMBDA { return at.load(values.row(i)); };
                store(parts + at.index, reduce_vectors<T, Op>(rows, row));
            });
        }
        accumulate(totals, parts, by_row ? rows : columns);
    }
};

// Finds the index of the first extreme, or of the first NaN. Vectors run along the outputs, whose
// inputs must be floats with unit stride.
template <class T>
class ArgReduction : public Kernel {
public:
    ArgReduction(Descriptor& r, bool largest)
        : Kernel(r), reduced(r), kept(r), output_strides(r.list(kept.sizes.size())),
          output_stride(r.next()), sign(largest ? 1 : -1) {
        expect_cycles(0.3 * product_of(kept.sizes) * kept.size * reduced.size);
    }

    BadIndex launch(const Word* words) const override {
        const i64 strips = ceil_div(kept.size, MAX_STRIP);
        parallel_ranges(product_of(kept.sizes) * strips, [&](Range range) {
            for (i64 i = range.begin; i < range.end; i++) {
                const i64 outer = i / strips, first = i % strips * MAX_STRIP;
                search(pointer<i64>(words[1]) + offset_of(outer, kept.sizes, output_strides) +
                           first * output_stride,
                       pointer<T>(words[0]) + offset_of(outer, kept.sizes, kept.strides) + first,
                       std::min(MAX_STRIP, kept.size - first));
            }
        });
        return {};
    }

private:
    LoopNest reduced, kept;
    std::vector<i64> output_strides;
    i64 output_stride;
    T sign;

    void search(i64* indices, const T* x, i64 width) const {
        using Indices = decltype(Vec<T>{} < Vec<T>{});
        constexpr int N = LANES<T>;
        Vec<T> best[MAX_STRIP / N];
        Indices where[MAX_STRIP / N] = {};
        for (Vec<T>& each : best) each = splat(-LARGEST<T>);
        for (int i = 0; i < reduced.size; i++, x += reduced.stride)
            each_vector<T>(width, [&](auto at) NF_LAMBDA {
                const Vec<T> value = at.load(x) * sign, old = best[at.index / N];
                const Indices wins = ~(value <= old) & (old == old);
                best[at.index / N] = wins ? value : old;
                where[at.index / N] = wins ? Indices{} + i : where[at.index / N];
            });
        for (i64 j = 0; j < width; j++) indices[j * output_stride] = where[j / N][j % N];
    }
};

// Does the same for any dtype and strides, one output at a time. Vectors find each block's extreme,
// and only a block that beats the earlier ones is searched for its position.
template <class T, class Op>
class RowArgReduction : public Kernel {
public:
    RowArgReduction(Descriptor& r, DType compute)
        : Kernel(r), input(DType(r.next())), reduced(r), kept(r),
          output_strides(r.list(kept.sizes.size())), output_stride(r.next()), read(compute, input),
          in_place(input == compute && reduced.stride == 1) {
        expect_cycles(double(product_of(kept.sizes)) * kept.size *
                      (40 + reduced.size * (in_place ? 0.2 : 1)));
    }

    BadIndex launch(const Word* words) const override {
        parallel_ranges(product_of(kept.sizes) * kept.size, [&](Range range) {
            for (i64 outer = range.begin / kept.size; outer * kept.size < range.end; outer++) {
                const i64 from = offset_of(outer, kept.sizes, kept.strides),
                          to = offset_of(outer, kept.sizes, output_strides),
                          end = std::min(kept.size, range.end - outer * kept.size);
                for (i64 j = std::max<i64>(0, range.begin - outer * kept.size); j < end; j++)
                    pointer<i64>(words[1])[to + j * output_stride] =
                        search(words[0] + (from + j * kept.stride) * item_size(input));
            }
        });
        return {};
    }

private:
    static constexpr i64 LENGTH = 1024;  // of a block

    DType input;
    LoopNest reduced, kept;
    std::vector<i64> output_strides;
    i64 output_stride;
    Convert read;
    bool in_place;

    i64 search(Word row) const {
        alignas(CACHE_LINE) T buffer[LENGTH];
        T best = Op::template START<T>;
        i64 where = 0;
        for (i64 first = 0; first < reduced.size && best == best; first += LENGTH) {
            const i64 count = std::min(LENGTH, reduced.size - first);
            T* values = pointer<T>(row, first * reduced.stride * item_size(input));
            if (!in_place) {
                read({buffer, 0}, {values, 0, reduced.stride}, 1, count);
                values = buffer;
            }
            const T extreme = Op::of(best, reduce_row<Op>(values, count));
            if (extreme != best) best = extreme, where = first + position_of(best, values, count);
        }
        return where;
    }

    // The value must be among them. Any NaN matches.
    static i64 position_of(T wanted, const T* values, i64 count) {
        auto matches = [&](auto x) NF_LAMBDA { return (x == wanted) | (x != x); };
        i64 i = 0;
        while (i + 2 * LANES<T> < count && !any(matches(load(values + i)))) i += LANES<T>;
        Word found = 0;  // a bit for each candidate, as a branch would mispredict
        for (int j = 0, n = int(std::min<i64>(count - i, 2 * LANES<T>)); j < n; j++)
            found |= Word(matches(values[i + j])) << j;
        return i + __builtin_ctzll(found | Word(1) << (std::min<i64>(count - i, 64) - 1));
    }
};

template <class Op, template <class, class> class K = TypedReduction>
Kernel* make_reduction(Descriptor& desc) {
    auto compute = DType(desc.next());
    if (compute == FLOAT32) return new K<float, Op>(desc, compute);
    if (compute == FLOAT64) return new K<double, Op>(desc, compute);
    if constexpr (std::is_base_of_v<Reduction, K<i64, Op>> && !std::is_same_v<Op, Prod>) {
        if (compute == INT32) return new K<std::int32_t, Op>(desc, compute);
        if (compute == UINT8) return new K<std::uint8_t, Op>(desc, compute);
    }
    return new K<i64, Op>(desc, compute);
}

Register sum("sum", make_reduction<Sum>), prod("prod", make_reduction<Prod>);
Register max("max", make_reduction<Max>), min("min", make_reduction<Min>);
Register row_argmax("row_argmax", make_reduction<Max, RowArgReduction>);
Register row_argmin("row_argmin", make_reduction<Min, RowArgReduction>);
Register argmax("argmax", make_floating<ArgReduction, true>);
Register argmin("argmin", make_floating<ArgReduction, false>);

}  // namespace
}  // namespace nf
