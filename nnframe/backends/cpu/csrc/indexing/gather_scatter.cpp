// Gather and scatter along the middle axis of a strided table (A, n, B), at indices (A, m, B).
//
// Gather's tasks take rows of the indices. Scatter's take columns of the table, so it needs no
// atomics and is deterministic. Every index is checked before the first write.
#include "../../../common/scalar.h"
#include "../common/half.h"
#include "../common/matrix.h"
#include "../registry.h"

namespace nf {
namespace {

struct Strides {
    i64 outer, middle, inner;

    explicit Strides(Descriptor& r) : outer(r.next()), middle(r.next()), inner(r.next()) {}
    i64 of(i64 a, i64 i) const { return a * outer + i * middle; }
};

class Lookup : public Kernel {
protected:
    i64 outer, count, inner, size;
    bool wraps;
    Strides table, index, values;

    NF_OUTLINE explicit Lookup(Descriptor& r)
        : Kernel(r), outer(r.next()), count(r.next()), inner(r.next()), size(r.next()),
          wraps(r.next()), table(r), index(r), values(r) {
        expect_cycles(double(outer) * count * (10 + inner * (index.inner ? 2 : 0.25)));
    }

    NF_OUTLINE BadIndex check(const i64* indices) const {
        for (i64 a = 0; a < (index.outer ? outer : 1); a++)
            for (i64 i = 0; i < count; i++)
                for (i64 b = 0; b < (index.inner ? inner : 1); b++) {
                    i64 position = indices[index.of(a, i) + b * index.inner];
                    if (position >= size || position < (wraps ? -size : 0)) return position;
                }
        return {};
    }

    // Calls `move(table's element, value)` for some rows and columns of matrix a.
    template <class T, class Move>
    void each_pair(T* entries, const i64* indices, T* others, i64 a, Range rows, Range columns,
                   const Move& move) const {
        const Strides table = this->table, index = this->index,
                      values = this->values;  // not aliased
        entries += a * table.outer, indices += a * index.outer, others += a * values.outer;
        auto row = [&, size = size](i64 position) {
            return entries + (position < 0 ? position + size : position) * table.middle;
        };
        if (inner == 1) {
            for (i64 i = rows.begin; i < rows.end; i++)
                move(*row(indices[i * index.middle]), others[i * values.middle]);
            return;
        }
        for (i64 i = rows.begin; i < rows.end; i++) {
            const i64* positions = indices + i * index.middle;
            T* own = others + i * values.middle;
            if (index.inner == 0 && table.inner == 1 && values.inner == 1) {
                T* whole = row(*positions);
                for (i64 b = columns.begin; b < columns.end; b++) move(whole[b], own[b]);
            } else if (index.inner == 0 && table.inner == 1 && values.inner == 0) {
                T *whole = row(*positions), value = *own;  // broadcast, so only a scatter's source
                for (i64 b = columns.begin; b < columns.end; b++) move(whole[b], value);
            } else {
                for (i64 b = columns.begin; b < columns.end; b++)
                    move(row(positions[b * index.inner])[b * table.inner], own[b * values.inner]);
            }
        }
    }
};

template <class T>
class Gather : public Lookup {
public:
    explicit Gather(Descriptor& desc) : Lookup(desc) {}

    BadIndex launch(const Word* words) const override {
        const i64* indices = pointer<i64>(words[1]);
        if (BadIndex bad = check(indices)) return bad;
        if (const std::optional<i64> step = common_step(indices)) {
            const Matrix<const T> from{pointer<T>(words[0]) + indices[0] * table.middle,
                                       table.outer, *step * table.middle};
            const Matrix<T> to{pointer<T>(words[2]), values.outer, values.middle};
            parallel_ranges(outer, [&](Range own) {
                copy(to.from(own.begin, 0), from.from(own.begin, 0), own.size(), count);
            });
            return {};
        }
        parallel_ranges(outer * count, [&](Range rows) {
            for (i64 a = rows.begin / count; a * count < rows.end; a++) {
                const Range own{std::max<i64>(0, rows.begin - a * count),
                                std::min(count, rows.end - a * count)};
                each_pair(pointer<T>(words[0]), indices, pointer<T>(words[2]), a, own, {0, inner},
                          [](T entry, T& value) { value = entry; });
            }
        });
        return {};
    }

private:
    // Evenly spaced indices that many rows share, as in a flip, make the gather a strided copy.
    std::optional<i64> common_step(const i64* indices) const {
        if (inner > 1 || index.outer || outer < threads || count < 2) return {};
        const i64 step = indices[index.middle] - indices[0];
        for (i64 i = 0; i < count; i++)
            if (i64 position = indices[i * index.middle];
                position < 0 || position != indices[0] + i * step)
                return {};
        return step;
    }
};

// Repeated indices are applied in their order. Half precision is combined in float32, in a
// workspace with the table's strides, and rounded once.
template <class T, ScatterReduce REDUCE>
class Scatter : public Lookup {
    static constexpr bool IS_HALF = std::is_class_v<T>;

public:
    explicit Scatter(Descriptor& desc) : Lookup(desc) {
        if (IS_HALF)
            add_workspace<float>(table.of(outer - 1, size - 1) + (inner - 1) * table.inner + 1);
    }

    BadIndex launch(const Word* words) const override {
        const i64* indices = pointer<i64>(words[1]);
        if (BadIndex bad = check(indices)) return bad;
        constexpr i64 UNIT = 4 * CACHE_LINE / sizeof(T);
        i64 parts = std::min(ceil_div(threads, outer), ceil_div(inner, UNIT));
        parallel_ranges(outer * parts, [&](Range range) {
            for (i64 task = range.begin; task < range.end; task++)
                update(words, task / parts, partition_range(inner, parts, task % parts, UNIT));
        });
        return {};
    }

private:
    void update(const Word* words, i64 a, Range columns) const {
        T* const entries = pointer<T>(words[3]);
        auto pass = [&](auto move) {
            each_pair(entries, pointer<i64>(words[1]), pointer<T>(words[2]), a, {0, count}, columns,
                      move);
        };
        if constexpr (IS_HALF) {
            auto wide = [entries, all = pointer<float>(words[4])](T& entry) -> float& {
                return all[&entry - entries];
            };
            pass([=](T& entry, T) { wide(entry) = entry.value(); });
            pass([=](T& entry, T x) {
                wide(entry) = scatter_combine<REDUCE>(wide(entry), x.value());
            });
            pass([=](T& entry, T) { entry = T(wide(entry)); });
        } else {
            pass([](T& entry, T value) { entry = scatter_combine<REDUCE>(entry, value); });
        }
    }
};

template <ScatterReduce REDUCE>
struct By {
    template <class T>
    using Kernel = Scatter<T, REDUCE>;
};

// Dispatches on the element size alone, which suffices for copies and for wrapping integer sums.
template <template <class> class K, class Four = std::uint32_t, class Eight = std::uint64_t>
Kernel* make_by_size(Descriptor& desc) {
    switch (desc.next()) {
        case 1:
            return make<K<std::uint8_t>>(desc);
        case 2:
            return make<K<std::uint16_t>>(desc);
        case 4:
            return make<K<Four>>(desc);
        default:
            return make<K<Eight>>(desc);
    }
}

template <class Half>
Kernel* make_half_sum(Descriptor& desc) {
    desc.next();  // the element size
    return make<Scatter<Half, ADD>>(desc);
}

Register gather("gather", make_by_size<Gather, float, double>);
Register assign("scatter", make_by_size<By<ASSIGN>::Kernel>);
Register add_integers("scatter_add_integers", make_by_size<By<ADD>::Kernel>);
Register add_floats("scatter_add_floats", make_floating<By<ADD>::Kernel>);
Register add_float16("scatter_add_float16", make_half_sum<Float16>);
Register add_bfloat16("scatter_add_bfloat16", make_half_sum<BFloat16>);
Register mul_floats("scatter_mul_floats", make_floating<By<MUL>::Kernel>);
Register max_floats("scatter_max_floats", make_floating<By<MAX>::Kernel>);
Register min_floats("scatter_min_floats", make_floating<By<MIN>::Kernel>);

}  // namespace
}  // namespace nf
