#include "train/loop.h"

#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "base/numbers.h"
#include "comm/pulse.h"
#include "comm/signals.h"
#include "engine/action_facts.h"
#include "train/agreement.h"
#include "train/megatron_log.h"
#include "train/progress.h"
#include "train/rates.h"

namespace yoke {
namespace {

// One bad batch is survivable. This many in a row mean that the weights themselves have gone bad.
constexpr int most_skips_in_a_row = 5;
constexpr int most_skips_at_the_end = 2;

std::unique_ptr<RunLog> make_log(const Launch& launch, const Output& output) {
  const Setup& setup = launch.setup();
  if (setup.settings.log.style != LogStyle::yoke) return make_megatron_log(launch, output);
  return std::make_unique<Progress>(setup, launch.position().step + 1);
}

std::vector<std::unique_ptr<Monitor>> make_monitors(const Launch& launch, Executor& executor) {
  std::vector<std::unique_ptr<Monitor>> monitors;
  monitors.push_back(make_launch_history(launch));
  monitors.push_back(make_health_monitor(launch, executor));
  monitors.push_back(make_gpu_monitor(launch));
  monitors.push_back(make_tensorboard(launch));
  monitors.push_back(make_profiler(launch, executor));
  std::erase(monitors, nullptr);
  return monitors;
}

double longest_over(const Ranks& ranks, double seconds) {
  return static_cast<double>(ranks.largest(std::llround(seconds * 1e9))) / 1e9;
}

}  // namespace

Loop::Loop(const Launch& launch, Executor& executor, const Output& output)
    : launch_(launch),
      setup_(launch.setup()),
      settings_(setup_.settings),
      ranks_(setup_.job.ranks),
      executor_(executor),
      position_(launch.position()),
      objective_(setup_, launch.masks()),
      batches_(objective_, *launch.data().train),
      evaluations_(settings_, launch.data(), objective_, executor),
      log_(make_log(launch, output)),
      monitors_(make_monitors(launch, executor)),
      saver_(setup_.job) {
  if (settings_.stop.after) deadline_.emplace(*settings_.stop.after);
  if (const RunFolder* folder = launch.folder()) {
    // Without a checkpoint here, any lines are those of an attempt that was given up.
    ranks_.on_first(
        [&] { metrics_file_.emplace(folder->metrics_path(), launch.resumes() ? position_.step : 0); });
  }
  executor_.add_observer(*this);
}

Loop::~Loop() { executor_.remove_observer(*this); }

void Loop::begins(const Action& action) {
  if (action.act == Act::update && saver_.borrows_state()) {
    note_action("saving");
    save_stall_.time([&] { saver_.return_state(); });
  }
  note_action(describe(action));
}

// A GPU's host has only started the work of a list, and after the last action waits for all of it.
void Loop::ends(const Action& action) {
  if (action.act >= Act::sum_loss && !setup_.device->info().on_host)
    note_action("waiting for the device", Pace::waiting);
}

// A graph would have to wait for the save's copies before its forward pass, and not only before its update.
std::string_view Loop::need_for_actions() const {
  return saver_.borrows_state() ? "a save copies the state out" : "";
}

StepMetrics Loop::run(const StepCallback& on_step) {
  for (;;) {
    note_stage(fmt::format("step {}", position_.step + 1));
    for (const auto& monitor : monitors_) monitor->step_begins(position_.step + 1);
    StepMetrics metrics = step();
    for (const auto& monitor : monitors_) monitor->measure(metrics, position_);
    log_->updated(metrics, position_);
    note_stage(fmt::format("the evaluation after step {}", position_.step));
    evaluate(metrics);
    note_stage(fmt::format("step {}", position_.step));
    note_action("writing the metrics and the log");
    share_peak_and_signals(metrics);
    save_stall_.time([&] { saver_.check(); });
    if (metrics_file_) metrics_file_->append(metrics);
    for (const auto& monitor : monitors_) monitor->record(metrics);
    log_->step_ended(metrics);
    fail_if_diverged();
    const std::optional<Ending> end = ending(asks_to_stop(on_step, metrics));
    if (launch_.folder() != nullptr && (end || save_is_due())) save();
    if (!end && save_is_coming()) saver_.expect(executor_.params(), metrics.step_seconds);
    if (!end) continue;
    finish_save();
    note_stage(fmt::format("the exit after step {}", position_.step));
    for (const auto& monitor : monitors_) monitor->ended(position_.step, *end);
    log_->ended(position_.step, *end);
    if (end == Ending::signalled && launch_.folder() == nullptr)
      fail("a signal stopped the run at step {}, and without `out` nothing was saved.", position_.step);
    return metrics;
  }
}

StepMetrics Loop::step() {
  const Stopwatch clock;
  const int64_t number = position_.step + 1;
  const int64_t rows = setup_.batch_sizes.at(position_.consumed_rows);
  const int64_t next_rows = number < steps() ? setup_.batch_sizes.at(position_.consumed_rows + rows) : 0;
  const Rates rates = rates_at(settings_, number, position_.applied_rows, launch_.total_rows());
  note_action("reading data");
  auto [input, tokens] = batches_.take(position_.rows, rows, next_rows);
  input.dropout_key = dropout_key(settings_.seed, number);
  input.lr = rates.lr;
  input.embedding_lr = rates.embedding_lr;
  input.weight_decay = rates.weight_decay;
  input.update_number = position_.updates + 1;
  const StepResult result = executor_.train(input);
  note_action("measuring it");
  advance(rows, tokens, std::isfinite(result.grad_norm));

  StepMetrics metrics{.step = number,
                      .rows = rows,
                      .loss = result.loss,
                      .grad_norm = result.grad_norm,
                      .lr = rates.lr,
                      .tokens = position_.tokens,
                      .step_seconds = clock.seconds(),
                      .data_wait_seconds = longest_over(ranks_, batches_.waited_seconds()),
                      .skipped_steps = number - position_.updates};
  metrics.time = seconds_since_1970();
  metrics.tokens_per_second = static_cast<double>(tokens) / metrics.step_seconds;
  if (settings_.task != Task::pretrain) metrics.trained_tokens = input.targets;
  if (settings_.optimizer.embedding_lr || settings_.schedule.embedding_min_lr)
    metrics.embedding_lr = rates.embedding_lr;
  if (settings_.schedule.weight_decay != WeightDecayRamp::constant) metrics.weight_decay = rates.weight_decay;
  if (result.preferences) {
    metrics.chosen_reward = result.preferences->chosen_reward;
    metrics.rejected_reward = result.preferences->rejected_reward;
    metrics.reward_margin = result.preferences->margin();
    metrics.reward_accuracy = result.preferences->accuracy;
  }
  if (result.experts) {
    metrics.aux_loss = result.experts->aux_loss;
    metrics.z_loss = result.experts->z_loss;
    metrics.max_expert_load = result.experts->max_load;
  }
  if (deadline_) deadline_->note_step(metrics.step_seconds, rows);
  return metrics;
}

void Loop::advance(int64_t rows, int64_t tokens, bool applied) {
  ++position_.step;
  position_.rows += rows;
  position_.consumed_rows += rows;
  position_.tokens += tokens;
  if (applied) {
    ++position_.updates;
    position_.applied_rows += rows;
    position_.skips_in_a_row = 0;
    return;
  }
  ++position_.skips_in_a_row;
  log_warning("step {}: the gradient is not finite, so the update was skipped ({} so far).", position_.step,
              position_.step - position_.updates);
}

void Loop::evaluate(StepMetrics& metrics) {
  const Stopwatch clock;
  evaluations_.run(position_, metrics, *log_);
  const int64_t rows = evaluations_.rows_after(position_.step);
  if (deadline_ && rows > 0) deadline_->note_evaluation(clock.seconds(), rows);
}

// News of a signal takes the place of the peak, so that a step without one pays nothing for it.
void Loop::share_peak_and_signals(StepMetrics& metrics) {
  const int64_t peak = setup_.device->pool().peak_bytes();
  metrics.peak_memory_bytes = ranks_.largest(stop_signal().empty() ? peak : INT64_MAX);
  if (metrics.peak_memory_bytes != INT64_MAX) return;
  signalled_ = true;
  metrics.peak_memory_bytes = ranks_.largest(peak);
  const std::vector<std::string> signals = ranks_.gather(stop_signal());
  const auto got = std::ranges::find_if(signals, [](const std::string& name) { return !name.empty(); });
  if (got == signals.end()) return;
  const auto rank = static_cast<int>(got - signals.begin());
  log_info("{}got {}.", ranks_.size() > 1 ? name_rank(rank, setup_.job.hosts[rank]) + " " : "", *got);
}

void Loop::fail_if_diverged() {
  if (position_.skips_in_a_row < (position_.step == steps() ? most_skips_at_the_end : most_skips_in_a_row))
    return;
  finish_save();  // It may be the last of good weights.
  fail(
      "step {}: the gradient was not finite {} times in a row, so the run has diverged. Lower "
      "optimizer.lr, and go on from an earlier checkpoint with resume.from.",
      position_.step, position_.skips_in_a_row);
}

bool Loop::asks_to_stop(const StepCallback& on_step, const StepMetrics& metrics) const {
  if (!on_step) return false;
  note_action("the program's callback");
  return on_any(ranks_, on_step(metrics));
}

std::optional<Ending> Loop::ending(bool asked) const {
  const int64_t step = position_.step;
  const auto& stop = settings_.stop;
  if (step == steps()) return Ending::finished;
  if (signalled_) return Ending::signalled;
  if (asked || step == stop.at_step || (stop.every && step % *stop.every == 0)) return Ending::at_step;
  if (!deadline_) return std::nullopt;
  const bool has_time = deadline_->leaves_time(
      process_seconds(), setup_.batch_sizes.at(position_.consumed_rows), evaluations_.rows_after(step + 1));
  return on_any(ranks_, !has_time) ? std::optional(Ending::out_of_time) : std::nullopt;
}

bool Loop::save_is_due() const {
  if (position_.skips_in_a_row > 0) return false;
  const std::optional<int64_t> milestones = settings_.checkpoint.keep_every;
  if (milestones && position_.step % *milestones == 0) return true;
  const Interval every = settings_.checkpoint.every;
  return (every.steps > 0 && position_.step % every.steps == 0) ||
         (every.seconds > 0 && on_any(ranks_, since_save_.seconds() >= every.seconds)) ||
         (deadline_ && !has_saved_ && on_any(ranks_, deadline_->is_half_gone(process_seconds())));
}

// One that more steps will follow. The ranks need not agree.
bool Loop::save_is_coming() const {
  if (launch_.folder() == nullptr) return false;
  const Interval every = settings_.checkpoint.every;
  const auto comes = [&](int64_t interval) {
    return interval > 0 && round_up(position_.step + 1, interval) < steps();
  };
  return comes(every.steps) || comes(settings_.checkpoint.keep_every.value_or(0)) ||
         (every.seconds > 0 && since_save_.seconds() >= every.seconds / 2);
}

void Loop::finish_save() {
  note_action("saving");
  save_stall_.time([&] { saver_.finish(); });
}

void Loop::save() {
  finish_save();
  save_stall_.reset();
  save_stall_.time([&] { start_save(); });
}

void Loop::start_save() {
  const Stopwatch clock;
  log_->saving(position_.step);
  if (metrics_file_) metrics_file_->sync();
  for (const auto& monitor : monitors_) monitor->saving(position_.step);
  const RunFolder& folder = *launch_.folder();
  const Path path = folder.checkpoints().path_of(position_.step);
  saver_.save(path, executor_.params(), launch_.contents_at(position_),
              [this, &folder, path, clock, position = position_] {
                log_info("saved {} in {:.2f}s, of which training waited {:.2f}s", path, clock.seconds(),
                         save_stall_.seconds());
                log_->saved(position.step);
                folder.prune(position, settings_.checkpoint.keep);
                if (deadline_) deadline_->note_save(clock.seconds());
              });
  has_saved_ = true;
  since_save_.restart();
}

}  // namespace yoke
