// Each thread starts on its own run of tasks, which keeps its data in its cache from one job to the
// next, and then helps with the others'. Nobody waits for a worker that has not started, so a job
// goes on at full speed on the cores that it gets, however few.
#include "interrupt.h"  // with Python.h, which must come first

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>

#include "float_mode.h"
#include "scratch.h"
#include "thread_pool.h"

namespace nf {
namespace {

using Clock = std::chrono::steady_clock;

// A worker stays awake long enough to bridge the Python code between two ops.
constexpr std::chrono::microseconds WAKEFULNESS{500};

// A caller that yields to a busy process loses a whole time slice, so it first waits this long.
constexpr std::chrono::microseconds PATIENCE{200};

// Waits a few microseconds for `done`.
template <class Done>
bool spin(const Done& done) {
    for (int i = 0; i < 128; i++) {
        if (done()) return true;
#if defined(__x86_64__)
        _mm_pause();
#elif defined(__aarch64__)
        asm volatile("isb");
#endif
    }
    return false;
}

class alignas(2 * CACHE_LINE) Mailbox {
public:
    void invite() {
        state = INVITED;
        if (!asleep) return;
        std::lock_guard<std::mutex> lock(mutex);
        wake.notify_one();
    }

    // Takes the invitation back, or else waits for the worker to finish.
    void dismiss() {
        if (state == INVITED && change(INVITED, IDLE)) return;
        auto limit = Clock::now() + PATIENCE;
        while (!spin([&] { return state == IDLE; })) {
            if (Clock::now() < limit) continue;
            interrupted();  // only this thread can notice Ctrl-C for the worker
            std::this_thread::yield();
        }
    }

    void accept() {
        do wait();
        while (!change(INVITED, WORKING));
    }

    void finish() { state = IDLE; }

private:
    enum State { IDLE, INVITED, WORKING };
    std::atomic<State> state{IDLE};
    std::atomic<bool> asleep{false};
    std::mutex mutex;
    std::condition_variable wake;

    bool change(State from, State to) { return state.compare_exchange_strong(from, to); }

    void wait() {
        auto invited = [&] { return state == INVITED; };
        for (auto bedtime = Clock::now() + WAKEFULNESS; Clock::now() < bedtime;) {
            if (spin(invited)) return;
            std::this_thread::yield();
        }
        std::unique_lock<std::mutex> lock(mutex);
        asleep = true;
        if (!invited()) wake.wait(lock);  // any wake-up starts the spinning anew
        asleep = false;
    }
};

class Pool {
public:
    // False if the pool is taken: by another thread, or by the job that a signal has held up.
    bool try_run(const Job& next, void* scratch) {
        if (busy.exchange(true, std::memory_order_acquire)) return false;
        job = next;
        job.threads = grow(int(std::min<i64>(job.threads, job.tasks)));
        mode = float_mode(), scope = InterruptScope::current;
        for (int i = 0; i < job.threads; i++) {
            Range own = partition_range(job.tasks, job.threads, i);
            queues[i].first = own.begin;
            queues[i].end.store(own.end, std::memory_order_relaxed);
            queues[i].left.store(own.size(), std::memory_order_relaxed);
        }
        for (int i = 1; i < job.threads; i++) mailboxes[i].invite();
        drain(0, scratch);
        for (int i = 1; i < job.threads; i++) mailboxes[i].dismiss();
        busy.store(false, std::memory_order_release);
        return true;
    }

private:
    // A work-stealing deque: its owner takes tasks from the front, and thieves from the end. So a
    // thread that is slower gives up the same data in each job.
    struct alignas(2 * CACHE_LINE) Queue {
        i64 first;
        std::atomic<i64> end, left;

        bool claim() {
            return left.load(std::memory_order_relaxed) > 0 && !interrupted() &&
                   left.fetch_sub(1, std::memory_order_relaxed) > 0;
        }
    };

    Queue queues[MAX_THREADS];
    Mailbox mailboxes[MAX_THREADS];
    Job job;
    std::uint64_t mode;
    InterruptScope* scope;
    std::atomic<bool> busy{false};
    int size = 1;  // the caller counts

    // Workers inherit the caller's affinity. Gives the number of threads that there are to use.
    int grow(int wanted) {
        try {
            for (; size < wanted; size++) std::thread(&Pool::serve, this, size).detach();
        } catch (const std::system_error&) {
            return size;
        }
        return wanted;
    }

    void serve(int thread) {
        for (;;) {
            mailboxes[thread].accept();
            set_float_mode(mode);
            InterruptScope::current = scope;
            if (!job.scratch_bytes) drain(thread, nullptr);
            else if (Scratch own(job.scratch_bytes); own.data()) drain(thread, own.data());
            mailboxes[thread].finish();
        }
    }

    void drain(int thread, void* scratch) {
        for (i64 task = queues[thread].first; queues[thread].claim(); task++)
            job.run(job.context, task, scratch);
        for (int i = 1; i < job.threads; i++) {
            Queue& other = queues[(thread + i) % job.threads];
            while (other.claim()) job.run(job.context, --other.end, scratch);
        }
    }
};

// Never destroyed, as its workers outlive `main`. A forked child has none of them, so it starts
// anew. Its storage is static because the oldest macOS that Python targets has no aligned `new`.
Pool* pool = [] {
    alignas(Pool) static unsigned char storage[sizeof(Pool)];
    pthread_atfork(nullptr, nullptr, [] { new (storage) Pool; });
    return new (storage) Pool;
}();

}  // namespace

void execute(const Job& job) {
    std::optional<Scratch> own;
    void* scratch = job.scratch_bytes ? own.emplace(job.scratch_bytes).data() : nullptr;
    if (job.scratch_bytes && !scratch) throw NoScratch{job.scratch_bytes};
    if (job.threads > 1 && job.tasks > 1 && pool->try_run(job, scratch)) return;
    for (i64 task = 0; task < job.tasks && !interrupted(); task++)
        job.run(job.context, task, scratch);
}

}  // namespace nf
