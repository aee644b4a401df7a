#pragma once

#include "train/objective.h"
#include "train/setup.h"

namespace yoke {

// Whole training steps on random tokens, for benchmarks.
class RandomSteps {
 public:
  // Gives the executor fresh weights.
  RandomSteps(const Setup& setup, Executor& executor);

  void take_one();

 private:
  const Settings& settings_;
  Executor& executor_;
  std::unique_ptr<Dataset> data_;
  Objective objective_;
  int64_t taken_ = 0;
};

}  // namespace yoke
