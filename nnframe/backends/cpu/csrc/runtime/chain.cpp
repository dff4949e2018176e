// Runs the launches of a compiled program in one native call, without the GIL.
#include "launch.h"

namespace nf {
namespace {

struct Chain {
    PyObject* launches;
    std::vector<i64> operands;
    i64 interruptible;

    i64 size() const { return PyTuple_GET_SIZE(launches); }
    const Launch& operator[](i64 i) const {
        return *reinterpret_cast<Launch*>(PyTuple_GET_ITEM(launches, i));
    }
};

Chain* chain_in(PyObject* capsule) {
    return static_cast<Chain*>(PyCapsule_GetPointer(capsule, nullptr));
}

void free_chain(PyObject* capsule) {
    Chain* chain = chain_in(capsule);
    Py_DECREF(chain->launches);
    delete chain;
}

PyObject* run_chain(PyObject* capsule, PyObject* list) {
    const Chain& chain = *chain_in(capsule);
    if (!PyList_Check(list))
        return PyErr_Format(PyExc_TypeError, "a chain takes a list of addresses.");
    std::vector<Word> addresses(PyList_GET_SIZE(list)), words(chain.operands.size() / 2);
    for (size_t i = 0; i < addresses.size(); i++)
        addresses[i] = PyLong_AsUnsignedLongLongMask(PyList_GET_ITEM(list, i));
    if (PyErr_Occurred()) return nullptr;
    for (size_t i = 0; i < words.size(); i++) {
        size_t slot = chain.operands[2 * i] < 0 ? addresses.size() - 1 : chain.operands[2 * i];
        if (slot >= addresses.size())
            return PyErr_Format(PyExc_ValueError, "this chain needs more addresses.");
        words[i] = addresses[slot] + chain.operands[2 * i + 1];
    }

    // A bad index ends the run, so nothing after it writes any state.
    BadIndex bad;
    i64 step = 0;
    {
        InterruptScope scope;
        for (const Word* next = words.data(); step < chain.size(); next += chain[step++].words) {
            const bool may_stop = step < chain.interruptible;
            if (may_stop && scope.interrupted()) return nullptr;
            if ((bad = chain[step].run(next, may_stop ? &scope : nullptr))) break;
            if (scope.was_interrupted()) return nullptr;
        }
    }
    if (bad) return Launch::raise(*bad);
    Py_RETURN_NONE;
}

}  // namespace

PyObject* make_chain(PyObject* launches, std::vector<i64> operands, i64 interruptible) {
    Chain chain{launches, std::move(operands), interruptible};
    size_t words = 0;
    for (i64 i = 0; i < chain.size(); i++) words += chain[i].words;
    if (chain.operands.size() != 2 * words)
        return PyErr_Format(PyExc_ValueError, "these kernels take %zu words, not %zu.", words,
                            chain.operands.size() / 2);

    PyObject* capsule = PyCapsule_New(new Chain(std::move(chain)), nullptr, free_chain);
    if (!capsule) return nullptr;
    Py_INCREF(launches);
    static PyMethodDef method = {"run", run_chain, METH_O, nullptr};
    PyObject* function = PyCFunction_New(&method, capsule);
    Py_DECREF(capsule);
    return function;
}

}  // namespace nf
