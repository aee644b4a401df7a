// A list in the making: the work on units comes first, and each concern then fits its actions around that.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/actions.h"

namespace yoke {

struct DraftEntry {
  std::vector<Action> before;
  Action work;
  std::vector<Action> after;
};

using Draft = std::vector<DraftEntry>;

// Each appends to `before` and `after`, so what is added first starts first.
void add_messages(Draft& draft, const StepShape& shape);
void add_gathers(Draft& draft, const StepShape& shape);
void add_reductions(Draft& draft, const StepShape& shape);
void add_offloading(Draft& draft, const StepShape& shape);
// Puts its actions at the front of `before`.
void add_allotments(Draft& draft, const StepShape& shape);

}  // namespace yoke
