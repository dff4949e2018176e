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

    // Needs no GIL. Without a watch it runs to its end.
    BadIndex run(const Word* given, Watch* watch) const {
        Watch::current = kernel->stoppable && !kernel->tiny ? watch : nullptr;
        const auto callers = kernel->flushes ? float_mode() : 0;
        if (kernel->flushes) set_float_mode(callers | FLUSH_DENORMALS);
        BadIndex bad = kernel->launch(given);
        if (kernel->flushes) set_float_mode(callers);
        Watch::current = nullptr;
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

// A function that runs a tuple of Launch objects on a list of addresses. `places` has two numbers
// for each of their words: which address, with -1 for the last, and what to add to it.
// Ctrl-C can stop the first `stoppable` launches.
PyObject* make_chain(PyObject* launches, std::vector<i64> places, i64 stoppable);

}  // namespace nf
