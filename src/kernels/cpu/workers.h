#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "base/function_ref.h"
#include "base/thread_pool.h"

namespace yoke::cpu {

// The device's threads, each with a scratch area of its own. Tasks run with denormal numbers flushed to
// zero: they arise in softmax tails and idle Adam moments, and some processors take a hundred cycles on each.
class Workers {
 public:
  static constexpr int64_t scratch_floats = int64_t{2} << 20;
  // Elements that make a task worth handing to another thread.
  static constexpr int64_t grain = 16384;

  explicit Workers(int threads);
  // For use inside a task of other workers: runs everything on that task's thread and scratch.
  explicit Workers(float* scratch);
  ~Workers();
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;

  int size() const;

  // A single task runs on the caller and wakes nobody.
  void run(int64_t count, FunctionRef<void(int64_t task, float* scratch)> body, Deal deal = Deal::in_shares);
  // Visits every row of a matrix.
  void for_rows(int64_t rows, int64_t cols, FunctionRef<void(int64_t row)> body);
  // The same, with long rows cut into pieces at places that depend on the shape alone.
  void for_pieces(int64_t rows, int64_t cols,
                  FunctionRef<void(int64_t row, int64_t col, int64_t count)> body);

 private:
  std::optional<ThreadPool> pool_;
  std::byte* scratch_;
};

// Lets tasks add to one total in a fixed order. `turn` starts at 0. A task may wait only for earlier tasks,
// and only if they are dealt in order.
void await_turn(uint32_t& turn, uint32_t mine);
void pass_turn(uint32_t& turn);

}  // namespace yoke::cpu
