// The one thread pool.
#pragma once

#include "../kernel.h"

namespace nf {

constexpr int MAX_THREADS = 256;

struct NoScratch {
    i64 bytes;
};

// Runs a job's tasks, on the calling thread and on workers, and returns when all are done. It
// throws NoScratch if the caller's cannot be had; a worker without any leaves its tasks to others.
void execute(const Job& job);

}  // namespace nf
