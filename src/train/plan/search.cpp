// There are far too many combinations to estimate them all. Each shape is first given the cheapest savers of
// memory that make it fit. The best shapes are then improved one setting at a time, and the best of all are
// rehearsed in full.
#include "train/plan/search.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <set>
#include <tuple>

#include "train/memory_fit.h"

namespace yoke {
namespace {

constexpr int spare_shapes = 10;  // They are improved too, because a first estimate can put them too low.
constexpr size_t most_shapes = 2000;
constexpr size_t most_hopeless_shapes = 50;
// Among more, those that cannot beat the best so far are passed over.
constexpr size_t few_shapes = 50;
// Less is no reason for a less plain setting.
constexpr double least_gain = 0.002;
// The bus and the host's memory have other users, so offloading must gain more.
constexpr double least_gain_by_offloading = 0.05;
// The share of a bubble that the best schedule leaves.
constexpr double least_bubble = 1.0 / 3;

auto shape_of(const Choice& choice) {
  const ParallelSettings& p = choice.parallel;
  return std::tuple(p.tensor, p.pipeline, p.context, p.expert);
}

// All but the sizes that only tune it.
auto style_of(const Choice& choice) {
  return std::tuple(shape_of(choice), choice.parallel.shard, choice.parallel.schedule, choice.recompute,
                    choice.offload);
}

auto key_of(const Choice& choice) {
  return std::tuple(style_of(choice), choice.parallel.shard_group, choice.parallel.chunks, choice.micro);
}

int64_t room_in(int64_t bytes) { return static_cast<int64_t>(usable_share * static_cast<double>(bytes)); }

class Search {
 public:
  Search(const PlanRequest& request, Predictor& predictor)
      : request_(request), predictor_(predictor), choices_(request) {}

  // The best that a first look finds for each shape that fits, the most promising first.
  std::vector<const Candidate*> screen(bool all_shapes, bool stop_at_first) {
    std::vector<Choice> shapes = choices_.shapes(all_shapes);
    std::ranges::stable_sort(shapes, {}, [&](const Choice& shape) { return least_rows(shape); });
    // Then nothing fits, and the search is only for the nearest.
    const bool is_hopeless = request_.devices < fewest_devices(request_);
    shapes.resize(std::min(shapes.size(), is_hopeless ? most_hopeless_shapes : most_shapes));
    std::vector<const Candidate*> found;
    double best = std::numeric_limits<double>::max();
    double row_seconds = best;
    for (const Choice& shape : shapes) {
      if (!found.empty() &&
          (stop_at_first || (shapes.size() > few_shapes && least_rows(shape) * row_seconds > best)))
        break;
      const Candidate* candidate = first_look(shape);
      if (candidate == nullptr) continue;
      found.push_back(candidate);
      best = std::min(best, candidate->seconds());
      row_seconds = std::min(row_seconds, candidate->prediction.time.compute / whole_rows(shape));
    }
    std::ranges::stable_sort(found, {}, [](const Candidate* candidate) {
      return candidate->seconds() - (1 - least_bubble) * candidate->prediction.time.bubble;
    });
    return found;
  }

  void improve(const Candidate* best) {
    for (const Candidate* before = nullptr; before != best;) {
      before = best;
      for (const auto vary : {&Choices::each_schedule, &Choices::each_shard, &Choices::each_shard_group,
                              &Choices::each_offload}) {
        for (const Choice& other : (choices_.*vary)(best->choice)) best = better(best, made_to_fit(other));
      }
      for (const Choice& other : choices_.each_recompute(best->choice)) best = better(best, grown(other));
    }
    winners_.push_back(best);
  }

  std::vector<Candidate> confirm(int count) {
    // Other styles of the same shapes make up the number, and stand in where an estimate was too kind.
    std::vector<const Candidate*> order = winners_;
    std::ranges::stable_sort(order, {}, &Candidate::seconds);
    const auto winners = std::ssize(order);
    for (const auto& [key, candidate] : estimates_) {
      const bool offloads_more = winners > 0 && candidate.choice.offload > order.front()->choice.offload;
      if (fits(candidate) && !offloads_more) order.push_back(&candidate);
    }
    std::ranges::stable_sort(order.begin() + winners, order.end(), {}, &Candidate::seconds);

    std::vector<Candidate> confirmed;
    std::set<decltype(style_of({}))> styles;
    int misses = 0;
    for (const Candidate* estimate : order) {
      if (std::ssize(confirmed) == count || (misses > count && !confirmed.empty())) break;
      if (styles.contains(style_of(estimate->choice))) continue;
      const Candidate candidate = rehearsed(estimate->choice);
      misses += fits(candidate) ? 0 : 1;
      if (!fits(candidate)) continue;
      styles.insert(style_of(candidate.choice));
      confirmed.push_back(candidate);
    }
    std::ranges::stable_sort(confirmed, {}, &Candidate::seconds);
    return confirmed;
  }

  Candidate nearest() {
    const auto excess = [](const auto& entry) { return entry.second.excess; };
    return rehearsed(std::ranges::min_element(estimates_, {}, excess)->second.choice);
  }

  void assume_level_loads() { level_loads_ = true; }

 private:
  bool fits(const Candidate& candidate) const {
    return (level_loads_ ? candidate.excess : candidate.uneven_excess) <= 0;
  }

  // Either may be null.
  static const Candidate* better(const Candidate* known, const Candidate* other) {
    if (known == nullptr || other == nullptr) return known != nullptr ? known : other;
    const double gain = other->choice.offload > known->choice.offload ? least_gain_by_offloading : least_gain;
    return other->seconds() < (1 - gain) * known->seconds() ? other : known;
  }

  // The work of the busiest device, in rows through the whole model.
  double whole_rows(const Choice& shape) const {
    return static_cast<double>(choices_.rank_rows(shape) * choices_.data_ranks(shape)) / request_.devices;
  }

  // With the bubble of a good schedule too.
  double least_rows(const Choice& shape) const {
    return whole_rows(shape) * (1 + least_bubble * static_cast<double>(shape.parallel.pipeline - 1) /
                                        static_cast<double>(choices_.rank_rows(shape)));
  }

  const Candidate* first_look(const Choice& shape) {
    const Candidate* best = made_to_fit(shape);
    if (best != nullptr && best->choice.recompute == shape.recompute) return best;
    const Choice sharded = choices_.each_shard(shape).back();
    const std::vector<Choice> groups = choices_.each_shard_group(sharded);
    const Candidate* over_all = made_to_fit(groups.front());
    if (over_all != nullptr) best = better(better(best, over_all), made_to_fit(groups[groups.size() / 2]));
    if (best == nullptr) best = made_to_fit(choices_.each_offload(sharded).back());
    return best;
  }

  // With the least recomputation that fits. Null if none does.
  const Candidate* made_to_fit(const Choice& choice) {
    const std::vector<Choice> ways = choices_.each_recompute(choices_.each_micro(choice).front());
    if (!fits(estimated(ways.front())) && !fits(estimated(ways.back()))) return nullptr;
    return grown(*std::ranges::find_if(ways, [&](const Choice& way) { return fits(estimated(way)); }));
  }

  // With microbatches as large as pays. Null if the smallest do not fit.
  const Candidate* grown(const Choice& choice) {
    const Candidate* best = nullptr;
    for (const Choice& larger : choices_.each_micro(choice)) {
      const Candidate& candidate = estimated(larger);
      if (!fits(candidate) || better(best, &candidate) == best) break;
      best = &candidate;
    }
    return best;
  }

  const Candidate& estimated(const Choice& choice) {
    const auto key = key_of(choice);
    if (!estimates_.contains(key)) estimates_.emplace(key, judged(choice, &Predictor::estimate));
    return estimates_.at(key);
  }

  Candidate rehearsed(const Choice& choice) { return judged(choice, &Predictor::predict); }

  Candidate judged(const Choice& choice, Prediction (Predictor::*predict)(const PlannedStep&)) {
    const PlannedStep step = choices_.step_of(choice);
    const Prediction prediction = (predictor_.*predict)(step);
    const MemoryPrediction& memory = prediction.memory;
    const Hardware& hardware = request_.hardware;
    const auto excess = [&](int64_t peak) {
      // What a CPU offloads stays in its own memory.
      if (hardware.kind == "cpu") return peak + memory.host - room_in(hardware.memory_bytes);
      const int64_t on_device = peak - room_in(hardware.memory_bytes);
      return memory.host == 0 ? on_device
                              : std::max(on_device, memory.host - room_in(hardware.host_memory_bytes));
    };
    return {choice, step, prediction, excess(memory.peak), excess(uneven_peak(step.layout, memory))};
  }

  // Memory follows the load, from the level one to the worst.
  int64_t uneven_peak(const Layout& layout, const MemoryPrediction& memory) const {
    if (!layout.divides_experts()) return memory.peak;
    const MixtureShape& mixture = request_.source.model().mixture();
    const double worst_load =
        std::min<double>(layout.expert * layout.expert_tensor,
                         static_cast<double>(mixture.experts) / static_cast<double>(mixture.picks));
    if (worst_load <= uneven_load) return memory.worst_peak;
    return memory.peak + std::llround(static_cast<double>(memory.worst_peak - memory.peak) *
                                      (uneven_load - 1) / (worst_load - 1));
  }

  const PlanRequest& request_;
  Predictor& predictor_;
  Choices choices_;
  bool level_loads_ = false;
  std::map<decltype(key_of({})), Candidate> estimates_;
  std::vector<const Candidate*> winners_;
};

}  // namespace

Plan make_plan(const PlanRequest& request, Predictor& predictor, int count) {
  Search search(request, predictor);
  const auto attempt = [&](bool all_shapes) {
    std::vector<const Candidate*> shapes = search.screen(all_shapes, false);
    shapes.resize(std::min<size_t>(shapes.size(), count + spare_shapes));
    for (const Candidate* shape : shapes) search.improve(shape);
    // A better layout than the first by its estimate may be among the next few.
    std::vector<Candidate> layouts = search.confirm(std::max(count, usual_layouts_shown));
    layouts.resize(std::min<size_t>(layouts.size(), count));
    return layouts;
  };
  Plan plan{attempt(false)};
  if (plan.layouts.empty()) plan.layouts = attempt(true);
  if (plan.layouts.empty() && request.source.model().mixture().experts > 0) {
    search.assume_level_loads();
    plan.layouts = attempt(true);
  }
  if (!plan.layouts.empty()) return plan;
  const Candidate nearest = search.nearest();
  if (nearest.excess <= 0) return {{nearest}};
  return {{}, nearest};
}

std::optional<Candidate> any_that_fits(const PlanRequest& request, Predictor& predictor) {
  if (request.devices < fewest_devices(request)) return std::nullopt;
  Search search(request, predictor);
  const std::vector<const Candidate*> found = search.screen(false, true);
  return found.empty() ? std::nullopt : std::optional(*found.front());
}

int64_t fewest_devices(const PlanRequest& request) {
  const Settings& settings = request.settings;
  const int64_t weights = size_of(activation_type(settings.precision.value()));
  const int64_t state = settings.optimizer.name == OptimizerKind::sgd         ? 0
                        : settings.optimizer.name == OptimizerKind::adamw8bit ? 2
                        : settings.optimizer.name == OptimizerKind::muon      ? 4
                                                                              : 8;
  const bool offloads =
      request.hardware.kind != "cpu" && (!settings.given("offload") || settings.offload != Offload::none);
  const int64_t each = request.training ? weights + size_of(DType::f32) + (offloads ? 0 : state) : weights;
  int64_t bytes = 0;
  for (const Parameter& parameter : request.source.model().params()) {
    const ParamSpec& spec = parameter.spec;
    if (!spec.is_buffer)
      bytes += spec.is_nf4 ? spec.size() / 2 : spec.size() * (spec.is_frozen ? weights : each);
  }
  return bytes / std::max<int64_t>(room_in(request.hardware.memory_bytes), 1);
}

}  // namespace yoke
