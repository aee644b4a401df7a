#include "kernels/cpu/cpu_device.h"

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "kernels/cpu/grid.h"
#include "kernels/cpu/instruction_set.h"
#include "kernels/cpu/numa.h"
#include "kernels/cpu/pages.h"
#include "support/support.h"

namespace yoke::cpu {
namespace {

TEST(CpuDevice, TheEnvironmentForcesAnInstructionSet) {
  const char* outer = std::getenv("YOKE_CPU_ISA");
  const std::string before = outer == nullptr ? "" : outer;
  setenv("YOKE_CPU_ISA", "portable", 1);
  const DeviceInfo info = make_cpu_device(2)->info();
  EXPECT_EQ(info.description, "cpu (2 threads, portable)");
  EXPECT_FALSE(info.fast_bf16);
  setenv("YOKE_CPU_ISA", "mmx", 1);
  EXPECT_TRUE(refuses([] { make_cpu_device(1); }, {"YOKE_CPU_ISA=mmx", "unknown", "portable"}));
  setenv("YOKE_CPU_ISA", before.c_str(), 1);
}

TEST(Numa, PagesAreSpreadOnlyWhenNoNodeHasCoresForAllThreads) {
  // Nodes 0 and 3, each with two cores of two hardware threads.
  const TempDir sysfs;
  for (int cpu = 0; cpu < 8; ++cpu) {
    const Path folder = "cpu" + std::to_string(cpu);
    sysfs.write(folder / "topology/thread_siblings_list",
                std::to_string(cpu % 4) + "," + std::to_string(cpu % 4 + 4));
    sysfs.write(folder / (cpu % 4 < 2 ? "node0" : "node3") / "meminfo", "");
  }
  const auto spread = [&](int threads, const std::vector<int>& cpus) {
    return nodes_to_spread_over(threads, cpus, sysfs.path());
  };
  EXPECT_EQ(spread(3, {0, 1, 2, 3, 4, 5, 6, 7}), (std::vector{0, 3}));
  EXPECT_EQ(spread(2, {0, 2}), (std::vector{0, 3}));
  EXPECT_TRUE(spread(2, {0, 1, 2, 3, 4, 5, 6, 7}).empty());
  EXPECT_TRUE(spread(4, {0, 1, 4, 5}).empty());
  EXPECT_TRUE(spread(4, {8, 9}).empty());
}

TEST(Numa, LinuxIsToldToInterleave) {
  std::byte* data = map_pages(1);
  spread_pages(data, 4096, std::vector{0});
  int policy = -1;
  const bool has_policies = syscall(SYS_get_mempolicy, &policy, nullptr, 0, data, MPOL_F_ADDR) == 0;
  unmap_pages(data, 1);
  if (!has_policies) GTEST_SKIP() << "This system has no memory policies.";
  EXPECT_EQ(policy, MPOL_INTERLEAVE);
}

TEST(CpuDevice, AbsentOrFaultyInstructionsAreNotChosen) {
  const InstructionSet& portable = instruction_sets().front();
  const InstructionSet sets[] = {
      portable,
      {"faulty", portable.supported, portable.code, [](const Matmul&, Workers&) {}},
      {"absent", [] { return false; }, portable.code}};
  testing::internal::CaptureStderr();
  EXPECT_EQ(choose_instruction_set(sets, "").name, "portable");
  EXPECT_TRUE(refuses([&] { choose_instruction_set(sets, "absent"); }, {"absent", "cannot run", "portable"}));
  EXPECT_TRUE(refuses([&] { choose_instruction_set(sets, "faulty"); }, {"faulty", "cannot run"}));
  EXPECT_TRUE(mentions(testing::internal::GetCapturedStderr(), {"warning", "faulty", "wrong"}));
}

TEST(CpuDevice, RefusedMemoryIsAnError) {
  const auto device = make_cpu_device(1);
  try {
    device->allocate(int64_t{1} << 60);
    FAIL() << "it gave an exbibyte";
  } catch (const Error& error) {
    EXPECT_TRUE(mentions(error.what(), {"out of memory", "batch.micro"}));
  }
}

TEST(CpuDevice, KernelsLeaveTheCallersArithmeticAlone) {
  float x = 1;
  make_cpu_device(1)->kernels().zero({&x, DType::f32, 1, 1, 1});
  volatile float denormal = 1e-40F;
  EXPECT_GT(denormal * 2, x);
}

TEST(Grid, BlocksCoverTheOutputOnceAndKeepAllThreadsBusy) {
  for (const int threads : {1, 2, 7, 64}) {
    for (const Extent output : {Extent{1024, 576}, {512, 50257}, {49152, 576}, {768, 128}}) {
      SCOPED_TRACE(testing::Message() << output.rows << " x " << output.cols << " on " << threads);
      const Grid grid(output, {6, 16}, {2000, 256}, threads);
      std::vector<int64_t> loads(threads);
      int64_t area = 0;
      for (int64_t task = 0; task < grid.size(); ++task) {
        const Block b = grid.block(task);
        ASSERT_TRUE(b.rows > 0 && b.rows <= 2000 && b.cols > 0 && b.cols <= 256);
        area += b.rows * b.cols;
        *std::ranges::min_element(loads) += b.rows * b.cols;
      }
      EXPECT_EQ(area, output.rows * output.cols);
      EXPECT_LE(std::ranges::max(loads) * threads, area * 5 / 4);
    }
  }
}

}  // namespace
}  // namespace yoke::cpu
