#include "train/plan/prediction_units.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/numbers.h"
#include "engine/rehearsal.h"
#include "ops/largest.h"

namespace yoke {
namespace {

// One rank's time.
struct Clock {
  double now = 0;
  TimePrediction spent;

  void compute(double seconds) {
    now += seconds;
    spent.compute += seconds;
  }
  void wait_until(double end) {
    spent.communication += std::max(end - now, 0.0);
    now = std::max(now, end);
  }
  TimePrediction lap() { return std::exchange(spent, {}); }
};

// It moves nothing, and takes the time that moving would.
class TimedGroup final : public Group {
 public:
  TimedGroup(std::vector<int> members, int position, const Prices& prices, Clock& clock)
      : members_(std::move(members)),
        rank_(static_cast<int>(std::ranges::find(members_, position) - members_.begin())),
        spread_(prices.spread_of(members_)),
        prices_(prices),
        clock_(clock) {}

  int rank() const override { return rank_; }
  int size() const override { return spread_.ranks; }
  Ticket all_reduce(View values) override { return start(prices_.all_reduce(spread_, bytes_in(values))); }
  Ticket reduce_scatter(View, View whole) override { return start(prices_.gather(spread_, bytes_in(whole))); }
  Ticket all_gather(View whole, View) override { return start(prices_.gather(spread_, bytes_in(whole))); }
  Ticket exchange(std::span<const Message> sends, std::span<const Message> receives) override {
    return start(std::max(seconds_of(sends), seconds_of(receives)));
  }
  void wait(Ticket ticket) override { clock_.wait_until(ends_[ticket]); }

 private:
  double seconds_of(std::span<const Message> messages) const {
    const int own_node = prices_.node_of(members_[rank_]);
    double near = 0;
    double far = 0;
    for (const auto& [peer, data] : messages)
      (prices_.node_of(members_[peer]) == own_node ? near : far) += bytes_in(data);
    return prices_.messages(near, far);
  }

  Ticket start(double seconds) {
    ends_.push_back(std::max(ends_.back(), clock_.now) + seconds);
    if (!prices_.overlaps()) clock_.wait_until(ends_.back());
    return std::ssize(ends_) - 1;
  }

  std::vector<int> members_;
  int rank_;
  Spread spread_;
  const Prices& prices_;
  Clock& clock_;
  std::vector<double> ends_ = {0};  // By ticket.
};

class TimedFabric final : public Fabric {
 public:
  TimedFabric(int position, const Prices& prices, Clock& clock)
      : position_(position), prices_(prices), clock_(clock) {}

  std::string description() const override { return "a rehearsal"; }
  std::shared_ptr<Group> make_group(std::span<const int> members, Peers) override {
    return std::make_shared<TimedGroup>(std::vector(members.begin(), members.end()), position_, prices_,
                                        clock_);
  }

 private:
  int position_;
  const Prices& prices_;
  Clock& clock_;
};

// The first of two stages, with no more data ranks than divide the experts. Its last rank has the largest
// shares, and closes each ring.
Mesh mesh_for_one_unit(const Layout& whole, const Prices& prices, Clock& clock) {
  const Layout layout{.data = whole.expert,
                      .tensor = whole.tensor,
                      .pipeline = 2,
                      .context = whole.context,
                      .shard = Shard::none,
                      .key_value_copies = whole.key_value_copies,
                      .expert = whole.expert,
                      .expert_tensor = whole.expert_tensor};
  std::vector<int> ranks(layout.ranks());
  std::iota(ranks.begin(), ranks.end(), 0);
  const int position = layout.ranks() / 2 - 1;
  return Mesh::over(std::make_shared<TimedFabric>(position, prices, clock), layout, ranks, position);
}

Group* unless_alone(Group& group) { return group.size() > 1 ? &group : nullptr; }

}  // namespace

bool defers_weights(const Layout& layout) {
  return layout.schedule == PipelineSchedule::zero_bubble && layout.pipeline > 1;
}

UnitRehearsals::UnitRehearsals(const JsonValue& config, Device& real, const Prices& prices)
    : prices_(prices), device_(real), model_(make_model(config)) {
  std::vector<Example> units(model_->head_unit() + 1);
  for (Parameter& parameter : model_->params()) {
    units[parameter.spec.unit].parameters.push_back(&parameter);
    if (parameter.spec.split == Split::experts) units[parameter.spec.unit].has_experts = true;
    if (model_->is_tied() && &parameter == &model_->output()) units.back().parameters.push_back(&parameter);
  }
  std::map<std::vector<int64_t>, int> known;
  for (int64_t unit = 0; unit < std::ssize(units); ++unit) {
    const bool is_block = unit != Model::embedding_unit && unit != model_->head_unit();
    std::vector<int64_t> traits = {is_block ? model_->block_math(unit - Model::block_unit(0)).window
                                            : -1 - unit};
    for (const Parameter* parameter : units[unit].parameters)
      traits.insert(traits.end(), {parameter->spec.rows, parameter->spec.cols});
    const auto [entry, is_new] = known.emplace(std::move(traits), kind_count());
    units[unit].unit = unit;
    if (is_new) examples_.push_back(units[unit]);
    kinds_.push_back(entry->second);
  }
}

const UnitProfile& UnitRehearsals::profile(int kind, const PlannedStep& step) {
  const Layout& layout = step.layout;
  const ExecutorOptions& options = step.options;
  const bool routes = examples_[kind].has_experts && layout.divides_experts();
  const Key key{kind,
                layout.tensor,
                layout.context,
                routes ? layout.expert : 1,
                routes ? options.assumed_load : 1,
                step.micro_rows,
                options.seq_len,
                options.precision,
                options.optimizer.has_value(),
                options.recompute == Recompute::selective,
                defers_weights(layout)};
  const auto found = profiles_.find(key);
  return found != profiles_.end() ? found->second : profiles_[key] = rehearse_unit(examples_[kind], step);
}

const Microbatch& UnitRehearsals::blank(int64_t rows, int64_t seq_len) {
  Microbatch& batch = blanks_[{rows, seq_len}];
  if (batch.ids.empty()) batch = blank_microbatch(rows, seq_len);
  return batch;
}

void UnitRehearsals::count_elements(UnitProfile& profile, const Example& example) const {
  for (const Parameter* parameter : example.parameters) {
    if (parameter->spec.is_buffer) continue;
    const bool tied = model_->is_tied() && parameter == &model_->output();
    BucketSizes& sizes = tied                                      ? profile.tied
                         : parameter->spec.split == Split::experts ? profile.experts
                                                                   : profile.dense;
    const ParamSpec& spec = parameter->spec;
    int64_t& size = spec.is_nf4 ? sizes.nf4_words : spec.is_frozen ? sizes.frozen_elements : sizes.elements;
    size += round_up((spec.is_nf4 ? parameter->packed : parameter->value).size(), BucketPlan::granule);
  }
}

UnitProfile UnitRehearsals::rehearse_unit(const Example& example, const PlannedStep& step) {
  const ExecutorOptions& options = step.options;
  const int64_t unit = example.unit;
  const int64_t head = model_->head_unit();
  Clock clock;
  const Mesh mesh = mesh_for_one_unit(step.layout, prices_, clock);
  for (Parameter* parameter : example.parameters) parameter->division = {};  // Of an earlier mesh.
  // The first stage has the even runs, and so this unit alone.
  ParamStore store(*model_, device_, mesh, Stages{{0, 0, unit, unit + 1, head + 1}},
                   {.precision = options.precision, .trainable = true});
  for (const int64_t bucket : {unit, head + 1}) store.with_bucket(bucket, &Bucket::allot);
  // All microbatches but the first add to the gradients.
  for (Parameter& parameter : model_->params()) parameter.grad_is_blank = false;
  const Balancer balancer(*model_, options.balancing, options.assumed_load);
  const Tensor totals = Tensor::empty(device_, 1, 1 + balancer.tally_size(), DType::f64);
  const Microbatch& whole = blank(step.micro_rows * sequences_a_row(options.task), options.seq_len);
  const TokenRanks ranks{unless_alone(mesh[Axis::tensor]), unless_alone(mesh[Axis::context])};
  Sequences tokens(device_, whole, options.task == Task::dpo ? std::nullopt : std::optional<uint64_t>(0),
                   ranks);
  tokens.router_duties =
      balancer.duties(step.global_rows, totals.view().slice_cols(1, balancer.tally_size()));

  UnitProfile profile;
  count_elements(profile, example);
  profile.boundary = tokens.own_count() * model_->shape().dim * size_of(activation_type(options.precision));
  const auto boundary = [&] {
    return Tensor::empty(device_, tokens.own_count(), model_->shape().dim,
                         activation_type(options.precision));
  };
  const auto run = [&](const Tensor& x) {
    const NotingLargest noting(is_fp8(options.precision));
    if (unit == Model::embedding_unit) return model_->embed(tokens);
    if (unit < head) return model_->block(unit - Model::block_unit(0), x, tokens);
    Head(options.task, whole, ranks).run(*model_, x, tokens, {.loss_sum = totals.view().slice_cols(0, 1)});
    return Tensor();
  };

  const Pool& pool = device_.pool();
  device_.forget_peak();
  device_.set_listener([&](const KernelWork& work) { clock.compute(prices_.kernel(work)); });
  const auto input_room = [&] { return unit == Model::embedding_unit ? Tensor() : boundary(); };
  if (!options.optimizer) {
    run(input_room());
    profile.forward = clock.lap();
    profile.kept = profile.kept_for_weights = pool.live_bytes();
  } else {
    Tape tape(options.recompute == Recompute::selective);
    const NodeRef input = std::make_shared<TapeNode>();
    NodeRef output;
    {
      Tensor x = input_room();
      x.node = input;
      const Tape::Recording recording(tape);
      output = run(x).node;
    }
    profile.forward = clock.lap();
    profile.kept = pool.live_bytes();
    if (output) output->grad = boundary();
    tape.backward(defers_weights(step.layout));
    input->grad = {};
    profile.backward = clock.lap();
    profile.kept_for_weights = pool.live_bytes();
    tape.run_weight_tasks();
    profile.weights = clock.lap();
  }
  device_.set_listener(nullptr);
  // From the end and not the start, because a rotary table stays, and serves all blocks.
  profile.kept -= pool.live_bytes();
  profile.kept_for_weights -= pool.live_bytes();
  profile.peak = pool.peak_bytes() - pool.live_bytes();
  return profile;
}

}  // namespace yoke
