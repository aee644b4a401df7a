// Where a device's memory lies on a machine with several memory nodes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

namespace yoke::cpu {

// The nodes of `cpus`, if no one of them has cores for all the threads; otherwise none, since pages then lie
// best where they are first touched. `sysfs` is Linux's folder of processors.
std::vector<int> nodes_to_spread_over(int threads, std::span<const int> cpus,
                                      const std::filesystem::path& sysfs);
// The same for this process. None if it was started with a policy of its own, as by numactl.
std::vector<int> nodes_to_spread_over(int threads);

// Deals pages that are not yet touched over the nodes in turn, so that no one node serves all the threads.
void spread_pages(std::byte* data, int64_t bytes, std::span<const int> nodes);

}  // namespace yoke::cpu
