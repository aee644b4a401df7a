#include <functional>
#include <thread>

#include "fixture.h"

namespace yoke::gpu {
namespace {

using testing::ThrowsMessage;

YOKE_KERNEL(warp_size) void add(int* data, int value) {
  if (thread_index() == 0) store(data, load(data) + value);
}

auto fails_with(const std::string& words) { return ThrowsMessage<std::runtime_error>(HasSubstr(words)); }

TEST_F(Emulator, CapturedWorkRunsOnlyWhenLaunchedAndWithTheArgumentsThatItHad) {
  int* data = tensor({1});
  int value = 10;
  machine.begin_capture();
  launch<add>(queue, one_warp, data, value++);
  launch<add>(queue, one_warp, data, value++);
  const std::unique_ptr<Graph> graph = machine.end_capture();
  EXPECT_THAT(read(data, 1), ElementsAre(1));

  const int64_t before = machine.launches().value();
  graph->launch();
  graph->launch();
  EXPECT_EQ(machine.launches(), before + 2);
  EXPECT_THAT(read(data, 1), ElementsAre(43));
}

TEST_F(Emulator, ACapturedCopyReadsThePinnedSideAtEachLaunch) {
  int* data = unwritten(1);
  std::byte* in = pinned({1});
  machine.begin_capture();
  machine.copy_in(Stream::compute, data, in, 4);
  const std::unique_ptr<Graph> graph = machine.end_capture();
  for (const int value : {2, 3}) {
    std::memcpy(in, &value, sizeof value);
    graph->launch();
    EXPECT_THAT(read(data, 1), ElementsAre(value));
  }
}

TEST_F(Emulator, AGraphThatTouchesAReleasedTensorIsAtFault) {
  int* data = tensor({1});
  machine.begin_capture();
  launch<get>(queue, one_warp, data);
  const std::unique_ptr<Graph> graph = machine.end_capture();
  machine.note_release(reinterpret_cast<std::byte*>(data));
  graph->launch();
  EXPECT_THAT(fault(), HasSubstr("kernel get,"));
}

TEST_F(Emulator, AForbiddenCallSpoilsTheCaptureAndNothingElse) {
  int* data = tensor({1});
  const Event earlier = mark(Stream::compute);
  std::byte* spare = machine.allocate(256);
  const std::vector<std::pair<std::string, std::function<void()>>> breaches = {
      {"synchronize: not permitted", [&] { machine.synchronize(earlier); }},
      {"allocate: not permitted", [&] { machine.allocate(256); }},
      {"allocate_pinned: not permitted", [&] { machine.allocate_pinned(256); }},
      {"from outside the capture", [&] { machine.wait(Stream::compute, earlier); }},
      {"a capture is under way", [&] { machine.begin_capture(); }}};
  for (const auto& [words, call] : breaches) {
    machine.begin_capture();
    launch<put>(queue, one_warp, data, 2);
    EXPECT_THAT(call, fails_with(words));
    EXPECT_THAT([&] { machine.end_capture(); }, fails_with(words));
  }
  machine.begin_capture();
  machine.free(spare);
  EXPECT_THAT([&] { machine.end_capture(); }, fails_with("free: not permitted"));
  EXPECT_THAT(read(data, 1), ElementsAre(1));
}

TEST_F(Emulator, AnotherThreadMayWaitDuringACapture) {
  const Event earlier = mark(Stream::transfer);
  machine.begin_capture();
  std::thread([&] { machine.synchronize(earlier); }).join();
  EXPECT_NO_THROW(machine.end_capture());
}

TEST_F(Emulator, AStreamThatBranchesOffACaptureIsCapturedAndMustJoinIt) {
  int* data = tensor({1});
  std::byte* out = pinned({0});
  const auto branch = [&] {
    machine.begin_capture();
    launch<add>(queue, one_warp, data, 1);
    machine.wait(Stream::transfer, mark(Stream::compute));
    machine.copy_out(Stream::transfer, out, data, 4);
    return mark(Stream::transfer);
  };
  branch();
  EXPECT_THAT([&] { machine.end_capture(); }, fails_with("branched off"));

  const Event copied = branch();
  machine.wait(Stream::compute, copied);
  const std::unique_ptr<Graph> graph = machine.end_capture();
  for (const int expected : {2, 3}) {
    graph->launch();
    finish();
    EXPECT_EQ(*reinterpret_cast<const int*>(out), expected);
  }
  EXPECT_THAT([&] { machine.synchronize(copied); }, fails_with("recorded in a capture"));
  EXPECT_THAT([&] { machine.wait(Stream::compute, copied); }, fails_with("has ended"));
}

}  // namespace
}  // namespace yoke::gpu
