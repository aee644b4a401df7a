// The tokens of one forward pass, on the host: documents packed end to end.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace yoke {

// Context ranks cut each row into two chunks for each of them. Rank r of n takes chunks r and 2n - 1 - r, an
// early and a late one, so that causal attention costs every rank the same.
struct RowChunk {
  int64_t first = 0;  // Among the rank's tokens.
  int64_t size = 0;
  // Where in the row the documents of its first and its last token start.
  int64_t first_start = 0;
  int64_t last_start = 0;

  bool operator==(const RowChunk&) const = default;

  static int64_t number(int rank, int ranks, int64_t half) { return half == 0 ? rank : 2 * ranks - 1 - rank; }
};

// The gradients of the losses from token `first` on, up to the next run, are multiplied by `weight`.
struct WeightedRun {
  int64_t first = 0;
  float weight = 1;  // Never 0: a token without loss has a negative target.

  bool operator==(const WeightedRun&) const = default;
};

// The first six have one entry for each token.
struct Microbatch {
  std::vector<int32_t> ids;
  std::vector<int32_t> targets;    // Negative where a token carries no loss.
  std::vector<int32_t> positions;  // Within the token's document.
  std::vector<int32_t> starts;  // The index at which that document starts. With chunks, the index in its row.
  std::vector<int32_t> places;  // The token's index in the step's global batch.
  std::vector<int32_t> rows;    // Its row in this microbatch; negative for padding.
  std::vector<int64_t> row_lengths;
  std::vector<float> row_weights;  // Of each row's loss, in the gradient only. Empty where all are 1.
  int64_t longest_row = 0;
  std::vector<RowChunk> chunks;  // Two for each row, in a context rank's share.

  // Appends a row of S + 1 tokens as S inputs and their targets; `row` is its index in the global batch.
  // Attention and positions restart with the row, and wherever `opens_document`, which may be empty, is set.
  void add_row(int64_t row, std::span<const int32_t> tokens, std::span<const uint8_t> opens_document = {});
  // Appends an example of n + 1 ids to the last row, or to a new one, as a document of n inputs. Only the ids
  // that `is_target` marks carry loss. `first_place` is its first token's index in the global batch.
  void add_example(std::span<const int32_t> tokens, std::span<const uint8_t> is_target, int64_t first_place,
                   bool opens_row);
  std::vector<WeightedRun> weighted_runs() const;
};

// One context rank's tokens, padded to a positive multiple of `tensor_ranks`. Each token of padding is a
// document of its own and carries no loss, so it changes no result.
Microbatch share_of(Microbatch whole, int context_rank, int context_ranks, int tensor_ranks);

}  // namespace yoke
