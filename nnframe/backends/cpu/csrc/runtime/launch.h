// A prepared kernel as a Python object.
#pragma once

#include "interrupt.h"  // with Python.h, which must come first

#include "../kernel.h"
#include "float_mode.h"

namespace nf {

struct Launch {
    PyObject_HEAD
    vectorcallfunc call;
    Kernel* kernel;
    PyObject* index_error;  // makes the exception for a bad index
    i64 words, workspace, reserve;

    // Needs no GIL. Without a scope it runs to its end.
    BadIndex run(const Word* given, InterruptScope* scope) const {
        InterruptScope::current = kernel->interruptible && !kernel->tiny ? scope : nullptr;
        const auto callers = kernel->flush_denormals ? float_mode() : 0;
        if (kernel->flush_denormals) set_float_mode(callers | FLUSH_DENORMALS);
        BadIndex bad = kernel->launch(given);
        if (kernel->flush_denormals) set_float_mode(callers);
        InterruptScope::current = nullptr;
        return bad;
    }

    PyObject* raise(i64 index) const {
        if (PyObject* error = PyObject_CallFunction(index_error, "L", index)) {
            PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(error)), error);
            Py_DECREF(error);
        }
        return nullptr;
    }
};

// A function that runs a tuple of Launch objects on a list of addresses. `operands` has two numbers
// for each of their words: which address, with -1 for the last, and what to add to it.
// Ctrl-C can stop the first `interruptible` launches.
PyObject* make_chain(PyObject* launches, std::vector<i64> operands, i64 interruptible);

}  // namespace nf
