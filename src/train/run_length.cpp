#include "train/run_length.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/numbers.h"
#include "train/batch_sizes.h"
#include "train/skipped_rows.h"

namespace yoke {
namespace {

constexpr int64_t most_steps = int64_t{1} << 40;
// No run gets this far, and sums of a few such numbers do not overflow.
constexpr int64_t most_rows = int64_t{1} << 61;

int64_t capped_product(int64_t a, int64_t b) { return b > 0 && a > most_rows / b ? most_rows : a * b; }

const char* length_key(const Settings& settings) {
  return settings.rows ? "rows" : (settings.tokens ? "tokens" : "epochs");
}

// Negative where the run is beyond its length already.
int64_t rows_left(const Settings& settings, const Position& position, int64_t epoch_rows) {
  if (settings.rows) return *settings.rows - position.consumed_rows;
  if (settings.tokens) {
    const int64_t tokens = *settings.tokens - position.tokens;
    const int64_t row = sequences_a_row(settings.task) * settings.data.seq_len.value();
    return tokens > 0 ? ceil_div(tokens, row) : tokens / row;
  }
  const double rows = settings.epochs.value_or(1) * static_cast<double>(epoch_rows);
  return std::llround(std::min(rows, static_cast<double>(most_rows))) - position.rows;
}

int64_t steps_left(const Settings& settings, const Position& position, int64_t epoch_rows) {
  const int64_t rows = rows_left(settings, position, epoch_rows);
  const auto& ramp = settings.batch.ramp;
  const bool as_megatron = settings.rows && (settings.data.order == Order::megatron ||
                                             settings.schedule.clock == ScheduleClock::rows);
  if (rows < 0) {
    // A length within the ramp is passed, and so perhaps by a whole batch.
    const bool is_passed = as_megatron && ramp && *settings.rows <= (*ramp)[2];
    return (rows + (is_passed ? 1 : 0)) / settings.batch.global;
  }
  const BatchSizes sizes(settings);
  const int64_t from = position.consumed_rows;
  return as_megatron ? sizes.whole_steps(from, from + rows) : sizes.advance(from, from + rows).steps;
}

int64_t total_steps(const Settings& settings, const Position& position, int64_t epoch_rows) {
  const int64_t steps = position.step + steps_left(settings, position, epoch_rows);
  if (steps > most_steps)
    refuse("{} makes more than {} steps. Lower it.", settings.place(length_key(settings)), most_steps);
  if (steps == 0 && settings.rows && position.step == 0) {
    refuse("{} = {} is less than one batch of {}. Raise it, or lower batch.global.", settings.place("rows"),
           *settings.rows, settings.batch.global);
  }
  return std::max<int64_t>(steps, 1);
}

// Counting gives each launch of a run the same end. A length that would take minutes to count is estimated.
int64_t rows_that_hold(int64_t tokens, const Dataset& data, const Settings& settings,
                       const Position& position) {
  constexpr int64_t most_counted = int64_t{1} << 33;
  if (tokens > most_counted)
    return ceil_div(tokens, std::max<int64_t>(data.token_count() / data.row_count(), 1));
  int64_t rows = 0;
  for (; tokens > 0; ++rows) {
    const DataRow row = data.read_row(row_number(settings.data.skip, position.rows + rows));
    for (const Example& example : std::get<ExampleRow>(row)) tokens -= std::ssize(example.ids) - 1;
  }
  return rows;
}

}  // namespace

void resolve_steps(Settings& settings, const Position& position, int64_t epoch_rows) {
  if (settings.steps) return;
  settings.steps = total_steps(settings, position, epoch_rows);
  if (settings.data.order != Order::megatron) {
    settings.tokens.reset();
    settings.epochs.reset();
  } else if (!settings.rows && !settings.tokens) {
    settings.epochs = settings.epochs.value_or(1);
  }
}

void resolve_steps(Settings& settings, const Position& position, const Dataset& data) {
  if (settings.task != Task::pretrain && settings.tokens > position.tokens) {
    const int64_t rows = rows_that_hold(*settings.tokens - position.tokens, data, settings, position);
    // As if they were full, which is how the rest counts.
    settings.tokens = position.tokens +
                      capped_product(rows, sequences_a_row(settings.task) * settings.data.seq_len.value());
  }
  resolve_steps(settings, position, data.row_count());
}

Settings with_one_length(Settings settings) {
  if (settings.rows || settings.tokens || settings.epochs) settings.steps.reset();
  return settings;
}

int64_t rows_to_come(const Settings& settings, const Position& position) {
  const int64_t from = position.consumed_rows;
  return BatchSizes(settings).advance(from, most_rows, settings.steps.value() - position.step).consumed -
         from;
}

int64_t validation_interval(const Settings& settings, int64_t steps) {
  return settings.eval.every.value_or(std::max<int64_t>(steps / 10, 1));
}

RowsWanted rows_wanted(const Settings& settings) {
  const std::optional<int64_t> each = settings.eval.rows;
  if (settings.epochs || !(settings.steps || settings.rows || settings.tokens))
    return {.valid = each == 0 ? each : std::nullopt, .test = each};

  const int64_t steps =
      settings.rows || settings.tokens ? total_steps(settings, {}, 0) : settings.steps.value();
  RowsWanted wanted{.train = settings.rows.value_or(capped_product(steps, settings.batch.global)),
                    .test = each};
  const int64_t every = validation_interval(settings, steps);
  if (each) wanted.valid = capped_product((every > 0 ? steps / every : 0) + 1, *each);
  return wanted;
}

}  // namespace yoke
