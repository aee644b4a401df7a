#include "engine/replayer.h"

#include <limits>
#include <stdexcept>
#include <utility>

#include "base/error.h"
#include "base/log.h"

namespace yoke {
namespace {

// A capture costs the host a few steps' launches. After one that served fewer than this, the next waits for
// twice as many equal steps.
constexpr int64_t launches_that_repay = 8;
// Units times microbatches. A graph takes memory for each kernel, and so long a step gains little by it.
constexpr int64_t most_automatic_passes = 4096;

// Of `input`, the capture sees what is in the key, and the tokens. For each number that comes late it gets
// one that is plainly wrong, so that a kernel which took it by value is wrong from the first launch on.
StepInput for_capture(const StepInput& input, std::optional<double> keyed_weight_decay, LateArguments& late) {
  // A new field stops this from compiling, until it has been given its place here or in the key.
  [[maybe_unused]] const auto& [microbatches, microbatch, targets, rows, dropout_key, lr, embedding_lr,
                                weight_decay, update_number, no_late] = input;
  constexpr double poison = std::numeric_limits<double>::quiet_NaN();
  return {.microbatches = microbatches,
          .microbatch = microbatch,
          .targets = 1,
          .rows = rows,
          .dropout_key = dropout_key ? std::optional<uint64_t>(0) : std::nullopt,
          .lr = poison,
          .embedding_lr = poison,
          .weight_decay = keyed_weight_decay.value_or(poison),
          .update_number = 0,
          .late = &late};
}

}  // namespace

std::string obstacle_to_replay(GraphUse use, const Device& device, const Model& model, const Mesh& mesh,
                               const ExecutorOptions& options) {
  if (dynamic_cast<const GpuDevice*>(&device) == nullptr) return "only a GPU has graphs";
  if (options.task == Task::sft) return "with task=sft, the examples' lengths shape every step's kernels";
  if (options.task != Task::pretrain) return "with task=dpo, the host weighs the pairs in mid-step";
  if (model.mixture().layers > 0) return "the host waits for the experts' loads in mid-step";
  if (options.offload != Offload::none) return "offloaded tensors pass through the host's memory in mid-step";
  if (mesh.fabric() == nullptr) return "";
  if (!mesh.fabric()->can_be_captured()) return "the host carries the collectives in mid-step";
  if (mesh.layout().pipeline > 1)
    return "a pipeline's messages must run side by side, which a graph does not promise";
  // Such a capture cannot be tried and given up: the ranks would disagree on the collectives made so far.
  return use == GraphUse::on ? "" : "collectives are captured only with graph=on";
}

Replayer::Captured::Captured(GpuDevice& device, Key its_key, std::span<const WorkGraph::Bytes> uploads)
    : key(std::move(its_key)), graph(device, uploads, LateArguments::table_bytes), arguments(graph.table()) {}

Replayer::Replayer(GpuDevice& device, GraphUse use, Steps steps, Executor::LeastOverRanks least)
    : device_(device), use_(use), steps_(std::move(steps)), least_(std::move(least)) {}

bool Replayer::launch(const StepInput& input, std::string_view hindrance) {
  if (has_failed_) return false;
  if (use_ == GraphUse::automatic && input.microbatches * steps_.units > most_automatic_passes) {
    say_once("a step of this many microbatches runs eagerly, unless graph=on");
    return false;
  }
  std::vector<PackedTokens> tokens;
  tokens.reserve(input.microbatches);
  std::vector<WorkGraph::Bytes> uploads;
  for (int64_t index = 0; index < input.microbatches; ++index) {
    const PackedTokens& packed = tokens.emplace_back(input.microbatch(index), steps_.token_ranks);
    uploads.push_back(std::as_bytes(std::span(packed.fields)));
  }
  const Key key = key_of(input, tokens);
  const auto wish = static_cast<int64_t>(wish_for(key, hindrance));
  const auto way = static_cast<Way>(least_ ? least_(wish) : wish);
  if (way == Way::capture) capture(input, key, uploads);
  if (way == Way::eager || has_failed_) return false;
  captured_->graph.launch(uploads, captured_->arguments.values(input, steps_.optimizer));
  ++captured_->launches;
  return true;
}

Replayer::Key Replayer::key_of(const StepInput& input, std::span<const PackedTokens> tokens) const {
  Key key{.rows = input.rows, .has_dropout = input.dropout_key.has_value(), .tenancy = device_.tenancy()};
  for (const PackedTokens& packed : tokens) key.microbatches.push_back(packed.shape);
  if (steps_.optimizer.coupled_decay)
    key.weight_decay = input.weight_decay.value_or(steps_.optimizer.weight_decay);
  return key;
}

// A step with the last one's key asks the pool for the same pieces and the libraries for the same kernels. So
// it takes no memory from the driver and times no algorithm, neither of which a capture allows.
Replayer::Way Replayer::wish_for(const Key& key, std::string_view hindrance) {
  const std::optional<Key> last = std::exchange(last_key_, key);
  repeats_ = last == key ? repeats_ + 1 : 0;
  if (!hindrance.empty()) {
    say_once(fmt::format("a step runs eagerly while {}", hindrance));
    return Way::eager;
  }
  if (captured_ && captured_->key == key) return Way::replay;
  if (repeats_ >= repeats_wanted_) return Way::capture;
  if (last && (last->microbatches != key.microbatches || last->rows != key.rows))
    say_once(
        "a step runs eagerly when its rows differ from the last one's in number, length, weight or kind");
  if (last && last->weight_decay != key.weight_decay)
    say_once("a step runs eagerly while a coupled weight decay changes");
  return Way::eager;
}

void Replayer::capture(const StepInput& input, const Key& key, std::span<const WorkGraph::Bytes> uploads) {
  if (captured_) repeats_wanted_ = captured_->launches < launches_that_repay ? 2 * repeats_wanted_ : 1;
  captured_.reset();
  const float*& loss_scale = device_.backend().late_loss_scale;
  try {
    captured_ = std::make_unique<Captured>(device_, key, uploads);
    loss_scale = captured_->arguments.loss_scale();
    captured_->graph.capture(
        [&] { steps_.start(for_capture(input, key.weight_decay, captured_->arguments)); });
    loss_scale = nullptr;
    say_once("steady steps are replayed as one graph");
  } catch (const std::runtime_error& error) {
    loss_scale = nullptr;
    captured_.reset();
    has_failed_ = true;
    steps_.abandon();
    std::string_view cause = error.what();
    if (cause.ends_with('.')) cause.remove_suffix(1);
    // A tensor that the capture made and left has never been written.
    if (use_ == GraphUse::on || device_.tenancy() != key.tenancy)
      fail("graph: the step could not be captured: {}. Set graph=off.", cause);
    log_warning("graph: the step could not be captured, so all steps run eagerly: {}.", cause);
  }
}

void Replayer::say_once(const std::string& line) {
  if (said_.insert(line).second) log_info("graph: {}.", line);
}

}  // namespace yoke
