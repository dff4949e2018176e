// Reads and writes along the middle axis of (outer, size, inner), at `count` indices.
#include "common.cuh"

struct Strides {
    int64 outer, middle, inner;
    NF_INLINE int64 operator()(int64 a, int64 j, int64 b) const {
        return a * outer + j * middle + b * inner;
    }
};

struct Lookup {
    int64 outer, count, inner, size, wrap, op;
    Fault* fault;
    Strides table, index, values;

    NF_INLINE int64 wrapped(int64 i) const { return wrap && i < 0 ? i + size : i; }

    // The place that an index names. A bad one is reported and gives -1.
    NF_INLINE int64 checked(int64 i) const {
        if (uint64(wrapped(i)) < uint64(size)) return wrapped(i);
        fault->raise(op, i, size);
        return -1;
    }
};

// It only moves bytes, so T may stand for several elements of a row.
template <class T>
NF_KERNEL gather(const T* table, const int64* index, T* values, Lookup lookup) {
    follow();
    NF_EACH(i, lookup.outer * lookup.count * lookup.inner) {
        int64 a = i;
        const int64 b = peel(a, lookup.inner), j = peel(a, lookup.count);
        const int64 place = lookup.checked(index[lookup.index(a, j, b)]);
        values[i] = place < 0 ? T() : table[lookup.table(a, place, b)];
    }
}

NF_INLINE void add_atomically(float* to, float x) { atomicAdd(to, x); }
NF_INLINE void add_atomically(double* to, double x) { atomicAdd(to, x); }
NF_INLINE void add_atomically(int32* to, int32 x) { atomicAdd(to, x); }
NF_INLINE void add_atomically(int64* to, int64 x) { atomicAdd((uint64*)to, uint64(x)); }

// For all else, the aligned word around the element is swapped. Its other bytes keep their values.
template <nf::Meet MEET, class Word, class T>
NF_INLINE void meet_by_swapping(T* to, T x) {
    Word* word = (Word*)(uint64(to) / sizeof(Word) * sizeof(Word));
    const int shift = uint64(to) % sizeof(Word) * 8;
    Word seen = *word, expected;
    do {
        expected = seen;
        Word old_bits = expected >> shift, new_bits = old_bits;
        T element;
        memcpy(&element, &old_bits, sizeof element);
        element = convert<T>(nf::met<MEET>(widen(element), widen(x)));
        memcpy(&new_bits, &element, sizeof element);
        seen = atomicCAS(word, expected, expected ^ (old_bits ^ new_bits) << shift);
    } while (seen != expected);
}

// Repeated indices meet in no fixed order.
template <class T, nf::Meet MEET>
NF_KERNEL scatter(const int64* index, const T* values, T* table, Lookup lookup) {
    follow();
    NF_EACH(i, lookup.outer * lookup.count * lookup.inner) {
        int64 a = i;
        const int64 b = peel(a, lookup.inner), j = peel(a, lookup.count);
        const int64 place = lookup.checked(index[lookup.index(a, j, b)]);
        if (place < 0) continue;
        T* to = table + lookup.table(a, place, b);
        const T value = values[lookup.values(a, j, b)];
        if constexpr (MEET == nf::ASSIGN) *to = value;
        else if constexpr (MEET == nf::ADD && sizeof(T) >= 4) add_atomically(to, value);
        else if constexpr (sizeof(T) == 8) meet_by_swapping<MEET, uint64>(to, value);
        else meet_by_swapping<MEET, uint32>(to, value);
    }
}

// A warp takes one index and `width` columns that share it. The first of equal indices writes for
// all of them, in their order, so the result is always the same. The search is quadratic.
template <class T, nf::Meet MEET>
NF_KERNEL scatter_in_order(const int64* index, const T* values, T* table, Lookup lookup,
                           int64 width) {
    follow();
    constexpr int COLUMNS = 4;  // of each thread
    const int64 strips = (lookup.inner + width - 1) / width;
    const int lane = threadIdx.x % 32;
    NF_EACH(thread, lookup.outer * lookup.count * strips * 32) {
        int64 a = thread / 32;
        const int64 first = peel(a, strips) * width, own = peel(a, lookup.count);
        const int64 place = lookup.checked(index[lookup.index(a, own, first)]);
        auto matches = [&](int64 start, int64 end) {
            const int64 j = start + lane;
            const bool hit = j < end && lookup.wrapped(index[lookup.index(a, j, first)]) == place;
            return __ballot_sync(~0u, hit);
        };
        bool leads = place >= 0;
        for (int64 start = 0; leads && start < own; start += 32) leads = !matches(start, own);
        if (!leads) continue;

        const int64 end = min(first + width, lookup.inner);
        auto each_column = [&](auto action) {
            NF_LANES(i, COLUMNS) if (int64 b = first + lane + 32 * i; b < end) action(i, b);
        };
        Compute<T> sums[COLUMNS];
        each_column([&](int i, int64 b) { sums[i] = widen(table[lookup.table(a, place, b)]); });
        for (int64 start = own; start < lookup.count; start += 32) {
            for (uint32 hits = matches(start, lookup.count); hits; hits &= hits - 1) {
                const int64 j = start + __ffs(hits) - 1;
                each_column([&](int i, int64 b) {
                    const auto value = widen(values[lookup.values(a, j, b)]);
                    sums[i] = nf::met<MEET>(sums[i], value);
                });
            }
        }
        each_column([&](int i, int64 b) {
            table[lookup.table(a, place, b)] = convert<T>(sums[i]);
        });
    }
}

// A repeatable scatter of any size. The indices are sorted along each line, of which there is one
// for each column, or one for all if they share their indices. A run of equal indices is cut at
// multiples of PIECE, so that even one very frequent index is work for many threads.
constexpr int PIECE = 64;

struct Sorted : Lookup {
    int64 lines;  // for each of `outer`

    NF_INLINE int64 line(int64 a, int64 b) const { return (a * lines + (lines > 1 ? b : 0)) * count; }
    NF_INLINE int64 pieces() const { return (count + PIECE - 1) / PIECE; }
};

NF_KERNEL list_places(const int64* index, int64* places, Sorted sorted) {
    follow();
    NF_EACH(i, sorted.outer * sorted.lines * sorted.count) {
        int64 a = i;
        const int64 j = peel(a, sorted.count), b = peel(a, sorted.lines);
        places[i] = sorted.checked(index[sorted.index(a, j, b)]);
    }
}

// Each piece leaves what its first run adds up to, and writes the runs that begin after that.
// With FIRSTS it then joins the sums of a run, if that is the first piece which the run opens.
template <class T, nf::Meet MEET, bool FIRSTS, class W = Compute<T>>
NF_KERNEL scatter_sorted(const int64* places, const int64* order, const T* values, W* sums, T* table,
                         Sorted sorted) {
    follow();
    NF_EACH(i, sorted.outer * sorted.pieces() * sorted.inner) {
        int64 a = i;
        const int64 b = peel(a, sorted.inner), piece = peel(a, sorted.pieces());
        const int64 line = sorted.line(a, b), start = piece * PIECE;
        const auto place_at = [&](int64 j) { return places[line + order[line + j]]; };
        const auto write = [&](int64 place, W sum) {
            T& to = table[sorted.table(a, max(place, 0ll), b)];
            if (place >= 0) to = convert<T>(nf::met<MEET>(widen(to), sum));
        };
        int64 place = place_at(start);
        if constexpr (FIRSTS) {
            if (piece && place_at(start - PIECE) == place) continue;
            W sum = sums[i];
            for (int64 k = 1; piece + k < sorted.pieces() && place_at(start + k * PIECE) == place; k++)
                sum = nf::met<MEET>(sum, sums[i + k * sorted.inner]);
            write(place, sum);
        } else {
            const int64 first = place, end = min(start + PIECE, sorted.count);
            const auto value = [&](int64 j) {
                return widen(values[sorted.values(a, order[line + j], b)]);
            };
            for (int64 j = start; j < end;) {
                W sum = value(j++);
                int64 next = -1;
                while (j < end && (next = place_at(j)) == place) sum = nf::met<MEET>(sum, value(j++));
                if (place == first) {
                    sums[i] = sum;
                } else {
                    write(place, sum);
                }
                place = next;
            }
        }
    }
}
