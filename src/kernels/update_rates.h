#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/moments.h"

namespace yoke {

// All that a GPU's optimizer pass takes from the schedule and from the update's number.
struct UpdateRates {
  float lr = 0;
  float decay = 1;        // Multiplies the weights.
  float adam_rate = 0;    // `lr` with the mean's bias correction.
  float adam_unbias = 0;  // Of the deviation.
  moments::Dither dither;

  static UpdateRates of(float rate, float weight_decay, double beta1 = 0, double beta2 = 0,
                        int64_t step = 1) {
    const auto power = static_cast<double>(step);
    return {.lr = rate,
            .decay = static_cast<float>(1 - double{rate} * weight_decay),
            .adam_rate = static_cast<float>(rate / (1 - std::pow(beta1, power))),
            .adam_unbias = static_cast<float>(1 / std::sqrt(1 - std::pow(beta2, power))),
            .dither = moments::dither_at(step)};
  }
};

}  // namespace yoke
