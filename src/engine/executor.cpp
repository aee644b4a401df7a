#include "engine/executor.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "engine/muon.h"
#include "engine/replayer.h"
#include "engine/unit_costs.h"
#include "engine/update.h"
#include "ops/largest.h"

namespace yoke {
namespace {

StepShape shape_of(const Model& model, const Layout& layout, const ExecutorOptions& options) {
  return {.layout = layout,
          .stages = balance_stages(unit_costs(model, options.seq_len, options.recompute), layout),
          .tied = model.is_tied(),
          .recompute = options.recompute,
          .offload_activations = offloads(options.offload, Offload::activations)};
}

bool trains_embedding(const Model& model) {
  return std::ranges::any_of(model.params(), [](const Parameter& parameter) {
    return parameter.spec.unit == Model::embedding_unit && !parameter.spec.is_frozen;
  });
}

bool uses_muon(const ExecutorOptions& options) {
  return options.optimizer && options.optimizer->name == OptimizerKind::muon;
}

Group* unless_alone(Group& group) { return group.size() > 1 ? &group : nullptr; }

}  // namespace

Executor::Executor(const JsonValue& config, Device& device, Mesh mesh, const ExecutorOptions& options)
    : device_(device),
      mesh_(std::move(mesh)),
      options_(options),
      model_(make_model(config)),
      optimizer_(options.optimizer ? make_optimizer(*options.optimizer) : nullptr),
      shape_(shape_of(*model_, mesh_.layout(), options)),
      params_(*model_, device, mesh_, shape_.stages,
              {.precision = options.precision,
               .trainable = optimizer_ != nullptr,
               .optimizer_states = optimizer_ ? optimizer_->state_names() : std::vector<std::string>{},
               .offload_states = offloads(options.offload, Offload::optimizer),
               .decay_embedding = options.optimizer && options.optimizer->decay_embedding,
               .muon = uses_muon(options)}),
      balancer_(*model_, options.balancing, options.assumed_load),
      trains_embedding_(trains_embedding(*model_)),
      loss_(options.task, options.beta),
      totals_(Tensor::empty(device, 1, 2 + balancer_.tally_size() + loss_.extra_totals(), DType::f64)) {}

Executor::~Executor() = default;

StepShape Executor::step_shape(int64_t microbatches) const {
  StepShape shape = shape_;
  shape.microbatches = microbatches;
  return shape;
}

void Executor::use_graphs(GraphUse use, LeastOverRanks least) {
  if (use == GraphUse::off) return;
  if (const std::string obstacle = obstacle_to_replay(use, device_, *model_, mesh_, options_);
      !obstacle.empty()) {
    YOKE_CHECK(use != GraphUse::on);
    if (!device_.info().on_host) log_info("graph: steps run eagerly, because {}.", obstacle);
    return;
  }
  YOKE_CHECK(mesh_.fabric() == nullptr || least);
  const auto start_step = [this](const StepInput& input) {
    start(training_actions(step_shape(input.microbatches), mesh_.place().stage), input, {});
  };
  const auto abandon = [this] {
    in_flight_.clear();
    params_.free_gradients();
  };
  replayer_ = std::make_unique<Replayer>(
      static_cast<GpuDevice&>(device_), use,
      Replayer::Steps{start_step, abandon, shape_.stages.units(), token_ranks(), options_.optimizer.value()},
      std::move(least));
}

StepResult Executor::train(const StepInput& input) {
  if (!replay(input))
    return run(training_actions(step_shape(input.microbatches), mesh_.place().stage), input);
  StepResult result = finish(input, /*has_updated=*/true);
  result.was_replayed = true;
  return result;
}

bool Executor::replay(const StepInput& input) {
  if (!replayer_) return false;
  std::string_view need;
  for (const ActionObserver* observer : observers_) {
    if (need.empty()) need = observer->need_for_actions();
  }
  if (!replayer_->launch(input, need)) return false;
  for (ActionObserver* observer : observers_) observer->begins({Act::update});
  for (ActionObserver* observer : observers_) observer->ends({Act::update});
  return true;
}

StepResult Executor::assess(const StepInput& input) {
  return run(evaluation_actions(step_shape(input.microbatches), mesh_.place().stage), input);
}

StepResult Executor::run(std::span<const Action> actions, const StepInput& input) {
  start(actions, input, observers_);
  return finish(input, !actions.empty() && actions.back().act == Act::update);
}

void Executor::start(std::span<const Action> actions, const StepInput& input,
                     std::span<ActionObserver* const> observers) {
  for (Parameter& parameter : model_->params()) parameter.largest_is_known = false;
  in_flight_.clear();
  loss_.begin_step();
  device_.kernels().zero(totals_.view());
  for (const Action& action : actions) {
    for (ActionObserver* observer : observers) observer->begins(action);
    perform(action, input);
    for (ActionObserver* observer : observers) observer->ends(action);
  }
  YOKE_CHECK(in_flight_.empty());
}

StepResult Executor::finish(const StepInput& input, bool has_updated) {
  const std::vector<double> totals = totals_.download<double>();
  const LossFigures figures = loss_.figures(totals[1], std::span(totals).last(loss_.extra_totals()),
                                            loss_.divisor(input.targets, input.rows));
  StepResult result{
      .loss = figures.loss, .grad_norm = std::sqrt(totals[0]), .preferences = figures.preferences};
  if (!has_updated) return result;
  const std::span<const double> counted = std::span(totals).subspan(2, balancer_.tally_size());
  result.experts = balancer_.figures(counted, input.rows);
  if (std::isfinite(result.grad_norm)) balancer_.update_biases(counted);
  return result;
}

void Executor::perform(const Action& action, const StepInput& input) {
  const int64_t unit = action.unit;
  const auto batch = [&]() -> InFlight& { return in_flight_.at(action.microbatch); };
  const auto pass = [&](int64_t later = 0) -> Pass& { return batch().passes[unit + later]; };
  const auto room = [&] {
    return Tensor::empty(device_, batch().tokens.own_count(), model_->shape().dim,
                         activation_type(options_.precision));
  };
  switch (action.act) {
    case Act::load:
      return load(action.microbatch, input);
    case Act::unload:
      in_flight_.erase(action.microbatch);
      return;

    case Act::forward:
      return forward(batch(), unit, action.keep, input);
    case Act::recompute:
      prepare(pass(), unit);
      batch().tokens.router_duties = balancer_.duties(input.rows, {});
      record_unit(batch(), unit, std::exchange(pass().kept_input, {}), input);
      return;
    case Act::backward:
    case Act::backward_inputs:
      return backward(batch(), unit, action.act == Act::backward_inputs);
    case Act::backward_weights:
      prepare_backward(pass(), unit);
      return pass().tape.run_weight_tasks();

    case Act::receive:
      pass().input = Parcel::along(mesh_[Axis::from_previous], room());
      return;
    case Act::send:
      pass().sent_output = Parcel::along(mesh_[Axis::to_next], pass(1).input.take());
      return;
    case Act::receive_gradient:
      pass().output_gradient = Parcel::along(mesh_[Axis::from_next], room());
      return;
    case Act::send_gradient:
      pass().sent_gradient = Parcel::along(mesh_[Axis::to_previous], pass(-1).output_gradient.take());
      return;
    case Act::await_send:
      pass().sent_output.take();
      return;
    case Act::await_send_gradient:
      pass().sent_gradient.take();
      return;

    case Act::offload:
      return pass().tape.held().start_out();
    case Act::evict:
      return pass().tape.held().finish_out();
    case Act::fetch:
      return pass().tape.held().start_in();

    case Act::gather:
      return params_.with_bucket(unit, &Bucket::gather);
    case Act::release:
      return params_.with_bucket(unit, &Bucket::release);
    case Act::allot:
      return params_.with_bucket(unit, &Bucket::allot);
    case Act::reduce:
      return params_.with_bucket(unit, &Bucket::reduce);
    case Act::settle:
      return params_.with_bucket(unit, &Bucket::settle);
    case Act::sum_replicas:
      return params_.with_bucket(unit, &Bucket::sum_replicas);

    case Act::sum_copies:
      return params_.sum_copies();
    case Act::sum_loss:
      return sum_losses();
    case Act::update:
      update(input);
      return params_.free_gradients();
  }
}

TokenRanks Executor::token_ranks() const {
  return {unless_alone(mesh_[Axis::tensor]), unless_alone(mesh_[Axis::context])};
}

void Executor::load(int64_t microbatch, const StepInput& input) {
  Microbatch whole = input.microbatch(microbatch);
  Head head(options_.task, whole, token_ranks());
  Sequences tokens(device_, std::move(whole), loss_.allows_dropout() ? input.dropout_key : std::nullopt,
                   token_ranks());
  if (input.late != nullptr) tokens.late_key = std::bind_front(&LateArguments::dropout_key, input.late);
  in_flight_.emplace(microbatch, InFlight{std::move(head), std::move(tokens)});
}

void Executor::prepare(Pass& pass, int64_t unit) {
  params_.with_bucket(unit, &Bucket::await_gather);
  pass.tape.held().finish_in();
}

void Executor::prepare_backward(Pass& pass, int64_t unit) {
  prepare(pass, unit);
  params_.with_bucket(unit, &Bucket::open_gradients);
  if (unit == Model::embedding_unit) params_.with_bucket(shape_.tied_bucket(), &Bucket::open_gradients);
}

void Executor::forward(InFlight& batch, int64_t unit, Keep keep, const StepInput& input) {
  Pass& pass = batch.passes[unit];
  const bool is_head = unit == model_->head_unit();
  prepare(pass, unit);
  if (is_head || unit == Model::embedding_unit)
    params_.with_bucket(shape_.tied_bucket(), &Bucket::await_gather);
  if (is_head && keep == Keep::tape) {
    params_.with_bucket(shape_.tied ? shape_.tied_bucket() : unit, &Bucket::open_gradients);
  }

  if (keep != Keep::nothing) batch.tokens.router_duties = balancer_.duties(input.rows, tallies());
  Tensor x = pass.input.take();
  if (keep == Keep::input) {
    pass.kept_input = x;
    pass.tape.holds(x);
  }
  batch.passes[unit + 1].input = Parcel(keep == Keep::tape ? record_unit(batch, unit, std::move(x), input)
                                                           : run_unit(batch, unit, x, input));
}

// Each unit's tape starts from a leaf of its own, so that units can be dropped, repeated or sent elsewhere.
Tensor Executor::record_unit(InFlight& batch, int64_t unit, Tensor x, const StepInput& input) {
  if (unit == Model::embedding_unit && !trains_embedding_) return run_unit(batch, unit, x, input);
  Pass& pass = batch.passes[unit];
  pass.tape = Tape(options_.recompute == Recompute::selective);
  // A frozen embedding needs no gradient, but on another stage it waits for one.
  const bool ends_backward = !trains_embedding_ && unit == Model::block_unit(0) &&
                             shape_.stages.run_of(unit) == shape_.stages.run_of(Model::embedding_unit);
  if (!ends_backward) pass.input_node = x.node = std::make_shared<TapeNode>();
  const Tape::Recording recording(pass.tape);
  Tensor y = run_unit(batch, unit, x, input);
  pass.output_node = std::exchange(y.node, nullptr);
  return y;
}

Tensor Executor::run_unit(const InFlight& batch, int64_t unit, const Tensor& x, const StepInput& input) {
  const Sequences& tokens = batch.tokens;
  const NotingLargest noting(is_fp8(options_.precision));
  if (unit == Model::embedding_unit) return model_->embed(tokens);
  if (unit < model_->head_unit()) return model_->block(unit - Model::block_unit(0), x, tokens);
  batch.head.run(*model_, x, tokens, loss_.duties(loss_sum(), loss_.divisor(input.targets, input.rows)));
  return {};
}

void Executor::backward(InFlight& batch, int64_t unit, bool defer_weights) {
  Pass& pass = batch.passes.at(unit);
  prepare_backward(pass, unit);
  if (Tensor dy = pass.output_gradient.take(); pass.output_node) pass.output_node->grad = std::move(dy);
  pass.tape.backward(defer_weights);
  if (!pass.input_node) return;
  batch.passes[unit - 1].output_gradient = Parcel(std::exchange(pass.input_node->grad, {}));
}

void Executor::sum_over_world(View value) const {
  Group& world = mesh_[Axis::world];
  world.wait(world.all_reduce(value));
}

void Executor::sum_losses() {
  const int64_t extra = loss_.extra_totals();
  loss_.write_extra_totals(device_, totals_.view().slice_cols(totals_.cols() - extra, extra));
  sum_over_world(totals_.view().slice_cols(1, totals_.cols() - 1));
}

void Executor::update(const StepInput& input) {
  YOKE_CHECK(options_.optimizer.has_value());
  params_.add_squared_norm(squared_norm());
  sum_over_world(squared_norm());
  device_.await_snapshot();  // A save may still be copying the weights out.
  const Update common{
      .squared_norm = squared_norm(),
      .clip = static_cast<float>(options_.optimizer->clip),
      .lr = static_cast<float>(input.lr),
      .weight_decay = static_cast<float>(input.weight_decay.value_or(options_.optimizer->weight_decay)),
      .late_rates = input.late != nullptr ? input.late->rates() : nullptr};
  const EmbeddingRate embedding{static_cast<float>(input.embedding_lr.value_or(input.lr)),
                                input.late != nullptr ? input.late->embedding_rates() : nullptr};
  if (uses_muon(options_))
    orthogonalize_gradients(params_, mesh_, common, activation_type(options_.precision), *options_.optimizer);
  update_spans(params_, *optimizer_, common, embedding, input.update_number);
}

}  // namespace yoke
