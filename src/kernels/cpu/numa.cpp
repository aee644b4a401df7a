#include "kernels/cpu/numa.h"

#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <set>
#include <string>

namespace yoke::cpu {

std::vector<int> nodes_to_spread_over(int threads, std::span<const int> cpus,
                                      const std::filesystem::path& sysfs) {
  std::map<int, std::set<std::string>> cores;  // Of each node. A core is named by its hardware threads.
  for (const int cpu : cpus) {
    const std::filesystem::path folder = sysfs / ("cpu" + std::to_string(cpu));
    std::string core;
    std::ifstream(folder / "topology/thread_siblings_list") >> core;
    std::error_code absent;
    for (const auto& entry : std::filesystem::directory_iterator(folder, absent)) {
      const std::string name = entry.path().filename();
      if (name.starts_with("node")) cores[std::stoi(name.substr(4))].insert(core);
    }
  }
  std::vector<int> nodes;
  for (const auto& [node, own] : cores) {
    if (cores.size() == 1 || std::ssize(own) >= threads) return {};
    nodes.push_back(node);
  }
  return nodes;
}

std::vector<int> nodes_to_spread_over(int threads) {
  int policy = MPOL_DEFAULT;
  syscall(SYS_get_mempolicy, &policy, nullptr, 0, nullptr, 0);
  cpu_set_t allowed;
  if (threads == 1 || policy != MPOL_DEFAULT || sched_getaffinity(0, sizeof allowed, &allowed) != 0)
    return {};
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
  }
  return nodes_to_spread_over(threads, cpus, "/sys/devices/system/cpu");
}

void spread_pages(std::byte* data, int64_t bytes, std::span<const int> nodes) {
  if (nodes.empty()) return;
  std::vector<uint64_t> mask(std::ranges::max(nodes) / 64 + 1);
  for (const int node : nodes) mask[node / 64] |= uint64_t{1} << node % 64;
  // Linux reads one bit fewer than it is told. If it refuses, as in some containers, the pages serve anyway.
  syscall(SYS_mbind, data, bytes, MPOL_INTERLEAVE, mask.data(), 64 * mask.size() + 1, 0);
}

}  // namespace yoke::cpu
