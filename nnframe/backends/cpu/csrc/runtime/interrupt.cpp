#include "interrupt.h"

#include <pthread.h>

#include <utility>

#include "float_mode.h"

namespace nf {
namespace {

// Getting the GIL from a busy thread takes 5 ms, so this bounds the cost at a fortieth.
constexpr std::chrono::milliseconds INTERVAL{200};

unsigned long main_thread;

}  // namespace

bool InterruptScope::find_main_thread() {
    PyObject* threading = PyImport_ImportModule("threading");
    PyObject* thread = threading ? PyObject_CallMethod(threading, "main_thread", nullptr) : nullptr;
    PyObject* ident = thread ? PyObject_GetAttrString(thread, "ident") : nullptr;
    if (ident) main_thread = PyLong_AsUnsignedLong(ident);
    for (PyObject* object : {threading, thread, ident}) Py_XDECREF(object);
    pthread_atfork(nullptr, nullptr, [] { main_thread = PyThread_get_thread_ident(); });
    return !PyErr_Occurred();
}

bool InterruptScope::interrupted() {
    if (raised || owner != main_thread || owner != PyThread_get_thread_ident()) return raised;
    if (auto now = Clock::now(); now >= next_poll) {
        if (next_poll != Clock::time_point{}) run_handlers();  // the first poll starts the clock
        next_poll = now + INTERVAL;
    }
    return raised;
}

// A handler is any Python code, which may launch kernels of its own.
void InterruptScope::run_handlers() {
    InterruptScope* scope = std::exchange(current, nullptr);
    auto mode = float_mode();
    set_float_mode(mode & ~FLUSH_DENORMALS);
    PyEval_RestoreThread(state);
    raised = PyErr_CheckSignals() < 0;
    state = PyEval_SaveThread();
    set_float_mode(mode);
    current = scope;
}

}  // namespace nf
