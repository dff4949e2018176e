// A fusion group, decoded from the descriptor that elementwise.py packs, and cut into blocks. A
// member is one set of operands that the program runs on; a multi-tensor op has several.
#pragma once

#include <stdexcept>

#include "threaded_code.h"

namespace nf::elementwise {

constexpr int MAX_OPERANDS = 24;               // as in nnframe.core.fusion_group
constexpr int MAX_STEPS = 128 + MAX_OPERANDS;  // a group's own, and a copy for each result
constexpr i64 REGISTER_BYTES = 32 << 10;
constexpr i64 MAX_BLOCK = 2048;  // elements, or for integers below 32 bits as many bytes as float32

// `lanes` is the type of integer registers.
constexpr DType compute_type(DType dtype, DType lanes) {
    return dtype < FLOAT16 ? lanes : dtype == FLOAT64 ? FLOAT64 : FLOAT32;
}

// What one operand has in common over all the members.
struct OperandType {
    DType dtype;
    bool immediate;
};

struct Step {
    enum Kind { LOAD, CAST, CALL } kind;
    DType dtype;             // of its register
    i64 slot;                // its register's index in the scratch memory
    std::vector<i64> args;   // an input for a load, and else earlier steps
    Convert convert, widen;  // a cast to a narrow type needs both
    Loop loop = nullptr;
    Instruction::Handler handlers[MAX_ARGUMENTS + 1] = {};  // by which argument is the accumulator
    i64 uses = 0;
};

struct Result {
    i64 step;
    Convert convert;
};

struct Operand {
    i64 word;
    std::vector<i64> outer;
    i64 row_stride, column_stride;
    bool one_row, uniform;  // all its rows are the same, and all its elements
    bool dense;             // in each block, so that it needs no copy
};

// Loops over matrices, which are cut into blocks of `height` by `width`.
struct Member {
    std::vector<i64> outer;
    i64 rows, columns, height, width;
    std::vector<Operand> operands;
    i64 first_block;
};

class Program {
public:
    i64 inputs;
    DType lanes;                     // of the integer registers; see narrowing.py
    std::vector<OperandType> types;  // the inputs, then the outputs
    std::vector<Step> steps;
    std::vector<i64> last_reads;  // for each input, the last step that needs its memory
    std::vector<Result> results;
    std::vector<Member> members;
    i64 slot_bytes, blocks = 0;
    double cycles;
    bool prefetches;
    Convert copy;  // if it is a plain copy or conversion, which needs no interpreter

    explicit Program(Descriptor& desc) : inputs(desc.next()), lanes(DType(desc.next())) {
        for (i64 count = desc.next(); count--;)
            types.push_back({DType(desc.next()), bool(desc.next())});
        i64 slots = 1, widest = 0;
        for (i64 count = desc.next(); count--;) {
            steps.push_back(read_step(desc));
            slots = std::max(slots, steps.back().slot + 1);
            widest = std::max(widest, item_size(steps.back().dtype));
        }
        if (steps.size() > MAX_STEPS || inputs > MAX_OPERANDS)
            throw std::invalid_argument("the group is too large");
        for (size_t i = inputs; i < types.size(); i++) {
            i64 step = desc.next();
            results.push_back({step, Convert(types[i].dtype, steps[step].dtype)});
            steps[step].uses++;
        }
        find_last_reads();
        if ((copy = as_one_conversion()))
            widest = std::max(types[0].immediate ? 1 : item_size(types[0].dtype),
                              item_size(types[1].dtype));
        slot_bytes = std::min(MAX_BLOCK * std::max<i64>(widest, 4), REGISTER_BYTES / slots);
        slot_bytes -= slot_bytes % (slot_bytes < CHUNK_BYTES ? CACHE_LINE : CHUNK_BYTES);
        double elements = 0;
        for (i64 count = desc.next(); count--;) {
            members.push_back(read_member(desc, slot_bytes / widest));
            const Member& m = members.back();
            elements += double(product_of(m.outer)) * m.rows * m.columns;
            blocks +=
                product_of(m.outer) * ceil_div(m.rows, m.height) * ceil_div(m.columns, m.width);
        }
        cycles = elements * (steps.size() + types.size()) * widest / 48;
        prefetches = elements * widest > (4 << 20);  // beyond the nearer caches
    }

private:
    Step read_step(Descriptor& desc) {
        std::string name = desc.text();
        auto dtype = DType(desc.next());
        Step step{Step::CALL, compute_type(dtype, lanes), desc.next(), desc.list(desc.next())};
        if (name == "load") {
            step.kind = Step::LOAD;
            step.convert = Convert(step.dtype, types[step.args[0]].dtype);
        } else if (name == "cast") {
            step.kind = Step::CAST;
            // The lanes have the low bits of any integer that is as wide or wider.
            if (item_size(dtype) > item_size(step.dtype) || step.dtype == BOOL) dtype = step.dtype;
            step.convert = Convert(dtype, steps[step.args[0]].dtype);
            if (dtype != step.dtype) step.widen = Convert(step.dtype, dtype);
        } else if (!(step.loop = loop_of(name, step.dtype))) {
            throw std::invalid_argument("scalar.h has no function " + name + " for this type");
        }
        if (step.kind == Step::LOAD) return step;
        for (i64 arg : step.args) steps[arg].uses++;
        for (size_t i = 0; i <= step.args.size() && dtype == FLOAT32; i++)
            step.handlers[i] = Instruction::handler_for(name, i);
        return step;
    }

    Convert as_one_conversion() const {
        if (steps.size() != 1 || inputs != 1 || results.size() != 1) return {};
        const DType from = types[0].dtype, to = types[1].dtype;
        const DType loaded = steps[0].dtype;
        return loaded == to || loaded == compute_type(from, INT64) ? Convert(to, from) : Convert();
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

    Member read_member(Descriptor& desc, i64 block) const {
        Member m{desc.list(desc.next()), desc.next(), desc.next()};
        bool transposes = false;
        for (size_t i = 0; i < types.size(); i++) {
            Operand o{desc.next(), desc.list(m.outer.size()), desc.next(), desc.next()};
            o.one_row = !o.row_stride &&
                        std::all_of(o.outer.begin(), o.outer.end(), [](i64 step) { return !step; });
            o.uniform = o.one_row && !o.column_stride;
            transposes |= o.row_stride && o.row_stride < o.column_stride;
            m.operands.push_back(std::move(o));
        }
        // A transposing block is some cache lines long both ways.
        i64 least_height = transposes ? std::min<i64>({m.rows, 32, block}) : 1;
        m.width = std::min(m.columns, block / least_height);
        m.height = std::min(m.rows, block / m.width);
        m.first_block = blocks;
        for (Operand& o : m.operands)
            o.dense = (o.column_stride == 1 || m.columns == 1) &&
                      (m.height == 1 || (m.width == m.columns && o.row_stride == m.width));
        return m;
    }
};

}  // namespace nf::elementwise
