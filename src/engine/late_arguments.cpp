#include "engine/late_arguments.h"

#include <cstring>

#include "base/error.h"
#include "kernels/update_rates.h"

namespace yoke {
namespace {

// The dropout keys follow it.
struct alignas(uint64_t) Front {
  UpdateRates rates;
  UpdateRates embedding_rates;
  float loss_scale = 0;
};

}  // namespace

const float* LateArguments::loss_scale() const { return at<float>(offsetof(Front, loss_scale)); }
const UpdateRates* LateArguments::rates() const { return at<UpdateRates>(offsetof(Front, rates)); }
const UpdateRates* LateArguments::embedding_rates() const {
  return at<UpdateRates>(offsetof(Front, embedding_rates));
}

const uint64_t* LateArguments::dropout_key(int64_t layer, int site) {
  const size_t next = sizeof(Front) + key_offsets_.size() * sizeof(uint64_t);
  const size_t offset = key_offsets_.try_emplace({layer, site}, next).first->second;
  if (offset >= table_bytes) fail("the model has more than {} sites of dropout", key_offsets_.size() - 1);
  return at<uint64_t>(offset);
}

std::vector<std::byte> LateArguments::values(const StepInput& input,
                                             const OptimizerSettings& optimizer) const {
  const auto rates_at = [&](double lr) {
    return UpdateRates::of(static_cast<float>(lr),
                           static_cast<float>(input.weight_decay.value_or(optimizer.weight_decay)),
                           optimizer.betas[0], optimizer.betas[1], input.update_number);
  };
  const Front front{.rates = rates_at(input.lr),
                    .embedding_rates = rates_at(input.embedding_lr.value_or(input.lr)),
                    .loss_scale = scale_for(StepLoss(Task::pretrain).divisor(input.targets, input.rows))};
  std::vector<std::byte> bytes(sizeof front + key_offsets_.size() * sizeof(uint64_t));
  std::memcpy(bytes.data(), &front, sizeof front);
  for (const auto& [place, offset] : key_offsets_) {
    const uint64_t key = Sequences::site_key(input.dropout_key.value(), place.first, place.second);
    std::memcpy(&bytes[offset], &key, sizeof key);
  }
  return bytes;
}

}  // namespace yoke
