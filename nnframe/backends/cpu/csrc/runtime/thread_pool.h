// The one thread pool.
#pragma once

#include "../kernel.h"

namespace nf {

constexpr int MAX_THREADS = 256;

// Runs a job's tasks, on the calling thread and on workers, and returns when all are done.
void execute(const Job& job);

}  // namespace nf
