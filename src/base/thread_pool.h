#pragma once

#include <cstdint>
#include <memory>

#include "base/function_ref.h"

namespace yoke {

// How tasks reach threads.
enum class Deal : uint8_t {
  in_order,  // To whichever thread is free.
  // Each thread has an equal run of them, which it takes from last to first before it helps with the others'.
  // So one kernel after another leaves the same rows in the same core's cache.
  in_shares,
};

// A fixed set of threads, of which the caller is one. Idle workers spin briefly and then sleep, so the
// hand-over between two kernels makes no call to the system.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int size() const;

  // Calls body(task, thread) for each task in [0, count), and returns when all are done. `thread` is below
  // size(). The first exception is rethrown here, and tasks that have not started by then are dropped. One
  // call at a time, and never from inside a task.
  void run(int64_t count, FunctionRef<void(int64_t task, int thread)> body, Deal deal = Deal::in_order);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace yoke
