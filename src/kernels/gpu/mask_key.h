#pragma once

#include "kernels/gpu/dialect.h"
#include "kernels/kernels.h"

namespace yoke::gpu {

// Dropout::row_key, from the late key if there is one.
YOKE_DEVICE uint64_t mask_key_at(Dropout dropout, int64_t token, int64_t head) {
  if (dropout.late_key != nullptr) dropout.key = load(dropout.late_key);
  return dropout.row_key(load(static_cast<const int32_t*>(dropout.places.data) + token), head);
}

}  // namespace yoke::gpu
