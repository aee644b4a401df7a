#include "engine/unit_costs.h"

#include "models/mixture.h"

namespace yoke {

std::vector<double> unit_costs(const Model& model, int64_t seq_len, Recompute recompute) {
  const ModelShape& shape = model.shape();
  // Causal attention's products count twice: it forms its scores again, and runs further from the peak.
  std::vector<int64_t> block_products(
      shape.layers, shape.recurrent ? 0 : seq_len * (shape.heads.q_cols() + shape.heads.out_cols()));
  std::vector<int64_t> frozen_products(shape.layers);
  for (const Parameter& parameter : model.params()) {
    const int64_t layer = parameter.spec.unit - Model::block_unit(0);
    if (layer < 0 || layer >= shape.layers) continue;
    (parameter.spec.is_frozen ? frozen_products : block_products)[layer] +=
        active_size(parameter.spec, model.mixture());
  }
  // A multiply-add is two operations, and the backward pass is two forward passes: one, of a frozen matrix.
  const auto cost = [](int64_t products, int passes) { return 2.0 * passes * static_cast<double>(products); };
  std::vector<double> costs = {cost(shape.dim, 1)};
  const int passes = recompute == Recompute::full ? 4 : 3;
  for (int64_t layer = 0; layer < shape.layers; ++layer)
    costs.push_back(cost(block_products[layer], passes) + cost(frozen_products[layer], passes - 1));
  costs.push_back(cost(shape.vocab * shape.dim, model.params().front().spec.is_frozen ? 2 : 3));
  return costs;
}

}  // namespace yoke
