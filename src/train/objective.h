// What a step learns from: each token of a row predicts the next, and in fine-tuning only the replies count.
#pragma once

#include <future>
#include <vector>

#include "comm/ranks.h"
#include "data/dataset.h"
#include "engine/executor.h"
#include "train/masks.h"
#include "train/row_split.h"

namespace yoke {

class Setup;

struct Evaluation {
  double loss = 0;
  int64_t tokens = 0;
  std::optional<PreferenceFigures> preferences;
};

struct StepBatch {
  StepInput input;
  int64_t tokens = 0;  // The inputs of all its rows, with loss or without.
};

// Turns rows into the executor's input. Unless a call says otherwise, all the ranks make it.
class Objective {
 public:
  struct RowCount {
    int32_t tokens = 0;
    int32_t targets = 0;  // Those that carry loss.
  };

  // This rank's part of a batch.
  struct OwnRows {
    int64_t batch_rows = 0;  // Over all ranks.
    std::vector<Microbatch> microbatches;
    std::vector<RowCount> counts;  // For each own row.
  };

  // After Setup::fit_to_devices, and once `megatron.micro_batch` is settled. It borrows nothing.
  Objective(const Setup& setup, const Masks& masks);

  // Of the `rows` rows from number `first` on. Any thread may call it, and it concerns no other rank.
  OwnRows read(const Dataset& data, int64_t first, int64_t rows) const;
  // Where rows differ in their counts, the ranks' hosts exchange them here. No device takes part.
  StepBatch batch_of(OwnRows own) const;

  // The mean over the targets, or the pairs, of `rows` rows from number `first` on, which may pass the end of
  // an epoch.
  Evaluation evaluate(Executor& executor, const Dataset& data, int64_t first, int64_t rows) const;

 private:
  RowCount add_row(Microbatch& batch, int64_t row, const TextRow& text) const;
  RowCount add_row(Microbatch& batch, int64_t row, const ExampleRow& examples) const;
  std::vector<RowCount> counts_of_all_rows(const OwnRows& own) const;
  void weigh_groups(OwnRows& own, std::span<const RowCount> counts) const;

  Ranks ranks_;
  RowSplit split_;
  Task task_;
  int64_t seq_len_;
  Masks masks_;
  int64_t group_rows_ = 0;  // Where so many rows in a row have a mean of their own.
};

// Reads each step's rows while the step before it runs, so that a slow file system holds up no device.
class Prefetcher {
 public:
  Prefetcher(const Objective& objective, const Dataset& data) : objective_(objective), data_(data) {}

  // The batch of `rows` rows that starts at row `first`. `next_rows` is the size of the one after it, or 0.
  StepBatch take(int64_t first, int64_t rows, int64_t next_rows);
  // How long the last `take` waited for this rank's rows.
  double waited_seconds() const { return waited_seconds_; }

 private:
  const Objective& objective_;
  const Dataset& data_;
  RowRange ahead_;  // What `next_` reads, numbered as the data numbers its rows.
  std::future<Objective::OwnRows> next_;
  double waited_seconds_ = 0;
};

uint64_t dropout_key(uint64_t seed, int64_t step);

}  // namespace yoke
