#include "train/launch.h"

#include "base/hash.h"
#include "base/log.h"
#include "engine/adapted_weights.h"
#include "train/adapter_base.h"
#include "train/assumed_layout.h"
#include "train/data_request.h"
#include "train/fitted_note.h"
#include "train/model_files.h"
#include "train/rates.h"
#include "train/run_length.h"
#include "train/setting_types.h"
#include "train/skipped_rows.h"

namespace yoke {
namespace {

std::optional<RunFolder> claim_folder(const Settings& settings, const Ranks& ranks) {
  return writes_nothing(settings) ? std::nullopt : std::make_optional<RunFolder>(settings, ranks);
}

std::optional<Start> find_start(const Settings& settings, const RunFolder* folder, const Ranks& ranks) {
  if (folder != nullptr) check_layout_for_saved_model(settings, settings.out, ranks);
  check_layout_for_saved_model(settings, settings.resume.from, ranks);
  return Start::find(settings, folder != nullptr ? &folder->checkpoints() : nullptr, ranks);
}

Setup setup_for(Settings settings, const std::optional<Start>& start, const RunFolder* folder,
                const Job& job) {
  if (!has_training_data(settings)) {
    refuse("data.train is not set. Give a text or JSONL file, a folder, a glob or a token store.");
  }
  if (start) keep_assumed_layout(settings, start->record);
  if (folder != nullptr)
    forget_fitted_values(settings, folder->settings_path(),
                         start && start->resuming ? &start->record : nullptr);
  if (start && start->resuming) keep_precision(settings, start->record);
  if (start && start->replaces_model) {
    ModelSource source(start->checkpoint, moved_base(settings, start->record), job.ranks);
    return {std::move(settings), std::move(source), job};
  }
  return Setup(settings, job);
}

// Megatron's scripts name an interval and a split whatever their data, so a part that is empty is no error.
void check_held_out(const Settings& settings, const Datasets& data) {
  if (data.valid) return;
  const bool has_interval = settings.eval.every.value_or(0) > 0;
  const bool asks = settings.eval.rows ? *settings.eval.rows > 0 : has_interval;
  if (asks && !data.test && !settings.megatron.split) {
    refuse("{} needs validation data. Set data.valid or data.valid_fraction.",
           settings.place(settings.eval.rows ? "eval.rows" : "eval.every"));
  }
  if (has_interval) log_warning("{} changes nothing without validation.", settings.place("eval.every"));
}

}  // namespace

Launch::Launch(const Settings& given, const Job& job)
    : folder_(claim_folder(given, job.ranks)),
      start_(find_start(given, folder(), job.ranks)),
      resumes_(start_ && start_->resuming),
      setup_(setup_for(given, start_, folder(), job)) {
  if (resumes_) check_same_settings(setup_.settings, setup_.source, start_->checkpoint);
  setup_.fit_to_devices(true);

  ModelFiles files = open_model_files(setup_, start_ ? start_->checkpoint.folder() : Path());
  if (start_ && !resumes_) {
    check_same_architecture(setup_.settings, setup_.source, files.tokenizer.get(), start_->checkpoint);
  }
  masks_ = masks_for(setup_.settings, setup_.source, files.tokenizer.get());
  data_ = setup_.open_data(files.tokenizer.get(), files.chat.get());
  job.ranks.on_first([&] { side_files_ = side_files_of(setup_.source, files); });
  base_ = record_base(setup_, start_);
  if (base_) side_files_[base_record_name] = base_->text();
  weights_ = std::move(files.weights);
  fingerprints_ = std::move(files.fingerprints);
  fingerprints_["data.train"] = to_hex(data_.train->fingerprint());

  resolve_position();
  resolve_evaluation();
  resolve_skip();
  warn_of_reshuffle();
}

void Launch::resolve_position() {
  Settings& settings = setup_.settings;
  if (start_) {
    position_ = resumes_ ? start_->record.position
                         : position_under_new_settings(start_->record, settings, fingerprints_);
  }
  resolve_steps(settings, position_, *data_.train);
  total_rows_ = settings.rows.value_or(position_.consumed_rows + rows_to_come(settings, position_));
  resolve_schedule(settings, total_rows_);
  if (resumes_) {
    if (start_->replaces_model) fingerprints_["model"] = start_->record.fingerprints.at("model");
    keep_derived_lengths(settings, start_->record);
    check_same_run(settings, setup_.source, fingerprints_, start_->checkpoint);
  }
  if (start_) check_steps_left(settings, start_->checkpoint, resumes_);
}

void Launch::resolve_evaluation() {
  Settings& settings = setup_.settings;
  if (settings.eval.rows == 0) {
    data_.valid.reset();
    data_.test.reset();
  }
  check_held_out(settings, data_);
  if (data_.valid) settings.eval.every = validation_interval(settings, settings.steps.value());
}

void Launch::resolve_skip() {
  // Under new data the position is 0, and the old numbers mean nothing.
  if (start_ && position_.rows > 0) carry_skip_over(setup_.settings, start_->checkpoint, setup_.job.ranks);
  data_.train = without_rows(std::move(data_.train), setup_.settings.data.skip);
}

void Launch::announce_skip() const {
  const Settings& settings = setup_.settings;
  const std::vector<NumberRange>& skip = settings.data.skip;
  if (skip.empty()) return;
  log_info("data.skip={}: the next row is {}.", setting_types::ranges_text(skip),
           row_number(skip, position_.rows));
  const int64_t last = row_number(skip, position_.rows + rows_to_come(settings, position_) - 1);
  if (skip.back().first > last) {
    log_warning("{} holds row {}, but the run ends with row {}.", settings.place("data.skip"),
                skip.back().first, last);
  }
}

void Launch::warn_of_reshuffle() const {
  if (position_.rows == 0 || setup_.settings.data.order != Order::megatron) return;
  if (start_->record.shuffle_key == to_hex(data_.train->shuffle_key())) return;
  log_warning(
      "the run's new length reshuffles Megatron's order, as it does in Megatron. It reads on from row {} of "
      "the new order, so some rows come again and others never.",
      position_.rows);
}

bool Launch::score_pairs(Executor& executor) {
  Reference reference(setup_, *weights_, start_ ? &start_->checkpoint : nullptr);
  reference_ = reference.origin();
  const Path run = folder_ ? Path(setup_.settings.out) : Path();
  reference.prepare(executor, visits_of_run(setup_, data_, position_), run);
  has_weights_ = !start_ && reference.has_loaded_weights();
  if (folder_) folder_->begin(setup_.settings, position_.step);
  return reference.complete(executor, run, true);
}

std::unique_ptr<Executor> Launch::begin() {
  std::unique_ptr<Executor> executor = setup_.make_executor();
  if (setup_.settings.task == Task::dpo && !score_pairs(*executor)) return nullptr;
  ParamStore& params = executor->params();
  setup_.job.ranks.together([&] {
    if (has_weights_) return;
    if (!start_) return params.load(weights_state, *weights_, setup_.threads());
    for (const std::string& state : params.state_names()) {
      std::unique_ptr<WeightSource> saved = start_->checkpoint.state(state, executor->model());
      if (base_ && state == weights_state) saved = adapted_weights(std::move(weights_), std::move(saved));
      params.load(state, *saved, setup_.threads());
    }
  });
  if (start_) log_info("resuming from {}", start_->checkpoint.folder());
  if (resumes_) announce_new_length(setup_.settings, start_->record, total_rows_);
  announce_skip();
  // A kill may have come between its save and its pin.
  if (resumes_ && is_milestone(start_->record))
    setup_.job.ranks.on_first([&] { folder()->checkpoints().pin(position_.step); });
  if (base_ && folder_) setup_.job.ranks.on_first([&] { pin_base(*base_); });
  // An open file would keep its disk space after the checkpoint is pruned.
  start_.reset();
  weights_.reset();
  if (folder_) folder_->begin(setup_.settings, position_.step);
  return executor;
}

CheckpointContents Launch::contents_at(const Position& position) const {
  const RunRecord record{position,
                         to_values(setup_.settings),
                         fingerprints_,
                         keys_to_fit(setup_.settings),
                         to_hex(data_.train->shuffle_key()),
                         reference_};
  return {position.step, record.to_json(), side_files_};
}

}  // namespace yoke
