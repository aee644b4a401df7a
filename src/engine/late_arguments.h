#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "engine/executor.h"

namespace yoke {

// The numbers that change with every step, in a table on the device, from which a graph's kernels read them.
class LateArguments {
 public:
  static constexpr int64_t table_bytes = int64_t{256} << 10;

  explicit LateArguments(const std::byte* table) : table_(table) {}

  // Addresses on the device.
  const float* loss_scale() const;
  const UpdateRates* rates() const;
  const UpdateRates* embedding_rates() const;
  const uint64_t* dropout_key(int64_t layer, int site);

  // The table's content for one step.
  std::vector<std::byte> values(const StepInput& input, const OptimizerSettings& optimizer) const;

 private:
  template <class T>
  const T* at(size_t offset) const {
    return reinterpret_cast<const T*>(table_ + offset);
  }

  const std::byte* table_;
  std::map<std::pair<int64_t, int>, size_t> key_offsets_;  // By layer and site.
};

}  // namespace yoke
