#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "kernels/kernels.h"
#include "ops/balancing.h"
#include "ops/microbatch.h"
#include "tensor/tensor.h"

namespace yoke {

class Group;

// The keys and values of the tokens that generation has passed through the model already.
struct KvCache {
  int64_t capacity = 0;
  int64_t length = 0;
  std::vector<Tensor> layers;  // Each [capacity, keys | values], made on first use.
};

// The ranks that divide a microbatch's tokens; null for one.
struct TokenRanks {
  Group* tensor = nullptr;
  Group* context = nullptr;
};

// All that operations know of a microbatch on the host. Equal shapes make them start the same kernels.
struct TokenShape {
  int64_t tokens = 0;
  int64_t row_count = 0;
  std::vector<WeightedRun> loss_weights;
  int64_t longest_document = 0;
  bool equal_documents = false;
  std::vector<RowChunk> chunks;

  bool operator==(const TokenShape&) const = default;
};

// A context rank's share of a microbatch, ready to go up.
struct PackedTokens {
  PackedTokens(Microbatch whole, const TokenRanks& ranks);

  TokenShape shape;
  std::vector<int32_t> fields;  // [6, tokens], in Microbatch's order.
};

// A context rank's share of a microbatch, on the device. It must outlive the tapes that are recorded with it.
class Sequences {
 public:
  // Dropout is on when there is a key.
  Sequences(Device& device, Microbatch whole, std::optional<uint64_t> dropout_key,
            const TokenRanks& ranks = {});
  // Tokens that continue the one document in `kv_cache`.
  Sequences(Device& device, std::span<const int32_t> tokens, KvCache& kv_cache);

  View ids() const { return field(0); }
  View targets() const { return field(1); }
  View positions() const { return field(2); }
  View starts() const { return field(3); }
  View places() const { return field(4); }
  View rows() const { return field(5); }
  int64_t row_count() const { return shape_.row_count; }
  const std::vector<WeightedRun>& loss_weights() const { return shape_.loss_weights; }
  // No document is longer, so every position is below it.
  int64_t longest_document() const { return shape_.longest_document; }
  // Whether all are that long.
  bool equal_documents() const { return shape_.equal_documents; }
  KvCache* cache() const { return cache_; }

  Group* tensor_ranks() const { return ranks_.tensor; }
  Group* context_ranks() const { return ranks_.context; }
  const std::vector<RowChunk>& chunks() const { return shape_.chunks; }
  // The rows of an activation between blocks.
  int64_t own_count() const;

  // The mask at one site of one layer, for such an activation or for attention.
  Dropout dropout(float rate, int64_t layer, int site) const;
  static uint64_t site_key(uint64_t dropout_key, int64_t layer, int site);

  // Set while training.
  std::optional<RouterDuties> router_duties;
  // Set while a graph is captured. It gives a site's Dropout::late_key.
  std::function<const uint64_t*(int64_t layer, int site)> late_key;

 private:
  View field(int64_t index) const { return fields_.view().slice_rows(index, 1); }

  Tensor fields_;
  TokenShape shape_;
  TokenRanks ranks_;
  std::optional<uint64_t> dropout_key_;
  KvCache* cache_ = nullptr;
};

}  // namespace yoke
