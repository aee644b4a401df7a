#pragma once

#include <memory>
#include <string>

#include "kernels/card/gpu_device.h"

namespace yoke {

struct DeviceRequest {
  std::string kind;  // auto, cpu, cuda, hip or emulated.
  int threads = 1;
  bool deterministic = false;
  int64_t head_dim = 64;    // The size at which attention is checked.
  bool for_experts = true;  // Grouped products are checked, and may be used, only with this.
  int local_rank = 0;       // Among the ranks of this node. It chooses among the visible cards.
  int local_size = 1;       // How many they are. They share the host's memory.
  bool in_pipeline = false;
};

// The kind that `auto` stands for here. It warns of a GPU that is there but cannot be used.
std::string best_device_kind();

// Refuses a device that is missing, with the reason.
std::unique_ptr<Device> open_device(const DeviceRequest& request);

// The index, among the cards that it can see, of the one that a rank takes. A launcher shows each rank either
// its own card or all those of the node. More ranks than cards share them in turn.
int card_of_rank(int local_rank, int visible_cards);

// This rank's card, with all its paths.
std::unique_ptr<GpuDevice> open_unchecked_gpu(const std::string& kind, bool deterministic, int local_rank = 0,
                                              int local_size = 1);

// Checks the card's products and attention against the CPU, and does without those that fail, with a warning.
// Fails if that leaves none.
void keep_working_paths(GpuDevice& device, int64_t head_dim, bool for_experts = true);

}  // namespace yoke
