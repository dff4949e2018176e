// A stable argsort of each row of a strided matrix, of any dtype. NaN counts as the largest value.
//
// Tasks take whole rows. Each element becomes an integer key that sorts as it does, and is paired
// with its index. Short rows are sorted by counting ranks, long ones by an LSD radix sort.
#include <limits>
#include <numeric>

#include "../common/matrix.h"
#include "../registry.h"

namespace nf {
namespace {

class Argsort : public Kernel {
public:
    explicit Argsort(Descriptor& r)
        : Kernel(r), dtype(DType(r.next())), rows(r.next()), width(r.next()), row_stride(r.next()),
          column_stride(r.next()), descending(r.next()),
          read(converter(dtype < FLOAT16 ? INT64 : FLOAT64, dtype)) {
        expect_cycles(40.0 * rows * width);
        threads = int(std::min<i64>(threads, rows));
        add_workspace<Entry>(threads * 2 * width);
        interruptible = true;
    }

    BadIndex launch(const Word* words) const override {
        const i64 tasks = task_count(rows);
        parallel(tasks, [&](i64 task, int thread) {
            const Range own = partition_range(rows, tasks, task);
            for (i64 i = own.begin; i < own.end && !interrupted(); i++)
                sort_row(pointer<i64>(words[1]) + i * width,
                         pointer<char>(words[0], i * row_stride * item_size(dtype)),
                         pointer<Entry>(words[2]) + thread * 2 * width);
        });
        return {};
    }

private:
    using Entry = std::pair<i64, i64>;  // a key and an index
    static constexpr i64 SHORT_ROW = 32, LONG_ROW = 96;
    static constexpr i64 LARGEST = std::numeric_limits<i64>::max();

    DType dtype;
    i64 rows, width, row_stride, column_stride;
    bool descending;
    Convert read;

    static i64 key_of(double value) {
        const i64 bits = bit_cast<i64>(value);
        return value != value ? LARGEST : bits < 0 ? -(bits & LARGEST) : bits;
    }

    void sort_row(i64* indices, void* row, Entry* entries) const {
        i64* keys = indices;  // until they are sorted
        read({keys, 0}, {row, 0, column_stride}, 1, width);
        if (dtype >= FLOAT16)
            for (i64 j = 0; j < width; j++) keys[j] = key_of(bit_cast<double>(keys[j]));
        for (i64 j = 0; j < width; j++) entries[j] = {descending ? ~keys[j] : keys[j], j};
        if (width <= SHORT_ROW) return sort_by_ranks(indices, entries);
        if (width < LONG_ROW) std::sort(entries, entries + width);
        else if (!std::is_sorted(entries, entries + width)) entries = radix_sort(entries);
        for (i64 j = 0; j < width; j++) indices[j] = entries[j].second;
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
            indices[rank] = j;
        }
    }
};

Register argsort("argsort", make<Argsort>);

}  // namespace
}  // namespace nf
