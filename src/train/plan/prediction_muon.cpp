#include "train/plan/prediction_muon.h"

#include <algorithm>

#include "engine/muon.h"

namespace yoke {
namespace {

constexpr int64_t wide = 4;  // The bytes of an f32.

// As optim/muon.cpp does it, for a matrix whose sides are `least` and `most`.
double seconds_to_orthogonalize(int64_t least, int64_t most, const ExecutorOptions& options,
                                const Prices& prices) {
  const int64_t working = size_of(activation_type(options.precision));
  const auto product = [&](int64_t m, int64_t n, int64_t k) {
    return prices.kernel({.kind = KernelWork::Kind::product,
                          .bytes = static_cast<double>((m + n) * k * working + m * n * wide),
                          .flops = 2 * static_cast<double>(m * n) * static_cast<double>(k),
                          .type = activation_type(options.precision),
                          .sides = {m, n, k}});
  };
  const auto pass = [&](int64_t size) {
    return prices.kernel({.bytes = static_cast<double>(2 * size * wide)});
  };
  const double passes = (working < wide ? 2 : 1) * (pass(least * most) + 2 * pass(least * least));
  const double iteration =
      product(least, least, most) + product(least, least, least) + product(least, most, least) + passes;
  constexpr double passes_around = 9;  // For the momentum, the copies, the norm and the gain.
  return static_cast<double>(options.optimizer->ns_steps) * iteration + passes_around * pass(least * most);
}

}  // namespace

void add_muon(PricedUnit& priced, int64_t unit, const Model& model, const PlannedStep& step,
              const Prices& prices) {
  const Layout& layout = step.layout;
  const auto spread = [&](Axis axis) { return prices.spread_of(layout.members(axis, 0)); };
  const Spread tensor = spread(Axis::tensor);
  for (const bool experts : {false, true}) {
    const Spread shards = spread(experts ? Axis::expert_shards : Axis::shards);
    const Spread replicas = spread(experts ? Axis::expert_replicas : Axis::replicas);
    double shard_bytes = 0;  // Of the matrices, in fp32.
    double count = 0;
    double compute = 0;
    double communication = 0;
    for (const Parameter& parameter : model.params()) {
      const ParamSpec& spec = parameter.spec;
      if (spec.unit != unit || !takes_muon(spec) || (spec.split == Split::experts) != experts) continue;
      const double own = experts ? 1.0 / (layout.expert * layout.expert_tensor) : 1;
      const bool is_divided = !experts && spec.split != Split::none && tensor.ranks > 1;
      for (const HfPart& matrix : spec.hf_parts) {
        const auto [least, most] = std::minmax(matrix.rows, spec.cols);
        const int64_t whole = least * most * wide;
        const int64_t part = is_divided ? whole / tensor.ranks : whole;
        count += own;
        shard_bytes += own * static_cast<double>(part) / shards.ranks;
        compute += own * seconds_to_orthogonalize(least, most, step.options, prices);
        communication += own * 2 * prices.gather(shards, static_cast<double>(part));
        if (is_divided) communication += prices.all_reduce(tensor, static_cast<double>(whole));
        // Two forms of the matrix, and three of its Gram matrix.
        priced.update_peak =
            std::max(priced.update_peak, (is_divided ? part : 0) + 2 * whole + 3 * least * least * wide);
      }
    }
    // Shard ranks and replicas take turns, as far as their stage has matrices for them.
    const double on_stage = count * static_cast<double>(model.shape().layers) / layout.pipeline;
    const double takers = std::clamp<double>(on_stage, 1, shards.ranks * replicas.ranks);
    priced.bucket.update += compute / takers;
    priced.bucket.update_copies += communication / takers;
    if (count > 0) priced.bucket.update_copies += prices.all_reduce(replicas, shard_bytes);
    // They have no variance.
    (offloads(step.options.offload, Offload::optimizer) ? priced.bucket.offloaded
                                                        : priced.bucket.optimizer) -=
        static_cast<int64_t>(shard_bytes);
  }
}

}  // namespace yoke
