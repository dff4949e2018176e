// A stable argsort of each row of a strided matrix, of any dtype. NaN counts as the largest value.
//
// Tasks take whole rows. Each element becomes an integer key that sorts as it does, and is paired
// with its index. Short rows are sorted by counting ranks, long ones by an LSD radix sort. If
// only the first `kept` are wanted, as by top-k, a row passes a bound that tightens on the way.
#include <limits>
#include <numeric>

#include "../common/convert.h"
#include "../registry.h"

namespace nf {
namespace {

class Argsort : public Kernel {
public:
    explicit Argsort(Descriptor& r)
        : Kernel(r), dtype(DType(r.next())), rows(r.next()), width(r.next()), row_stride(r.next()),
          column_stride(r.next()), kept(r.next()), descending(r.next()),
          read(dtype < FLOAT16 ? INT64 : FLOAT64, dtype) {
        expect_cycles(rows * (5.0 * width + 35.0 * kept));
        threads = int(std::min<i64>(threads, rows));
        interruptible = true;
    }

    BadIndex launch(const Word* words) const override {
        const i64 tasks = task_count(rows);
        parallel_with_scratch<Entry>(tasks, 2 * width, [&](i64 task, Entry* entries) {
            const Range own = partition_range(rows, tasks, task);
            for (i64 i = own.begin; i < own.end && !interrupted(); i++)
                sort_row(pointer<i64>(words[1]) + i * kept,
                         pointer<char>(words[0], i * row_stride * item_size(dtype)), entries);
        });
        return {};
    }

private:
    using Entry = std::pair<i64, i64>;  // a key and an index
    static constexpr i64 SHORT_ROW = 32, LONG_ROW = 96;
    static constexpr i64 LARGEST = std::numeric_limits<i64>::max();

    DType dtype;
    i64 rows, width, row_stride, column_stride, kept;
    bool descending;
    Convert read;

    static i64 key_of(double value) {
        const i64 bits = bit_cast<i64>(value);
        return value != value ? LARGEST : bits < 0 ? -(bits & LARGEST) : bits;
    }

    // Calls `use(entry)` for a row's elements in turn. It returns the largest key still wanted.
    template <class Use>
    void each_entry(char* row, Use use) const {
        i64 keys[256], bound = LARGEST;
        const i64 flip = -i64(descending);
        for (i64 first = 0; first < width; first += 256) {
            const i64 n = std::min<i64>(256, width - first);
            read({keys, 0}, {row + first * column_stride * item_size(dtype), 0, column_stride}, 1,
                 n);
            if (dtype >= FLOAT16)
                for (i64 j = 0; j < n; j++) keys[j] = key_of(bit_cast<double>(keys[j]));
#pragma GCC unroll 4
            for (i64 j = 0; j < n; j++)
                if (const i64 key = keys[j] ^ flip; __builtin_expect(key <= bound, 0))
                    bound = use(Entry{key, first + j});
        }
    }

    void sort_row(i64* indices, char* row, Entry* entries) const {
        if (8 * kept <= width) {
            select(row, entries);
        } else {
            each_entry(row, [&](Entry entry) { return entries[entry.second] = entry, LARGEST; });
            if (width <= SHORT_ROW) return sort_by_ranks(indices, entries);
            if (width < LONG_ROW) std::sort(entries, entries + width);
            else if (!std::is_sorted(entries, entries + width)) entries = radix_sort(entries);
        }
        for (i64 j = 0; j < kept; j++) indices[j] = entries[j].second;
    }

    // Gathers the entries below the bound, and halves them whenever there are twice `kept`.
    void select(char* row, Entry* entries) const {
        Entry *end = entries, *const last = entries + kept - 1, *const full = entries + 2 * kept;
        i64 bound = LARGEST;
        each_entry(row, [&](Entry entry) {
            *end++ = entry;
            if (end < full) return bound;
            std::nth_element(entries, last, end);
            end = last + 1;
            return bound = last->first - 1;  // if that wraps around, all pass
        });
        std::sort(entries, end);
    }

    // Moves the entries to and from the room after them, once for each byte in which keys differ.
    Entry* radix_sort(Entry* from) const {
        const i64 n = width, least = std::min_element(from, from + n)->first;
        Word differing = 0;
        for (i64 j = 0; j < n; j++) differing |= from[j].first -= least;  // unsigned from here on
        Entry* to = from + n;
        for (int shift = __builtin_ctzll(differing); shift < 64 && differing >> shift; shift += 8) {
            auto digit = [shift](const Entry& entry) { return Word(entry.first) >> shift & 255; };
            i64 starts[257] = {};
            for (i64 j = 0; j < n; j++) starts[digit(from[j]) + 1]++;
            std::partial_sum(starts, starts + 256, starts);
            for (i64 j = 0; j < n; j++) to[starts[digit(from[j])]++] = from[j];
            std::swap(from, to);
        }
        return from;
    }

    // Counts the entries that go before each one, which takes no unpredictable branch.
    void sort_by_ranks(i64* indices, const Entry* entries) const {
        for (i64 j = 0, n = width; j < n; j++) {
            i64 rank = 0;
            for (i64 k = 0; k < n; k++)
                rank += (entries[k].first < entries[j].first) |
                        ((entries[k].first == entries[j].first) & (k < j));
            if (rank < kept) indices[rank] = j;
        }
    }
};

Register argsort("argsort", make<Argsort>);

}  // namespace
}  // namespace nf
