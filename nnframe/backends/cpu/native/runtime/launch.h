// A prepared kernel as a Python object.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "../kernel.h"
#include "float_mode.h"

namespace nf {

struct Launch {
    PyObject_HEAD
    vectorcallfunc call;
    Kernel* kernel;
    PyObject* index_error;  // makes the exception for a bad index
    i64 words, workspace, reserve;

    // Needs no GIL.
    BadIndex run(const Word* given) const {
        if (!kernel->flushes) return kernel->launch(given);
        auto callers = float_mode();
        set_float_mode(callers | FLUSH_DENORMALS);
        BadIndex bad = kernel->launch(given);
        set_float_mode(callers);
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
PyObject* make_chain(PyObject* launches, std::vector<i64> places);

}  // namespace nf
