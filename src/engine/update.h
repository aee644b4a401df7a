#pragma once

#include "engine/param_store.h"
#include "optim/optimizer.h"

namespace yoke {

// What the token embedding and the output matrix have in place of an Update's own.
struct EmbeddingRate {
  float lr = 0;
  const UpdateRates* late_rates = nullptr;
};

// Applies the optimizer to all that the rank owns. `common` has the fields of an Update that are not views of
// a span. Offloaded state passes through the device in pieces: one comes in and one goes out while a third is
// updated.
void update_spans(const ParamStore& params, const Optimizer& optimizer, const Update& common,
                  const EmbeddingRate& embedding, int64_t number);

}  // namespace yoke
