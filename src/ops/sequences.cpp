#include "ops/sequences.h"

#include <numeric>

#include "base/error.h"
#include "ops/token_collectives.h"

namespace yoke {
namespace {

constexpr int64_t field_count = 6;

Microbatch continuation(std::span<const int32_t> tokens, const KvCache& cache) {
  YOKE_CHECK(cache.length + std::ssize(tokens) <= cache.capacity);
  Microbatch batch;
  batch.ids.assign(tokens.begin(), tokens.end());
  batch.targets.assign(tokens.size(), -1);
  batch.positions.resize(tokens.size());
  std::iota(batch.positions.begin(), batch.positions.end(), static_cast<int32_t>(cache.length));
  batch.starts.assign(tokens.size(), 0);
  batch.places = batch.positions;
  batch.rows = batch.starts;
  batch.longest_row = cache.length + std::ssize(tokens);
  return batch;
}

bool has_equal_documents(const Microbatch& batch) {
  for (int64_t i = 0; i < std::ssize(batch.starts); ++i) {
    if (batch.starts[i] != i - i % batch.longest_row) return false;
  }
  return std::ssize(batch.starts) % batch.longest_row == 0;
}

}  // namespace

PackedTokens::PackedTokens(Microbatch whole, const TokenRanks& ranks) {
  const auto size_of_group = [](const Group* group) { return group != nullptr ? group->size() : 1; };
  const Microbatch batch = share_of(std::move(whole), ranks.context != nullptr ? ranks.context->rank() : 0,
                                    size_of_group(ranks.context), size_of_group(ranks.tensor));
  shape = {.tokens = std::ssize(batch.ids),
           .row_count = std::ssize(batch.row_lengths),
           .loss_weights = batch.weighted_runs(),
           .longest_document = batch.longest_row,
           .equal_documents = has_equal_documents(batch),
           .chunks = batch.chunks};
  fields.reserve(field_count * shape.tokens);
  for (const auto* part :
       {&batch.ids, &batch.targets, &batch.positions, &batch.starts, &batch.places, &batch.rows}) {
    YOKE_CHECK(part->size() == batch.ids.size());
    fields.insert(fields.end(), part->begin(), part->end());
  }
}

Sequences::Sequences(Device& device, Microbatch whole, std::optional<uint64_t> dropout_key,
                     const TokenRanks& ranks)
    : ranks_(ranks), dropout_key_(dropout_key) {
  PackedTokens packed(std::move(whole), ranks);
  shape_ = std::move(packed.shape);
  fields_ = Tensor::empty(device, field_count, shape_.tokens, DType::i32);
  fields_.upload(packed.fields.data());
}

Sequences::Sequences(Device& device, std::span<const int32_t> tokens, KvCache& kv_cache)
    : Sequences(device, continuation(tokens, kv_cache), std::nullopt) {
  cache_ = &kv_cache;
}

int64_t Sequences::own_count() const { return own_tokens(ids(), ranks_.tensor).cols; }

Dropout Sequences::dropout(float rate, int64_t layer, int site) const {
  if (!dropout_key_ || rate == 0) return {};
  return {.rate = rate,
          .key = site_key(*dropout_key_, layer, site),
          .places = own_tokens(places(), ranks_.tensor),
          .late_key = late_key ? late_key(layer, site) : nullptr};
}

uint64_t Sequences::site_key(uint64_t dropout_key, int64_t layer, int site) {
  return random_bits(random_bits(dropout_key, layer), site);
}

}  // namespace yoke
