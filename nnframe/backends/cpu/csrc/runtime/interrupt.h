// How Ctrl-C reaches work that runs without the GIL.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <atomic>
#include <chrono>

namespace nf {

// Releases the GIL for its lifetime. On the main thread it periodically reacquires the GIL to run
// Python's signal handlers. Once a handler has raised, the work should stop.
class InterruptScope {
public:
    InterruptScope() : state(PyEval_SaveThread()) {}
    // As Python exits, it ends a daemon thread here by unwinding its stack.
    ~InterruptScope() noexcept(false) { PyEval_RestoreThread(state); }

    // Any thread that shares the work may ask.
    bool interrupted();
    bool was_interrupted() const { return raised; }

    // The scope of the work that this thread is doing, if that work may be stopped.
    static inline thread_local InterruptScope* current = nullptr;

    // Learns which thread Python's handlers run on. False, with an exception set, if it cannot.
    static bool find_main_thread();

private:
    using Clock = std::chrono::steady_clock;

    PyThreadState* state;
    const unsigned long owner = PyThread_get_thread_ident();
    Clock::time_point next_poll{};
    std::atomic<bool> raised{false};

    void run_handlers();
};

inline bool interrupted() {
    return InterruptScope::current && InterruptScope::current->interrupted();
}

}  // namespace nf
