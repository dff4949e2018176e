// A kernel that runs other launches for each step of a loop, on addresses that advance.
#include "launch.h"

namespace nf {
namespace {

class Loop : public Kernel {
    PyObject* launches;
    i64 steps;
    bool reverse;
    std::vector<i64> strides, operands;
    i64 arena;  // the position of the workspace among the words

public:
    Loop(PyObject* launches, Descriptor& r)
        : Kernel(r), launches(launches), steps(r.next()), reverse(r.next()),
          strides(r.list(r.next())), operands(r.list(r.next())), arena(r.next()) {
        Py_INCREF(launches);
        workspace = r.next(), interruptible = true;
    }

    ~Loop() override { Py_DECREF(launches); }

    BadIndex launch(const Word* given) const override {
        InterruptScope* scope = InterruptScope::current;
        std::vector<Word> words(operands.size() / 2);
        for (i64 step = 0; step < steps && !(scope && scope->interrupted()); step++) {
            const i64 t = reverse ? steps - 1 - step : step;
            for (size_t i = 0; i < words.size(); i++)
                words[i] = start(given, operands[2 * i], t) + operands[2 * i + 1];
            const Word* next = words.data();
            for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(launches); i++) {
                const Launch& each = *reinterpret_cast<Launch*>(PyTuple_GET_ITEM(launches, i));
                if (BadIndex bad = each.run(next, scope)) return bad;
                if (scope && scope->was_interrupted()) return {};
                next += each.words;
            }
        }
        return {};
    }

private:
    Word start(const Word* given, i64 slot, i64 t) const {
        if (slot < 0) return 0;
        return slot < i64(strides.size()) ? given[slot] + t * strides[slot] : given[arena];
    }
};

}  // namespace

Kernel* make_loop(PyObject* launches, Descriptor& desc) { return new Loop(launches, desc); }

}  // namespace nf
