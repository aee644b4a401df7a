// The fields of DeviceInfo that all real cards share.
#pragma once

#include <cstdint>

namespace yoke {

constexpr int64_t card_saturating_tokens = 32768;
constexpr int64_t card_loss_chunk_rows = 4096;
constexpr int64_t card_thinnest_piece = 512;

}  // namespace yoke
