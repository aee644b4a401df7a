#include "train/objective.h"

#include <algorithm>
#include <cstring>

#include "base/log.h"
#include "base/random.h"
#include "base/stopwatch.h"
#include "comm/pulse.h"
#include "train/setup.h"

namespace yoke {
namespace {

using RowCount = Objective::RowCount;

std::string_view as_text(std::span<const RowCount> counts) {
  return {reinterpret_cast<const char*>(counts.data()), counts.size_bytes()};
}

std::vector<RowCount> as_counts(const std::string& text) {
  std::vector<RowCount> counts(text.size() / sizeof(RowCount));
  std::memcpy(static_cast<void*>(counts.data()), text.data(), text.size());
  return counts;
}

int64_t sum_of(std::span<const RowCount> counts, int32_t RowCount::*field) {
  int64_t sum = 0;
  for (const RowCount& count : counts) sum += count.*field;
  return sum;
}

}  // namespace

Objective::Objective(const Setup& setup, const Masks& masks)
    : ranks_(setup.job.ranks),
      split_(setup.row_split()),
      task_(setup.settings.task),
      seq_len_(setup.seq_len()),
      masks_(masks) {
  const MegatronSettings& megatron = setup.settings.megatron;
  if (megatron.loss_averaging == LossAveraging::microbatches) {
    group_rows_ = megatron.micro_batch.value_or(split_.micro);
  }
}

Objective::OwnRows Objective::read(const Dataset& data, int64_t first, int64_t rows) const {
  OwnRows own{.batch_rows = rows};
  for (int64_t index = 0; index < split_.microbatches(rows); ++index) {
    Microbatch& batch = own.microbatches.emplace_back();
    const RowRange range = split_.microbatch(rows, index);
    for (int64_t row = range.begin; row < range.end; ++row) {
      const auto add = [&](const auto& content) { return add_row(batch, row, content); };
      own.counts.push_back(std::visit(add, data.read_row(first + row)));
    }
  }
  return own;
}

RowCount Objective::add_row(Microbatch& batch, int64_t row, const TextRow& text) const {
  return {static_cast<int32_t>(seq_len_), masks_.add_row(batch, row, text.tokens, text.opens_document)};
}

// A row's places begin where they would if all the rows before it were full, so no rank needs another's
// lengths.
RowCount Objective::add_row(Microbatch& batch, int64_t row, const ExampleRow& examples) const {
  const int64_t room = sequences_a_row(task_) * seq_len_;
  RowCount count;
  for (const Example& example : examples) {
    batch.add_example(example.ids, example.is_target, row * room + count.tokens,
                      count.tokens == 0 || task_ == Task::dpo);
    count.tokens += static_cast<int32_t>(example.ids.size() - 1);
    for (size_t i = 1; i < example.ids.size(); ++i) count.targets += example.is_target[i] != 0 ? 1 : 0;
  }
  YOKE_CHECK(count.tokens > 0 && count.tokens <= room);
  return count;
}

StepBatch Objective::batch_of(OwnRows own) const {
  int64_t tokens = own.batch_rows * seq_len_;
  int64_t targets = tokens;
  if (task_ != Task::pretrain || masks_.hide_targets()) {
    const std::vector<RowCount> by_row = counts_of_all_rows(own);
    tokens = sum_of(by_row, &RowCount::tokens);
    targets = sum_of(by_row, &RowCount::targets);
    if (group_rows_ > 0 && targets > 0) weigh_groups(own, by_row);
  }
  const auto batches = std::make_shared<std::vector<Microbatch>>(std::move(own.microbatches));
  return {.input = {.microbatches = std::ssize(*batches),
                    .microbatch = [batches](int64_t index) { return (*batches)[index]; },
                    .targets = targets,
                    .rows = own.batch_rows * sequences_a_row(task_)},
          .tokens = tokens};
}

// Each rank sends the number of its first row, then its counts. Ranks that share rows say the same.
std::vector<RowCount> Objective::counts_of_all_rows(const OwnRows& own) const {
  if (split_.ranks == 1) return own.counts;
  std::vector<RowCount> message = {{.tokens = static_cast<int32_t>(split_.share(own.batch_rows).begin)}};
  message.insert(message.end(), own.counts.begin(), own.counts.end());
  std::vector<RowCount> all(own.batch_rows);
  for (const std::string& text : ranks_.gather(as_text(message))) {
    const std::vector<RowCount> part = as_counts(text);
    std::copy(part.begin() + 1, part.end(), all.begin() + part[0].tokens);
  }
  return as_counts(ranks_.broadcast(as_text(all)));
}

// The executor divides by the batch's targets, so a row weighs the batch's targets a row over its group's. A
// last group that is short thus counts by its rows, and where nothing is hidden every weight is exactly 1.
void Objective::weigh_groups(OwnRows& own, std::span<const RowCount> counts) const {
  const auto per_row = [](std::span<const RowCount> rows) {
    return static_cast<double>(std::max<int64_t>(sum_of(rows, &RowCount::targets), 1)) /
           static_cast<double>(rows.size());
  };
  const double of_batch = per_row(counts);
  std::vector<float> weights;
  for (int64_t first = 0; first < own.batch_rows; first += group_rows_) {
    const auto group = counts.subspan(first, std::min(group_rows_, own.batch_rows - first));
    weights.insert(weights.end(), group.size(), static_cast<float>(of_batch / per_row(group)));
  }
  for (int64_t index = 0; index < std::ssize(own.microbatches); ++index) {
    const RowRange range = split_.microbatch(own.batch_rows, index);
    own.microbatches[index].row_weights.assign(weights.begin() + range.begin, weights.begin() + range.end);
  }
}

Evaluation Objective::evaluate(Executor& executor, const Dataset& data, int64_t first, int64_t rows) const {
  const int64_t stride = evaluation_microbatches(executor.mesh().layout()) * split_.micro * split_.ranks;
  double sum = 0;
  int64_t tokens = 0;
  PreferenceFigures pairs;
  for (int64_t done = 0; done < rows; done += stride) {
    if (done > 0) set_status_line(fmt::format("evaluating: {} of {} rows", done, rows));
    note_action("reading data");
    const StepInput input = batch_of(read(data, first + done, std::min(stride, rows - done))).input;
    const StepResult result = executor.assess(input);
    if (result.preferences)
      pairs.add(*result.preferences, static_cast<double>(input.rows) / static_cast<double>(2 * rows));
    sum += result.loss * static_cast<double>(input.targets);
    tokens += input.targets;
  }
  set_status_line("");
  if (task_ == Task::dpo) return {pairs.loss, tokens, pairs};
  if (tokens == 0) log_warning("the masks leave the evaluated rows no target, so their loss is given as 0.");
  return {sum / static_cast<double>(std::max<int64_t>(tokens, 1)), tokens};
}

StepBatch Prefetcher::take(int64_t first, int64_t rows, int64_t next_rows) {
  const Stopwatch clock;
  const RowRange wanted{first, first + rows};
  const bool foreseen = next_.valid() && ahead_.begin == wanted.begin && ahead_.end == wanted.end;
  Objective::OwnRows own = foreseen ? next_.get() : objective_.read(data_, first, rows);
  waited_seconds_ = clock.seconds();
  if (next_rows > 0) {
    ahead_ = {wanted.end, wanted.end + next_rows};
    next_ = std::async(std::launch::async, [this, from = wanted.end, next_rows] {
      return objective_.read(data_, from, next_rows);
    });
  }
  return objective_.batch_of(std::move(own));
}

uint64_t dropout_key(uint64_t seed, int64_t step) { return random_bits(named_key(seed, "dropout"), step); }

}  // namespace yoke
