// Gather and scatter along the middle axis of a strided (outer, size, inner) table, at `count`
// indices. A bad index sets the device's flag and is skipped.
//
// There are three scatters: one with atomics, and two deterministic ones, which search for
// duplicate indices if there are few and sort them if there are many.
#include "common.cuh"

struct Strides {
    int64 outer, middle, inner;
    NF_INLINE int64 operator()(int64 a, int64 j, int64 b) const {
        return a * outer + j * middle + b * inner;
    }
};

struct Lookup {
    int64 outer, count, inner, size, wrap, op;
    AssertFlag* assert_flag;
    Strides table, index, values;

    NF_INLINE int64 wrapped(int64 i) const { return wrap && i < 0 ? i + size : i; }

    // Returns the slot that an index names, or reports a bad index and returns -1.
    NF_INLINE int64 checked(int64 i) const {
        if (uint64(wrapped(i)) < uint64(size)) return wrapped(i);
        assert_flag->raise(op, i, size);
        return -1;
    }
};

// It only moves bytes, so T may stand for several elements of a row.
template <class T>
NF_KERNEL gather(const T* table, const int64* index, T* values, Lookup lookup) {
    grid_dependency_sync();
    NF_GRID_STRIDE(i, lookup.outer * lookup.count * lookup.inner) {
        int64 a = i;
        const int64 b = unravel(a, lookup.inner), j = unravel(a, lookup.count);
        const int64 slot = lookup.checked(index[lookup.index(a, j, b)]);
        values[i] = slot < 0 ? T() : table[lookup.table(a, slot, b)];
    }
}

NF_INLINE void add_atomically(float* to, float x) { atomicAdd(to, x); }
NF_INLINE void add_atomically(double* to, double x) { atomicAdd(to, x); }
NF_INLINE void add_atomically(int32* to, int32 x) { atomicAdd(to, x); }
NF_INLINE void add_atomically(int64* to, int64 x) { atomicAdd((uint64*)to, uint64(x)); }

// Reductions without a native atomic use compare-and-swap on the aligned word around the element,
// whose other bytes keep their values.
template <nf::ScatterReduce REDUCE, class Word, class T>
NF_INLINE void atomic_reduce_cas(T* to, T x) {
    Word* word = (Word*)(uint64(to) / sizeof(Word) * sizeof(Word));
    const int shift = uint64(to) % sizeof(Word) * 8;
    Word seen = *word, expected;
    do {
        expected = seen;
        Word old_bits = expected >> shift, new_bits = old_bits;
        T element;
        memcpy(&element, &old_bits, sizeof element);
        element = convert<T>(nf::scatter_combine<REDUCE>(widen(element), widen(x)));
        memcpy(&new_bits, &element, sizeof element);
        seen = atomicCAS(word, expected, expected ^ (old_bits ^ new_bits) << shift);
    } while (seen != expected);
}

// The scatter with atomics, a thread for each element. Duplicate indices combine in no fixed order.
template <class T, nf::ScatterReduce REDUCE>
NF_KERNEL scatter(const int64* index, const T* values, T* table, Lookup lookup) {
    grid_dependency_sync();
    NF_GRID_STRIDE(i, lookup.outer * lookup.count * lookup.inner) {
        int64 a = i;
        const int64 b = unravel(a, lookup.inner), j = unravel(a, lookup.count);
        const int64 slot = lookup.checked(index[lookup.index(a, j, b)]);
        if (slot < 0) continue;
        T* to = table + lookup.table(a, slot, b);
        const T value = values[lookup.values(a, j, b)];
        if constexpr (REDUCE == nf::ASSIGN) *to = value;
        else if constexpr (REDUCE == nf::ADD && sizeof(T) >= 4) add_atomically(to, value);
        else if constexpr (sizeof(T) == 8) atomic_reduce_cas<REDUCE, uint64>(to, value);
        else atomic_reduce_cas<REDUCE, uint32>(to, value);
    }
}

// The deterministic scatter for few indices. A warp takes one index and `width` columns that share
// it. The first of equal indices combines the values of all, in order. The search is quadratic.
template <class T, nf::ScatterReduce REDUCE>
NF_KERNEL scatter_in_order(const int64* index, const T* values, T* table, Lookup lookup,
                           int64 width) {
    grid_dependency_sync();
    constexpr int COLUMNS = 4;  // of each thread
    const int64 strips = (lookup.inner + width - 1) / width;
    const int lane = threadIdx.x % 32;
    NF_GRID_STRIDE(thread, lookup.outer * lookup.count * strips * 32) {
        int64 a = thread / 32;
        const int64 first = unravel(a, strips) * width, own = unravel(a, lookup.count);
        const int64 slot = lookup.checked(index[lookup.index(a, own, first)]);
        auto matches = [&](int64 start, int64 end) {
            const int64 j = start + lane;
            const bool hit = j < end && lookup.wrapped(index[lookup.index(a, j, first)]) == slot;
            return __ballot_sync(~0u, hit);
        };
        bool is_first = slot >= 0;
        for (int64 start = 0; is_first && start < own; start += 32) is_first = !matches(start, own);
        if (!is_first) continue;

        const int64 end = min(first + width, lookup.inner);
        auto each_column = [&](auto action) {
            NF_UNROLL(i, COLUMNS) if (int64 b = first + lane + 32 * i; b < end) action(i, b);
        };
        Compute<T> sums[COLUMNS];
        each_column([&](int i, int64 b) { sums[i] = widen(table[lookup.table(a, slot, b)]); });
        for (int64 start = own; start < lookup.count; start += 32) {
            for (uint32 hits = matches(start, lookup.count); hits; hits &= hits - 1) {
                const int64 j = start + __ffs(hits) - 1;
                each_column([&](int i, int64 b) {
                    const auto value = widen(values[lookup.values(a, j, b)]);
                    sums[i] = nf::scatter_combine<REDUCE>(sums[i], value);
                });
            }
        }
        each_column([&](int i, int64 b) {
            table[lookup.table(a, slot, b)] = convert<T>(sums[i]);
        });
    }
}

// The deterministic scatter of any size: a sort, then a segmented reduction. There is a line of
// indices for each column, or one for all if they share their indices. Each sorted line is cut into
// segments of SEGMENT, so that even one very frequent index is spread over many threads.
constexpr int SEGMENT = 64;

struct Sorted : Lookup {
    int64 lines;  // for each of `outer`

    NF_INLINE int64 line(int64 a, int64 b) const {
        return (a * lines + (lines > 1 ? b : 0)) * count;
    }
    NF_INLINE int64 segments() const { return (count + SEGMENT - 1) / SEGMENT; }
};

NF_KERNEL check_indices(const int64* index, int64* slots, Sorted sorted) {
    grid_dependency_sync();
    NF_GRID_STRIDE(i, sorted.outer * sorted.lines * sorted.count) {
        int64 a = i;
        const int64 j = unravel(a, sorted.count), b = unravel(a, sorted.lines);
        slots[i] = sorted.checked(index[sorted.index(a, j, b)]);
    }
}

// Without FIRSTS, a thread stores the sum of its segment's first run of equal indices in `sums`,
// and writes the later runs to the table. With FIRSTS, the first segment that starts with a run
// adds up that run's entries in `sums` and writes the result.
template <class T, nf::ScatterReduce REDUCE, bool FIRSTS, class W = Compute<T>>
NF_KERNEL scatter_sorted(const int64* slots, const int64* order, const T* values, W* sums, T* table,
                         Sorted sorted) {
    grid_dependency_sync();
    NF_GRID_STRIDE(i, sorted.outer * sorted.segments() * sorted.inner) {
        int64 a = i;
        const int64 b = unravel(a, sorted.inner), segment = unravel(a, sorted.segments());
        const int64 line = sorted.line(a, b), start = segment * SEGMENT;
        const auto slot_at = [&](int64 j) { return slots[line + order[line + j]]; };
        const auto write = [&](int64 slot, W sum) {
            T& to = table[sorted.table(a, max(slot, 0ll), b)];
            if (slot >= 0) to = convert<T>(nf::scatter_combine<REDUCE>(widen(to), sum));
        };
        int64 slot = slot_at(start);
        if constexpr (FIRSTS) {
            if (segment && slot_at(start - SEGMENT) == slot) continue;
            W sum = sums[i];
            for (int64 k = 1;
                 segment + k < sorted.segments() && slot_at(start + k * SEGMENT) == slot; k++)
                sum = nf::scatter_combine<REDUCE>(sum, sums[i + k * sorted.inner]);
            write(slot, sum);
        } else {
            const int64 first = slot, end = min(start + SEGMENT, sorted.count);
            const auto value = [&](int64 j) {
                return widen(values[sorted.values(a, order[line + j], b)]);
            };
            for (int64 j = start; j < end;) {
                W sum = value(j++);
                int64 next = -1;
                while (j < end && (next = slot_at(j)) == slot)
                    sum = nf::scatter_combine<REDUCE>(sum, value(j++));
                if (slot == first) {
                    sums[i] = sum;
                } else {
                    write(slot, sum);
                }
                slot = next;
            }
        }
    }
}
