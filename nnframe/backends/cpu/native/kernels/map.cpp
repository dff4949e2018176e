// Elementwise groups. A block of elements goes through all the steps, one loop after another, while
// its registers stay in the first-level cache. A value that is the same all over is computed once.
#include <stdexcept>

#include "loops.h"
#include "registry.h"
#include "simd.h"

namespace nf {
namespace {

constexpr int MAX_OPERANDS = 24;               // as in nnframe.core.group
constexpr int MAX_STEPS = 128 + MAX_OPERANDS;  // a group's own, and a copy for each result
constexpr i64 REGISTER_BYTES = 24 << 10, MAX_BLOCK = 2048;

constexpr DType compute_type(DType dtype) {
    return dtype < FLOAT16 ? INT64 : dtype == FLOAT64 ? FLOAT64 : FLOAT32;
}

// What one operand has in common over all the members.
struct Role {
    DType dtype;
    bool immediate;
};

struct Step {
    enum Kind { LOAD, CAST, CALL } kind;
    DType dtype;                                 // of its register
    i64 slot;                                    // where that lies
    std::vector<i64> args;                       // an input for a load, and else earlier steps
    Convert convert = nullptr, widen = nullptr;  // a cast to a narrow type needs both
    Loop loop = nullptr;
};

struct Result {
    i64 step;
    Convert convert;
};

struct Operand {
    i64 word;
    std::vector<i64> outer;
    i64 row_step, column_step;
    bool uniform;
};

// Loops over matrices, which are cut into blocks of `height` by `width`.
struct Member {
    std::vector<i64> outer;
    i64 rows, columns, height, width;
    std::vector<Operand> operands;
    i64 first_block;
};

struct Block {
    i64 outer, row, column, height, width;
};

class Map : public Kernel {
public:
    explicit Map(Recipe& recipe) : Kernel(recipe), inputs(recipe.next()) {
        flushes = recipe.next();
        for (i64 count = recipe.next(); count--;)
            roles.push_back({DType(recipe.next()), bool(recipe.next())});
        i64 slots = 1, widest = 0;
        for (i64 count = recipe.next(); count--;) {
            steps.push_back(read_step(recipe));
            slots = std::max(slots, steps.back().slot + 1);
            widest = std::max(widest, item_size(steps.back().dtype));
        }
        if (steps.size() > MAX_STEPS || inputs > MAX_OPERANDS)
            throw std::invalid_argument("the group is too large");
        for (size_t i = inputs; i < roles.size(); i++) {
            i64 step = recipe.next();
            results.push_back({step, converter(roles[i].dtype, steps[step].dtype)});
        }
        find_last_reads();
        slot_bytes = std::min(MAX_BLOCK * widest, REGISTER_BYTES / slots / CACHE_LINE * CACHE_LINE);
        double elements = 0;
        for (i64 count = recipe.next(); count--;) {
            members.push_back(read_member(recipe, slot_bytes / widest));
            const Member& m = members.back();
            elements += double(product_of(m.outer)) * m.rows * m.columns;
            blocks +=
                product_of(m.outer) * ceil_div(m.rows, m.height) * ceil_div(m.columns, m.width);
        }
        expect_cycles(elements * (steps.size() + roles.size()) * widest / 48);
        // A long group reads only now and then, so memory beyond the caches is fetched meanwhile.
        fetches_ahead = steps.size() >= size_t(inputs + 8) && elements * widest > (2 << 20);
    }

    BadIndex launch(const Word* words) const override {
        parallel_ranges(blocks, [&](Range range) {
            auto starts_after = [](i64 block, const Member& m) { return block < m.first_block; };
            auto member =
                std::upper_bound(members.begin(), members.end(), range.begin, starts_after) - 1;
            for (; member != members.end() && member->first_block < range.end; member++) {
                i64 first = member->first_block;
                Worker(*this, *member, words)
                    .run({std::max<i64>(range.begin - first, 0), range.end - first});
            }
        });
        return {};
    }

private:
    i64 inputs;
    std::vector<Role> roles;  // the inputs, then the outputs
    std::vector<Step> steps;
    std::vector<i64> last_reads;  // for each input, the last step that needs its memory
    std::vector<Result> results;
    std::vector<Member> members;
    i64 slot_bytes, blocks = 0;
    bool fetches_ahead;

    Step read_step(Recipe& recipe) const {
        std::string name = recipe.text();
        auto dtype = DType(recipe.next());
        Step step{Step::CALL, compute_type(dtype), recipe.next(), recipe.list(recipe.next())};
        if (name == "load") {
            step.kind = Step::LOAD;
            step.convert = converter(dtype, roles[step.args[0]].dtype);
        } else if (name == "cast") {
            step.kind = Step::CAST;
            step.convert = converter(dtype, steps[step.args[0]].dtype);
            if (dtype != step.dtype) step.widen = converter(step.dtype, dtype);
        } else if (!(step.loop = loop_of(name, dtype))) {
            throw std::invalid_argument("scalar.h has no function " + name + " for this type");
        }
        return step;
    }

    void find_last_reads() {
        last_reads.resize(inputs);
        auto note = [&](const Step& read, size_t by) {
            if (read.kind == Step::LOAD) last_reads[read.args[0]] = by;
        };
        for (size_t i = 0; i < steps.size(); i++) {
            note(steps[i], i);
            if (steps[i].kind == Step::LOAD) continue;
            for (i64 arg : steps[i].args) note(steps[arg], i);
        }
    }

    Member read_member(Recipe& recipe, i64 block) const {
        Member m{recipe.list(recipe.next()), recipe.next(), recipe.next()};
        bool transposes = false;
        for (size_t i = 0; i < roles.size(); i++) {
            Operand o{recipe.next(), recipe.list(m.outer.size()), recipe.next(), recipe.next()};
            o.uniform = !o.row_step && !o.column_step &&
                        std::all_of(o.outer.begin(), o.outer.end(), [](i64 step) { return !step; });
            transposes |= o.row_step && o.row_step < o.column_step;
            m.operands.push_back(std::move(o));
        }
        // A transposing block is some cache lines long both ways.
        i64 least_height = transposes ? std::min<i64>({m.rows, 32, block}) : 1;
        m.width = std::min(m.columns, block / least_height);
        m.height = std::min(m.rows, block / m.width);
        m.first_block = blocks;
        return m;
    }

    // One thread's registers, for one member.
    class Worker {
    public:
        Worker(const Map& map, const Member& member, const Word* words)
            : map(map), member(member), words(words) {
            for (size_t i = 0; i < map.steps.size(); i++) {
                if (is_uniform(map.steps[i])) compute_uniform(i);
                else values[i].varies = true, varying[varying_count++] = i;
            }
            for (size_t r = 0; r < map.results.size(); r++)
                if (!is_read_after(map.inputs + r, map.results[r].step))
                    outputs[map.results[r].step] = map.inputs + r;
        }

        // The range may reach past the member's last block.
        void run(Range range) {
            const Member& m = member;
            i64 down = ceil_div(m.rows, m.height), across = ceil_div(m.columns, m.width);
            i64 line = range.begin / across, matrices = product_of(m.outer);
            Block block{line / down, line % down * m.height, range.begin % across * m.width};
            for (i64 left = range.size(); left && block.outer < matrices; left--) {
                block.height = std::min(m.height, m.rows - block.row);
                block.width = std::min(m.width, m.columns - block.column);
                run_block(block);
                if ((block.column += m.width) < m.columns) continue;
                block.column = 0;
                if ((block.row += m.height) >= m.rows) block.row = 0, block.outer++;
            }
        }

    private:
        const Map& map;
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
            for (i64 i = 0; i < map.inputs; i++)
                if (address(i) == address(output) && map.last_reads[i] > step) return true;
            return false;
        }

        void compute_uniform(int i) {
            const Step& step = map.steps[i];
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
            const Role& role = map.roles[index];
            i64 offset = offset_of(block.outer, member.outer, o.outer) + block.row * o.row_step +
                         block.column * o.column_step;
            Word start = role.immediate ? Word(words + o.word) : words[o.word];
            return {pointer<char>(start, offset * item_size(role.dtype)), o.row_step,
                    o.column_step};
        }

        // Whether an operand's part of a block can serve as a register.
        bool is_register(i64 index, const Block& block, DType dtype) const {
            const Operand& o = member.operands[index];
            return map.roles[index].dtype == dtype && (o.column_step == 1 || block.width == 1) &&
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
            for (int i = 0; i < map.inputs && map.fetches_ahead; i++) {
                DType dtype = map.roles[i].dtype;
                if (member.operands[i].uniform || !is_register(i, block, dtype)) continue;
                i64 bytes = block.height * block.width * item_size(dtype);
                const char* start = static_cast<char*>(locate(i, block).data) + bytes;
                next[streams++] = Lookahead(start, start + bytes, varying_count);
            }
            for (int n = 0; n < varying_count; n++) {
                for (int s = 0; s < streams; s++) next[s].step();
                int i = varying[n];
                const Step& step = map.steps[i];
                void* to = registers + step.slot * map.slot_bytes;
                if (i64 output = outputs[i]; output && is_register(output, block, step.dtype))
                    to = locate(output, block).data;
                values[i].data = compute(step, block, to);
            }
            for (size_t r = 0; r < map.results.size(); r++) {
                const Result& result = map.results[r];
                Value value = values[result.step];
                Untyped to = locate(map.inputs + r, block);
                if (to.data == value.data &&
                    is_register(map.inputs + r, block, map.steps[result.step].dtype))
                    continue;
                Untyped from{const_cast<void*>(value.data), block.width * value.varies,
                             value.varies};
                result.convert(to, from, block.height, block.width);
            }
        }
    };
};

Register map("map", make<Map>);

}  // namespace
}  // namespace nf
