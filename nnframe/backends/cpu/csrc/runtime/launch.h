// A prepared kernel as a Python object.
#pragma once

#include "interrupt.h"  // with Python.h, which must come first

#include "../kernel.h"
#include "float_mode.h"
#include "thread_pool.h"

namespace nf {

struct Launch {
    PyObject_HEAD
    vectorcallfunc call;
    Kernel* kernel;
    PyObject* index_error;  // makes the exception for a bad index
    i64 words, workspace, reserve;

    // A tiny kernel's workspace is on the stack, which spares its caller an allocation.
    static constexpr i64 STACK_BYTES = 48 << 10, STACK_WORDS = 16;

    static bool has_stack_workspace(const Kernel& kernel, i64 operands) {
        return kernel.tiny && kernel.workspace && kernel.workspace <= STACK_BYTES &&
               operands + 2 <= STACK_WORDS && !SANITIZED;
    }

    BadIndex launch_with_stack_workspace(const Word* given) const {
        alignas(CACHE_LINE) char scratch[STACK_BYTES];
        Word all[STACK_WORDS];
        *std::copy_n(given, words, all) = Word(scratch);
        return kernel->launch(all);
    }

    // Needs no GIL. Without a scope it runs to its end.
    BadIndex run(const Word* given, InterruptScope* scope) const {
        InterruptScope::current = kernel->interruptible && !kernel->tiny ? scope : nullptr;
        const auto callers = kernel->flush_denormals ? float_mode() : 0;
        if (kernel->flush_denormals) set_float_mode(callers | FLUSH_DENORMALS);
        BadIndex bad;
        try {
            bad = kernel->workspace == workspace ? kernel->launch(given)
                                                 : launch_with_stack_workspace(given);
            if (bad && index_error != Py_None) failed = this;
        } catch (const NoScratch& lack) {
            bad = lack.bytes, failed = nullptr;
        }
        if (kernel->flush_denormals) set_float_mode(callers);
        InterruptScope::current = nullptr;
        return bad;
    }

    // The launch that has met a bad index, which may be one of a loop's. If it is null, the
    // index is a number of bytes that could not be had.
    static inline thread_local const Launch* failed = nullptr;

    static PyObject* raise(i64 index) {
        if (!failed)
            return PyErr_Format(PyExc_MemoryError, "cannot allocate %lld bytes to work in.", index);
        if (PyObject* error = PyObject_CallFunction(failed->index_error, "L", index)) {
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

// A kernel that repeats a tuple of Launch objects. Its descriptor has their `operands` likewise.
Kernel* make_loop(PyObject* launches, Descriptor& desc);

}  // namespace nf
