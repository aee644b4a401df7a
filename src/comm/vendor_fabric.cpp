#include "comm/vendor_fabric.h"

#include <algorithm>
#include <cstdlib>

#include "base/host.h"
#include "base/log.h"
#include "base/module.h"
#include "comm/channel.h"
#include "comm/nccl/module.h"
#include "kernels/card/modules.h"

namespace yoke {
namespace {

// How many ranks of this host give the same `name`, this one included. An empty one is nobody else's.
int namesakes(const Ranks& ranks, const std::string& name) {
  const std::vector<std::string> names = ranks.all_gather(fmt::format("{} {}", host_name(), name));
  return name.empty() ? 1 : static_cast<int>(std::ranges::count(names, names[ranks.rank()]));
}

const nccl::Module& load_library(const std::string& kind) {
  const bool amd = kind == "hip";
  return load_module<const nccl::Module>(
      amd ? "rccl" : "nccl", "yoke_nccl_module", nccl::module_interface,
      amd ? "several cards need RCCL, so install ROCm's rccl-dev or name its folder in RCCL_PATH, and run "
            "scripts/build_hip_module.sh"
          : "several cards need NCCL, so install NVIDIA's libnccl-dev or conda-forge's nccl, or name its "
            "folder in NCCL_HOME, and run `cmake -B build && make`");
}

nccl::Host host_of(const Ranks& ranks, GpuDevice& device) {
  return {.runtime = &device.backend().runtime(),
          .rank = ranks.rank(),
          .ranks = ranks.size(),
          .deterministic = device.backend().deterministic(),
          .broadcast =
              [channel = ranks.channel()](std::span<const int> members, const std::string& text) {
                return Ranks(channel->among(members)).broadcast(text);
              },
          .spoil = [&device](const std::string& reason) { device.spoil(reason); },
          .give_up =
              [who = name_rank(ranks.rank(), host_name())](const std::string& reason) {
                log_error(fmt::format("{}: {}", who, reason));
                // Clean-up would wait for the thread that is stuck. The launcher ends the other ranks.
                std::_Exit(1);
              }};
}

}  // namespace

int ranks_on_card(const Ranks& ranks, const gpu::Card& card) {
  return namesakes(ranks, card.bus_address + card.uuid);
}

int ranks_on_card(const Ranks& ranks, GpuDevice& device) {
  return ranks_on_card(ranks, device.backend().runtime().card());
}

bool each_has_a_whole_card(const Ranks& ranks, const gpu::Card& card) {
  const bool mine = namesakes(ranks, card.bus_address) == 1 && !card.bus_address.empty();
  return ranks.smallest(mine ? 1 : 0) == 1;
}

std::shared_ptr<Fabric> open_vendor_fabric(const Ranks& ranks, GpuDevice& device) {
  if (ranks.size() == 1 || !each_has_a_whole_card(ranks, device.backend().runtime().card())) return nullptr;
  warn_of_few_queues(device.info().kind);
  std::shared_ptr<Fabric> fabric;
  ranks.together([&] { fabric = load_library(device.info().kind).open(host_of(ranks, device)); });
  return fabric;
}

}  // namespace yoke
