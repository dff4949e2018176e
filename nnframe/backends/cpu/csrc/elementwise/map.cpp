// Fused elementwise kernels, run by a vectorised interpreter, so that no compiler is needed at run
// time.
//
// The operands are cut into 2-D blocks of at most MAX_BLOCK elements. A block goes through every
// step of the program, each a precompiled loop (loops.h) or part of a run of threaded code
// (threaded_code.h), while its virtual registers stay in the L1 cache. Dense operands are read and
// written in place, and values that do not vary are computed once. It takes any strides and dtypes,
// within MAX_OPERANDS and MAX_STEPS.
#include <memory>
#include <numeric>

#include "../registry.h"
#include "map_program.h"

namespace nf {
namespace {

using namespace elementwise;

struct Block {
    i64 outer, row, column, height, width;
};

// A step whose register is an operand's own memory.
struct Alias {
    i64 step, operand;
};

// A step that has to be computed for each block.
struct Work {
    i64 step;
    const Instruction* code;  // if a run of threaded code starts here
    bool threaded;            // if threaded code computes all but the tail
};

UntypedMatrix locate(const Program& group, const Member& member, const Word* words, i64 index,
                     const Block& block) {
    const Operand& o = member.operands[index];
    const OperandType& type = group.types[index];
    i64 offset = offset_of(block.outer, member.outer, o.outer) + block.row * o.row_stride +
                 block.column * o.column_stride;
    Word start = type.immediate ? Word(words + o.word) : words[o.word];
    return {pointer<char>(start, offset * item_size(type.dtype)), o.row_stride, o.column_stride};
}

// Calls `visit` with some of a member's blocks. The range may reach past the last one.
template <class Visit>
void each_block(const Member& m, Range range, const Visit& visit) {
    i64 down = ceil_div(m.rows, m.height), across = ceil_div(m.columns, m.width);
    i64 line = range.begin / across, matrices = product_of(m.outer);
    Block block{line / down, line % down * m.height, range.begin % across * m.width};
    for (i64 left = range.size(); left && block.outer < matrices; left--) {
        block.height = std::min(m.height, m.rows - block.row);
        block.width = std::min(m.width, m.columns - block.column);
        visit(block);
        if ((block.column += m.width) < m.columns) continue;
        block.column = 0;
        if ((block.row += m.height) >= m.rows) block.row = 0, block.outer++;
    }
}

// Runs the program on one member's blocks, with one thread's virtual registers.
class Interpreter {
public:
    Interpreter(const Program& group, const Member& member, const Word* words)
        : group(group), member(member), words(words) {
        for (size_t i = 0; i < group.steps.size(); i++) {
            const Step& step = group.steps[i];
            if (is_uniform(step)) {
                compute_uniform(i);
                continue;
            }
            values[i] = {registers + step.slot * group.slot_bytes, true};
            if (step.kind == Step::LOAD && is_register(step.args[0], step.dtype)) {
                aliases[alias_count++] = {i64(i), step.args[0]}, is_placed[i] = true;
            } else if (is_loop_invariant(step)) {
                compute(step, {0, 0, 0, member.height, member.width}, values[i].data);
                is_placed[i] = true;
            } else {
                work[work_count++] = {i64(i)};
            }
        }
        for (size_t r = 0; r < group.results.size(); r++)
            alias_output(group.inputs + r, group.results[r].step);
        if (member.height * member.width >= CHUNK) emit_threaded_code();
    }

    const Value& value(i64 step) const { return values[step]; }

    // Computes and stores a block.
    void run(const Block& block) {
        const i64 count = block.height * block.width, whole = count / CHUNK * CHUNK;
        for (int n = 0; n < alias_count; n++)
            values[aliases[n].step].data = locate(aliases[n].operand, block).data;
        for (int n = 0; n < work_count; n++) {
            const auto [i, code, threaded] = work[n];
            if (code) run_threaded_code(code, whole);
            if (!threaded || whole < count)
                compute(group.steps[i], block, values[i].data, threaded * whole);
        }
        for (size_t r = 0; r < group.results.size(); r++) {
            if (stored_directly[r]) continue;
            const Value value = values[group.results[r].step];
            const UntypedMatrix from{value.data, block.width * value.varies, value.varies};
            group.results[r].convert(locate(group.inputs + r, block), from, block.height,
                                     block.width);
        }
    }

private:
    const Program& group;
    const Member& member;
    const Word* words;
    Value values[MAX_STEPS];
    Alias aliases[MAX_STEPS];
    Work work[MAX_STEPS];
    Instruction instructions[2 * MAX_STEPS];
    int alias_count = 0, work_count = 0;
    bool is_placed[MAX_STEPS] = {}, stored_directly[MAX_OPERANDS] = {};  // steps, and results
    alignas(CACHE_LINE) char uniforms[MAX_STEPS][CHUNK_BYTES];
    alignas(CACHE_LINE) char registers[REGISTER_BYTES];
    alignas(CACHE_LINE) char narrow[MAX_BLOCK * sizeof(std::int32_t)];

    bool is_uniform(const Step& step) const {
        if (step.kind == Step::LOAD) return member.operands[step.args[0]].uniform;
        return std::all_of(step.args.begin(), step.args.end(),
                           [&](i64 i) { return !values[i].varies; });
    }

    // Whether it loads the same row over and over, into a register that nothing else writes.
    bool is_loop_invariant(const Step& step) const {
        if (step.kind != Step::LOAD || member.width != member.columns) return false;
        auto shares = [&](const Step& other) { return &other != &step && other.slot == step.slot; };
        return member.operands[step.args[0]].one_row &&
               std::none_of(group.steps.begin(), group.steps.end(), shares);
    }

    // Lets a step write straight to an output, unless that is also an input that is needed later.
    void alias_output(i64 output, i64 i) {
        const Step& step = group.steps[i];
        if (!values[i].varies || is_placed[i] || !is_register(output, step.dtype)) return;
        auto address = [&](i64 index) { return words[member.operands[index].word]; };
        for (i64 input = 0; input < group.inputs; input++)
            if (address(input) == address(output) && group.last_reads[input] > i) return;
        aliases[alias_count++] = {i, output};
        is_placed[i] = stored_directly[output - group.inputs] = true;
    }

    void emit_threaded_code() {
        Instruction* next = instructions;
        const int fetched = group.prefetches ? alias_count : 0;  // by the first run
        auto has_handler = [&](int n) {
            return n < work_count && group.steps[work[n].step].handlers[0];
        };
        for (int n = 0; n < work_count; n++) {
            if (!has_handler(n) || !has_handler(n + 1)) continue;
            work[n].code = next;
            for (; next < instructions + fetched; next++)
                *next = {Instruction::PREFETCH, {values + aliases[next - instructions].step}};
            for (i64 held = -1; has_handler(n); held = work[n++].step, next++) {
                const std::vector<i64>& args = group.steps[work[n].step].args;
                const size_t position = std::find(args.begin(), args.end(), held) - args.begin();
                if (position < args.size() && group.steps[held].uses == 1)
                    next[-1].result = nullptr;
                *next = {group.steps[work[n].step].handlers[position], {}, values + work[n].step};
                for (size_t i = 0; i < args.size(); i++) next->arguments[i] = values + args[i];
                work[n].threaded = true;
            }
            *next++ = {Instruction::END};
        }
    }

    void compute_uniform(int i) {
        const Step& step = group.steps[i];
        compute(step, {0, 0, 0, 1, 1}, uniforms[i]);
        Word bits;
        for (i64 size = item_size(step.dtype); size < i64(sizeof bits); size *= 2)
            for (i64 k = 0; k < size; k++) uniforms[i][size + k] = uniforms[i][k];
        std::memcpy(&bits, uniforms[i], sizeof bits);
        std::fill_n(reinterpret_cast<Word*>(uniforms[i]), CHUNK_BYTES / sizeof bits, bits);
        values[i] = {uniforms[i], false};
    }

    UntypedMatrix locate(i64 index, const Block& block) const {
        return nf::locate(group, member, words, index, block);
    }

    // Whether an operand's part of a block can serve as a register.
    bool is_register(i64 index, DType dtype) const {
        return group.types[index].dtype == dtype && member.operands[index].dense;
    }

    // A function call skips the first `done` elements, which threaded code has computed.
    void compute(const Step& step, const Block& block, void* to, i64 done = 0) {
        i64 count = block.height * block.width;
        if (step.kind == Step::CALL) {
            const Value* arguments[MAX_ARGUMENTS];
            for (size_t i = 0; i < step.args.size(); i++) arguments[i] = &values[step.args[i]];
            step.loop(to, arguments, {done, count});
        } else if (step.kind == Step::LOAD) {
            step.convert({to, block.width}, locate(step.args[0], block), block.height, block.width);
        } else {
            UntypedMatrix from{values[step.args[0]].data, 0};
            step.convert({step.widen ? narrow : to, 0}, from, 1, count);
            if (step.widen) step.widen({to, 0}, {narrow, 0}, 1, count);
        }
    }
};

class Map : public Kernel {
public:
    explicit Map(Descriptor& desc) : Kernel(desc), group(desc) {
        flush_denormals = desc.next();
        expect_cycles(group.cycles);
        if (!(speculated = desc.list(desc.next())).empty()) {
            lowest = desc.next(), highest = desc.next();
            wide = std::make_unique<Map>(desc);
        }
    }

    BadIndex launch(const Word* words) const override {
        for (i64 word : speculated)
            if (i64(words[word]) < lowest || i64(words[word]) > highest) return wide->launch(words);
        if (group.copy && tiny && group.blocks == i64(group.members.size())) {
            for (const Member& m : group.members)
                copy_block(m, words, {0, 0, 0, m.rows, m.columns});
            return {};
        }
        parallel_ranges(group.blocks, [&](Range range) {
            auto starts_after = [](i64 block, const Member& m) { return block < m.first_block; };
            auto end = group.members.end();
            auto member =
                std::upper_bound(group.members.begin(), end, range.begin, starts_after) - 1;
            for (; member != end && member->first_block < range.end; member++) {
                i64 first = member->first_block;
                Range own{std::max<i64>(range.begin - first, 0), range.end - first};
                run(*member, words, own);
            }
        });
        return {};
    }

private:
    Program group;

    // Narrow lanes may hold only for some values of the immediates. Others run in int64.
    std::vector<i64> speculated;
    i64 lowest, highest;
    std::unique_ptr<Map> wide;

    void copy_block(const Member& m, const Word* words, const Block& block) const {
        group.copy(locate(group, m, words, 1, block), locate(group, m, words, 0, block),
                   block.height, block.width);
    }

    void run(const Member& m, const Word* words, Range blocks) const {
        if (group.copy)
            return each_block(m, blocks, [&](Block block) { copy_block(m, words, block); });
        Interpreter interpreter(group, m, words);
        each_block(m, blocks, [&](const Block& block) { interpreter.run(block); });
    }
};

// The sum of all the elements of one step, for a group with one member and no outputs.
template <class T>
class MapSum : public Kernel {
public:
    explicit MapSum(Descriptor& desc) : Kernel(desc), group(desc), step(desc.next()) {
        group.steps[step].uses++;
        expect_cycles(group.cycles);
        tasks = task_count(group.blocks);
        add_workspace<double>(tasks);
        interruptible = true;
    }

    BadIndex launch(const Word* words) const override {
        double* totals = pointer<double>(words[group.inputs + 1]);
        parallel(tasks, [&](i64 task) {
            double total = 0;
            Interpreter interpreter(group, group.members[0], words);
            auto add = [&](const Block& block) {
                interpreter.run(block);
                total += sum(interpreter.value(step), block.height * block.width);
            };
            const Range own = partition_range(group.blocks, tasks, task);
            for (i64 first = own.begin; first < own.end && !interrupted(); first += 1024)
                each_block(group.members[0], {first, std::min(own.end, first + 1024)}, add);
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
