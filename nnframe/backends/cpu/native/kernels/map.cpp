// Elementwise groups. A block of elements goes through all the steps, one loop after another, while
// its registers stay in the first-level cache. A value that is the same all over is computed once.
#include <numeric>

#include "map_program.h"
#include "registry.h"

namespace nf {
namespace {

using namespace elementwise;

struct Block {
    i64 outer, row, column, height, width;
};

// One thread's registers, for one member.
class Worker {
public:
    Worker(const Program& group, const Member& member, const Word* words)
        : group(group), member(member), words(words) {
        for (size_t i = 0; i < group.steps.size(); i++) {
            if (is_uniform(group.steps[i])) compute_uniform(i);
            else values[i].varies = true, varying[varying_count++] = i;
        }
        for (size_t r = 0; r < group.results.size(); r++)
            if (!is_read_after(group.inputs + r, group.results[r].step))
                outputs[group.results[r].step] = group.inputs + r;
    }

    const Value& value(i64 step) const { return values[step]; }

    // Computes and stores blocks, calling `visit(its number of elements)` after each. The range may
    // reach past the member's last block.
    template <class Visit>
    void run(Range range, const Visit& visit) {
        const Member& m = member;
        i64 down = ceil_div(m.rows, m.height), across = ceil_div(m.columns, m.width);
        i64 line = range.begin / across, matrices = product_of(m.outer);
        Block block{line / down, line % down * m.height, range.begin % across * m.width};
        for (i64 left = range.size(); left && block.outer < matrices; left--) {
            block.height = std::min(m.height, m.rows - block.row);
            block.width = std::min(m.width, m.columns - block.column);
            run_block(block);
            visit(block.height * block.width);
            if ((block.column += m.width) < m.columns) continue;
            block.column = 0;
            if ((block.row += m.height) >= m.rows) block.row = 0, block.outer++;
        }
    }

private:
    const Program& group;
    const Member& member;
    const Word* words;
    Value values[MAX_STEPS];
    int outputs[MAX_STEPS] = {};  // the operand that a step may write straight to, if any
    int varying[MAX_STEPS], varying_count = 0;
    alignas(CACHE_LINE) char uniforms[MAX_STEPS][STRIDE];
    alignas(CACHE_LINE) char registers[REGISTER_BYTES];
    alignas(CACHE_LINE) char narrow[MAX_BLOCK * sizeof(std::int32_t)];

    bool is_uniform(const Step& step) const {
        if (step.kind == Step::LOAD) return member.operands[step.args[0]].uniform;
        return std::all_of(step.args.begin(), step.args.end(),
                           [&](i64 i) { return !values[i].varies; });
    }

    // Whether an output is also an input that is still needed after a step.
    bool is_read_after(i64 output, i64 step) const {
        auto address = [&](i64 index) { return words[member.operands[index].word]; };
        for (i64 i = 0; i < group.inputs; i++)
            if (address(i) == address(output) && group.last_reads[i] > step) return true;
        return false;
    }

    void compute_uniform(int i) {
        const Step& step = group.steps[i];
        const void* value = compute(step, {0, 0, 0, 1, 1}, uniforms[i]);
        if (step.dtype == FLOAT32) repeat<std::int32_t>(uniforms[i], value);
        else repeat<i64>(uniforms[i], value);
        values[i] = {uniforms[i], false};
    }

    template <class Bits>
    static void repeat(void* stride, const void* value) {
        Bits bits;
        std::memcpy(&bits, value, sizeof bits);
        std::fill_n(static_cast<Bits*>(stride), STRIDE / sizeof bits, bits);
    }

    Untyped locate(i64 index, const Block& block) const {
        const Operand& o = member.operands[index];
        const Role& role = group.roles[index];
        i64 offset = offset_of(block.outer, member.outer, o.outer) + block.row * o.row_step +
                     block.column * o.column_step;
        Word start = role.immediate ? Word(words + o.word) : words[o.word];
        return {pointer<char>(start, offset * item_size(role.dtype)), o.row_step, o.column_step};
    }

    // Whether an operand's part of a block can serve as a register.
    bool is_register(i64 index, const Block& block, DType dtype) const {
        const Operand& o = member.operands[index];
        return group.roles[index].dtype == dtype && (o.column_step == 1 || block.width == 1) &&
               (block.height == 1 || o.row_step == block.width);
    }

    // Gives the place of the step's value, which is `to` unless an input can be read in place.
    const void* compute(const Step& step, const Block& block, void* to) {
        i64 count = block.height * block.width;
        if (step.kind == Step::CALL) {
            const Value* arguments[3];
            for (size_t i = 0; i < step.args.size(); i++) arguments[i] = &values[step.args[i]];
            step.loop(to, arguments, count);
        } else if (step.kind == Step::LOAD) {
            Untyped from = locate(step.args[0], block);
            if (is_register(step.args[0], block, step.dtype)) return from.data;
            step.convert({to, block.width}, from, block.height, block.width);
        } else {
            Untyped from{const_cast<void*>(values[step.args[0]].data), 0};
            step.convert({step.widen ? narrow : to, 0}, from, 1, count);
            if (step.widen) step.widen({to, 0}, {narrow, 0}, 1, count);
        }
        return to;
    }

    void run_block(const Block& block) {
        Lookahead next[MAX_OPERANDS];
        int streams = 0;
        for (int i = 0; i < group.inputs && group.fetches_ahead; i++) {
            DType dtype = group.roles[i].dtype;
            if (member.operands[i].uniform || !is_register(i, block, dtype)) continue;
            i64 bytes = block.height * block.width * item_size(dtype);
            const char* start = static_cast<char*>(locate(i, block).data) + bytes;
            next[streams++] = Lookahead(start, start + bytes, varying_count);
        }
        for (int n = 0; n < varying_count; n++) {
            for (int s = 0; s < streams; s++) next[s].step();
            int i = varying[n];
            const Step& step = group.steps[i];
            void* to = registers + step.slot * group.slot_bytes;
            if (i64 output = outputs[i]; output && is_register(output, block, step.dtype))
                to = locate(output, block).data;
            values[i].data = compute(step, block, to);
        }
        for (size_t r = 0; r < group.results.size(); r++) {
            const Result& result = group.results[r];
            Value value = values[result.step];
            Untyped to = locate(group.inputs + r, block);
            if (to.data == value.data &&
                is_register(group.inputs + r, block, group.steps[result.step].dtype))
                continue;
            Untyped from{const_cast<void*>(value.data), block.width * value.varies, value.varies};
            result.convert(to, from, block.height, block.width);
        }
    }
};

class Map : public Kernel {
public:
    explicit Map(Recipe& recipe) : Kernel(recipe), group(recipe) {
        flushes = recipe.next();
        expect_cycles(group.cycles);
    }

    BadIndex launch(const Word* words) const override {
        parallel_ranges(group.blocks, [&](Range range) {
            auto starts_after = [](i64 block, const Member& m) { return block < m.first_block; };
            auto end = group.members.end();
            auto member =
                std::upper_bound(group.members.begin(), end, range.begin, starts_after) - 1;
            for (; member != end && member->first_block < range.end; member++) {
                i64 first = member->first_block;
                Range own{std::max<i64>(range.begin - first, 0), range.end - first};
                Worker(group, *member, words).run(own, [](i64) {});
            }
        });
        return {};
    }

private:
    Program group;
};

// The sum of all the elements of one step, for a group with one member and no outputs.
template <class T>
class MapSum : public Kernel {
public:
    explicit MapSum(Recipe& recipe) : Kernel(recipe), group(recipe), step(recipe.next()) {
        expect_cycles(group.cycles);
        tasks = task_count(group.blocks);
        set_aside<double>(tasks);
        stoppable = true;
    }

    BadIndex launch(const Word* words) const override {
        double* totals = pointer<double>(words[group.inputs + 1]);
        parallel(tasks, [&](i64 task, int) {
            double total = 0;
            Worker worker(group, group.members[0], words);
            const Range own = share(group.blocks, tasks, task);
            for (i64 first = own.begin; first < own.end && !stopping(); first += 1024)
                worker.run({first, std::min(own.end, first + 1024)},
                           [&](i64 count) { total += sum(worker.value(step), count); });
            totals[task] = total;
        });
        *pointer<T>(words[group.inputs]) = T(std::accumulate(totals, totals + tasks, 0.0));
        return {};
    }

private:
    Program group;
    i64 step, tasks;

    static double sum(Value value, i64 count) {
        const T* data = static_cast<const T*>(value.data);
        if (!value.varies) return double(*data) * count;
        Vec<T> a{}, b{}, c{}, d{};  // four chains in turn hide the latency of each
        each_vector<T>(count, [&](auto at) NF_LAMBDA {
            Vec<T> next = a + at.load(data);
            a = b, b = c, c = d, d = next;
        });
        return sum_of_lanes(a + b + (c + d));
    }
};

Register map("map", make<Map>), map_sum("map_sum", make_floating<MapSum>);

}  // namespace
}  // namespace nf
