#pragma once

#include <algorithm>

#include "engine/rig.h"

namespace yoke {

// A step in which everything changes with `step` but the shape: the tokens, where documents start, how many
// carry loss, the dropout key and all the rates. Its rows are those from `first_row` on, two to a microbatch.
inline StepInput changing_step(int64_t step, int64_t rows, int64_t length, int64_t first_row = 0,
                               bool cuts_rows = true) {
  std::vector<Microbatch> batches((rows + 1) / 2);
  const int64_t hidden = step % 3;
  for (int64_t row = 0; row < rows; ++row) {
    std::vector<int32_t> tokens(length + 1);
    for (int64_t i = 0; i <= length; ++i)
      tokens[i] = static_cast<int32_t>(random_bits(step * 100 + first_row + row, i) % 61);
    std::vector<uint8_t> opens_document(length + 1);
    opens_document[1 + step % (length - 1)] = cuts_rows ? 1 : 0;
    Microbatch& batch = batches[row / 2];
    batch.add_row(first_row + row, tokens, opens_document);
    std::fill(batch.targets.end() - hidden, batch.targets.end(), -1);
  }
  const auto number = static_cast<double>(step);
  return {.microbatches = std::ssize(batches),
          .microbatch = [batches](int64_t index) { return batches[index]; },
          .targets = rows * (length - hidden),
          .rows = rows,
          .dropout_key = step,
          .lr = 1e-2 / number,
          .embedding_lr = 3e-3 * number,
          .weight_decay = 0.1 * static_cast<double>(step % 4),
          .update_number = step};
}

}  // namespace yoke
