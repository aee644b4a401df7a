#include "base/thread_pool.h"

#include <atomic>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/numbers.h"
#include "base/stopwatch.h"

namespace yoke {
namespace {

// Longer than the gaps inside a step, and than the wait for another thread's last task.
constexpr double spin_seconds = 2e-3;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Returns the first value of `word` that `ready` accepts.
template <class Ready>
uint32_t await(const std::atomic<uint32_t>& word, Ready ready) {
  const Stopwatch waited;
  for (int spins = 1;; ++spins) {
    const uint32_t value = word.load(std::memory_order_acquire);
    if (ready(value)) return value;
    if (spins % 256 != 0) {
      relax();
    } else if (waited.seconds() < spin_seconds) {
      std::this_thread::yield();  // With more threads than cores, the one we wait for may need this core.
    } else {
      word.wait(value);
    }
  }
}

}  // namespace

struct ThreadPool::State {
  // Counts down the tasks not yet taken. Whoever takes one holds the job open, so only then may it read
  // the job's other fields; a worker that wakes late finds none and holds nobody up.
  struct alignas(64) Share {
    std::atomic<int64_t> untaken = 0;
  };

  explicit State(int threads) : shares(threads) {}

  std::vector<Share> shares;  // One for each thread. In order, all tasks are in the first.
  alignas(64) std::atomic<uint32_t> unfinished = 0;
  alignas(64) std::atomic<uint32_t> job = 0;
  int64_t count = 0;
  Deal deal = Deal::in_order;
  const FunctionRef<void(int64_t, int)>* body = nullptr;
  std::atomic<bool> stopping = false;
  std::atomic<bool> failed = false;
  std::exception_ptr error;
  std::vector<std::thread> workers;

  int64_t first_of(int64_t share) const { return ceil_div(count * share, std::ssize(shares)); }

  void take_share(int64_t share, int thread) {
    std::atomic<int64_t>& untaken = shares[share].untaken;
    uint32_t done = 0;
    for (; untaken.load(std::memory_order_relaxed) > 0; ++done) {
      const int64_t left = untaken.fetch_sub(1, std::memory_order_acq_rel);
      if (left <= 0) break;
      const int64_t task = deal == Deal::in_order ? count - left : first_of(share) + left - 1;
      try {
        if (!failed.load(std::memory_order_relaxed)) (*body)(task, thread);
      } catch (...) {
        if (!failed.exchange(true)) error = std::current_exception();
      }
    }
    if (done > 0 && unfinished.fetch_sub(done) == done) unfinished.notify_one();
  }

  void take_tasks(int thread) {
    for (int64_t i = 0; i < std::ssize(shares); ++i) take_share((thread + i) % std::ssize(shares), thread);
  }

  void work(int thread) {
    for (uint32_t seen = 0; !stopping; take_tasks(thread)) {
      seen = await(job, [&](uint32_t now) { return now != seen; });
    }
  }

  void announce() {
    job.fetch_add(1);
    job.notify_all();
  }

  ~State() {
    stopping = true;
    announce();
    for (std::thread& worker : workers) worker.join();
  }
};

ThreadPool::ThreadPool(int threads) {
  YOKE_CHECK(threads >= 1);
  state_ = std::make_unique<State>(threads);
  for (int thread = 1; thread < threads; ++thread) {
    state_->workers.emplace_back([state = state_.get(), thread] { state->work(thread); });
  }
}

ThreadPool::~ThreadPool() = default;

int ThreadPool::size() const { return static_cast<int>(state_->workers.size()) + 1; }

void ThreadPool::run(int64_t count, FunctionRef<void(int64_t, int)> body, Deal deal) {
  State& s = *state_;
  if (count <= 1 || s.workers.empty()) {
    for (int64_t task = 0; task < count; ++task) body(task, 0);
    return;
  }
  YOKE_CHECK(count <= UINT32_MAX && s.unfinished == 0);
  s.count = count;
  s.deal = deal;
  s.body = &body;
  s.unfinished = static_cast<uint32_t>(count);
  if (deal == Deal::in_order) {
    s.shares[0].untaken = count;
  } else {
    for (int i = 0; i < size(); ++i)
      s.shares[i].untaken.store(s.first_of(i + 1) - s.first_of(i), std::memory_order_release);
  }
  s.announce();
  s.take_tasks(0);
  await(s.unfinished, [](uint32_t left) { return left == 0; });
  if (s.failed.exchange(false)) std::rethrow_exception(std::exchange(s.error, nullptr));
}

}  // namespace yoke
