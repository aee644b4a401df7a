#include "train/reference.h"

#include <algorithm>
#include <cmath>

#include "base/hash.h"
#include "base/log.h"
#include "base/stopwatch.h"
#include "comm/pulse.h"
#include "comm/signals.h"
#include "models/adapter_config.h"
#include "train/agreement.h"
#include "train/deadline.h"
#include "train/evaluations.h"
#include "train/model_files.h"
#include "train/reference_file.h"

namespace yoke {
namespace {

std::string checksum_of(const Setup& setup, const WeightSource& weights) {
  std::string checksum;
  setup.job.ranks.on_first([&] { checksum = checksum_of_corners(setup.source.model(), weights); });
  return setup.job.ranks.broadcast(checksum);
}

// Weights and gaps can keep a pair out of any one epoch.
bool epochs_hold_every_pair(const Settings& settings) {
  return settings.data.skip.empty() && std::ranges::none_of(settings.data.train, [](const auto& source) {
           return source.weight.has_value();
         });
}

void check_finite(const PairScores& scores, const std::string& model) {
  for (const auto& [key, score] : scores) {
    if (std::isfinite(score.chosen + score.rejected)) continue;
    fail("the reference, {}, gives a reply a log-probability that is not finite. Check its weights.",
         name_for_messages(model));
  }
}

}  // namespace

std::vector<Visit> visits_of_evaluation(const Setup& setup, const Dataset& data) {
  const RowSplit split = setup.row_split();
  const int64_t stride = evaluation_microbatches(setup.layout()) * split.micro * split.ranks;
  const int64_t rows = rows_to_evaluate(data, setup.settings);
  std::vector<Visit> visits;
  for (int64_t first = 0; first < rows; first += stride)
    visits.push_back({&data, first, std::min(stride, rows - first)});
  return visits;
}

std::vector<Visit> visits_of_run(const Setup& setup, const Datasets& data, const Position& position) {
  const int64_t epoch = data.train->row_count();
  const int64_t end =
      epochs_hold_every_pair(setup.settings) ? round_up(position.rows, epoch) + epoch : INT64_MAX;
  std::vector<Visit> visits;
  int64_t taken = 0;
  for (int64_t step = position.step; step < setup.settings.steps && position.rows + taken < end; ++step) {
    visits.push_back(
        {data.train.get(), position.rows + taken, setup.batch_sizes.at(position.consumed_rows + taken)});
    taken += visits.back().rows;
  }
  for (const Dataset* held_out : {data.valid.get(), data.test.get()}) {
    if (held_out == nullptr) continue;
    const std::vector<Visit> more = visits_of_evaluation(setup, *held_out);
    visits.insert(visits.end(), more.begin(), more.end());
  }
  return visits;
}

Reference::Reference(const Setup& setup, const WeightSource& weights, const Checkpoint* start)
    : setup_(setup), objective_(setup, Masks{}), weights_(&weights) {
  const Settings& settings = setup.settings;
  const std::string at_hand = checksum_of(setup, weights);
  if (start == nullptr) {
    const std::string location = settings.weights.empty() ? setup.source.location() : "";
    origin_ = {location.empty() ? settings.model : location, settings.weights, settings.seed, at_hand};
  } else if (const auto recorded = RunRecord::from_json(start->run()).reference) {
    origin_ = *recorded;
    earlier_run_ = fs::absolute(start->folder() / "..").lexically_normal().parent_path().parent_path();
    if (origin_.checksum != at_hand) weights_ = nullptr;
  } else {
    origin_ = {.model = fs::absolute(start->folder()), .seed = settings.seed};
    reopen();
    origin_.checksum = checksum_of(setup, *reopened_weights_);
  }
}

void Reference::reopen() {
  const Ranks& ranks = setup_.job.ranks;
  reopened_ = std::make_unique<ModelSource>(origin_.model, origin_.weights, ranks);
  const std::optional<AdapterSpec> adapter = adapter_of(setup_.source.config());
  if (adapter != adapter_of(reopened_->config())) reopened_->adapt(adapter);
  reopened_->check_base(ranks, setup_.threads());
  first_then_the_rest(ranks, [&] { reopened_weights_ = reopened_->weights(origin_.seed); });
  weights_ = reopened_weights_.get();
}

uint64_t Reference::scope() const {
  Hasher hasher;
  hasher.add_text(origin_.checksum);
  hasher.add_text(name_of(setup_.settings.precision.value()));
  hasher.add_text(to_text(setup_.source.config().json()));
  return hasher.digest();
}

bool Reference::lacks(const Objective::OwnRows& own) const {
  return std::ranges::any_of(own.microbatches, [&](const Microbatch& batch) {
    return std::ranges::any_of(pair_keys(batch), [&](uint64_t key) { return !scores_->contains(key); });
  });
}

void Reference::prepare(Executor& executor, std::vector<Visit> visits, const Path& run) {
  const Ranks& ranks = setup_.job.ranks;
  for (const Path& folder : {run, earlier_run_}) {
    std::string entries;
    if (!folder.empty()) ranks.on_first([&] { entries = read_entries(reference_path(folder), scope()); });
    add_entries(*scores_, ranks.broadcast(entries));
  }
  executor.set_reference(scores_);

  int64_t known = 0;
  ranks.together([&] {
    known = std::ranges::find_if(visits,
                                 [&](const Visit& visit) {
                                   return lacks(objective_.read(*visit.data, visit.first, visit.rows));
                                 }) -
            visits.begin();
  });
  visits.erase(visits.begin(), visits.begin() + ranks.smallest(known));
  pending_ = std::move(visits);
  if (pending_.empty()) return;

  if (weights_ == nullptr) {
    try {
      reopen();
      if (checksum_of(setup_, *reopened_weights_) != origin_.checksum) refuse("it holds other weights now.");
    } catch (const InputError& error) {
      refuse(
          "some pairs have no score yet under the reference, {}, which dpo began with: {}\nPut it back; or, "
          "for a new reference, start a new `out` with this run as its `model`.",
          name_for_messages(origin_.model), error.what());
    }
  }
  ranks.together([&] { executor.params().load(weights_state, *weights_, setup_.threads()); });
}

bool Reference::complete(Executor& executor, const Path& run, bool may_stop) {
  const Ranks& ranks = setup_.job.ranks;
  std::optional<File> file;
  ranks.on_first([&] {
    if (run.empty()) return;
    // Anew, so that what follows a torn entry lies in its place.
    write_file_atomically(reference_path(run), reference_header(scope()) + to_entries(*scores_));
    file = File::append(reference_path(run));
  });
  reopened_weights_.reset();
  reopened_.reset();
  weights_ = nullptr;
  if (pending_.empty()) return true;

  log_info("scoring the pairs under the reference, {}", name_for_messages(origin_.model));
  if (may_stop) note_stage("the reference's pass");
  executor.set_reference(nullptr);
  const std::optional<double> limit = setup_.settings.stop.after;
  double longest = 0;
  size_t done = 0;
  for (const Visit& visit : pending_) {
    const bool must_stop = !stop_signal().empty() || (limit && process_seconds() + 2 * longest > *limit);
    if (may_stop && done > 0 && on_any(ranks, must_stop)) break;
    const Stopwatch clock;
    const std::string status = fmt::format("the reference: batch {} of {}", ++done, pending_.size());
    set_status_line(status);
    note_action(status);
    Objective::OwnRows own = objective_.read(*visit.data, visit.first, visit.rows);
    if (!on_any(ranks, lacks(own))) continue;
    executor.evaluate(objective_.batch_of(std::move(own)).input);

    PairScores fresh;
    for (const std::string& entries : ranks.all_gather(to_entries(executor.scores())))
      add_entries(fresh, entries);
    std::erase_if(fresh, [&](const auto& entry) { return scores_->contains(entry.first); });
    check_finite(fresh, origin_.model);
    if (file) file->write(to_entries(fresh));
    scores_->merge(fresh);
    longest = std::max(longest, clock.seconds());
  }
  set_status_line("");
  if (file) file->sync();
  executor.set_reference(scores_);
  if (done == pending_.size()) return true;
  if (run.empty()) fail("the run was stopped before its first step, and without `out` nothing was saved.");
  log_info("stopped after {} of the reference's {} batches, which are kept.", done, pending_.size());
  return false;
}

}  // namespace yoke
