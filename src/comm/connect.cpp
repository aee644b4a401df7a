#include "base/host.h"
#include "base/log.h"
#include "comm/host_group.h"
#include "comm/job.h"
#include "comm/staged_group.h"
#include "comm/vendor_fabric.h"
#include "kernels/cpu/cpu_device.h"

namespace yoke {
namespace {

class ChannelFabric final : public Fabric {
 public:
  ChannelFabric(std::shared_ptr<Channel> channel, Device& device, bool late)
      : channel_(std::move(channel)), device_(device), late_(late) {}

  std::string description() const override {
    return channel_->description() + std::string(device_.info().on_host ? "" : ", staged through the host") +
           (late_ ? ", with late collectives" : "");
  }

  std::shared_ptr<Group> make_group(std::span<const int> members, Peers /*peers*/) override {
    if (late_ || !device_.info().on_host) return make_staged_group(channel_->among(members), device_, late_);
    return make_host_group(channel_->among(members), [&device = device_] { keep_memory_mapped(device); });
  }

 private:
  std::shared_ptr<Channel> channel_;
  Device& device_;
  bool late_;
};

void warn_of_split_tensor_groups(const Job& job, const Layout& layout, std::span<const int> ranks) {
  for (int first = 0; first < layout.ranks(); first += layout.tensor) {
    const std::string& host = job.hosts[ranks[first]];
    const std::string& last_host = job.hosts[ranks[first + layout.tensor - 1]];
    if (host == last_host) continue;
    log_warning(
        "parallel.tensor = {} joins ranks on {} and {}, and the network will slow every block. Give each "
        "node a multiple of {} ranks, or lower it.",
        layout.tensor, host, last_host, layout.tensor);
    return;
  }
}

}  // namespace

std::shared_ptr<Fabric> open_fabric(const Job& job, Device& device) {
  YOKE_CHECK(job.ranks.size() > 1);
  const bool late = late_collectives();
  if (auto* gpu = dynamic_cast<GpuDevice*>(&device); gpu != nullptr && !late) {
    if (std::shared_ptr<Fabric> fabric = open_vendor_fabric(job.ranks, *gpu)) return fabric;
  }
  return std::make_shared<ChannelFabric>(job.ranks.channel(), device, late);
}

Mesh connect(const Job& job, Device& device, const Layout& layout) {
  YOKE_CHECK(layout.ranks() == job.ranks.size());
  if (job.ranks.size() == 1) return Mesh::rehearsal(layout, 0);
  const std::vector<int> ranks = job.ranks_by_node();
  if (job.ranks.is_first()) warn_of_split_tensor_groups(job, layout, ranks);
  return Mesh::over(open_fabric(job, device), layout, ranks, job.ranks.rank());
}

}  // namespace yoke
