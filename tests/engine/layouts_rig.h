// The same training on many ranks, each a thread, with collectives that finish as late as allowed.
#pragma once

#include <functional>
#include <ostream>

#include "engine/rig.h"

namespace yoke {

std::ostream& operator<<(std::ostream& out, const Layout& layout);

// After one step, its velocity is the raw gradient. Adam would hide a constant factor.
constexpr OptimizerSettings raw_sgd{.name = OptimizerKind::sgd, .momentum = 0.9};

struct Trial {
  Path model;
  Layout layout;  // Its key_value_copies and expert_tensor follow from the model.
  ExecutorOptions options = {.optimizer = test_adamw};
  Rows rows = random_rows(5, 19);
  int64_t micro = 1;
  int steps = 1;
  bool isolate_documents = false;                            // Then one starts at every id that 5 divides.
  int emulated_warp = 0;                                     // 0 for the CPU.
  std::function<void(ExecutorOptions&, int position)> vary;  // For ranks whose options differ.
  std::function<void(Rig&)> before;
  std::function<void(Rig&)> after;
};

struct Outcome {
  std::vector<StepResult> steps;
  double final_loss = 0;                 // From an evaluation.
  std::map<std::string, Values> states;  // Whole parameters, put together from the ranks' slices.
  int64_t peak_bytes = 0;                // Of the steps, on the rank that needed most.
};

// Fails the test unless all ranks report the same, all copies of a value are equal to the bit, and the first
// copies cover each parameter exactly once.
Outcome run(const Trial& trial);
// By raw_sgd, beside one process on the CPU that takes all the rows in one pass.
void expect_the_one_process_result(Trial trial);

}  // namespace yoke
