// Fine-tuning's examples, as `yoke inspect RUN.yaml` shows them.
#pragma once

#include <cstdint>
#include <span>

#include "cli/report.h"
#include "data/dataset.h"

namespace yoke {

// Every example of these rows, whole, with its special tokens spelled and its targets between ⟦ and ⟧.
void describe_examples(Report& report, const Dataset& data, std::span<const int64_t> rows, Task task,
                       const Tokenizer& tokenizer);

}  // namespace yoke
