// Tensor ranks' collectives beside their matrix products.
#include <gmock/gmock.h>

#include "engine/layouts_rig.h"
#include "engine/rehearsal.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/dry/dry_device.h"
#include "models/adapter_config.h"
#include "ops/common.h"

namespace yoke {
namespace {

// The second of three ranks. It notes the starts and the waits of its collectives, and the products between.
class Diary final : public Group {
 public:
  Diary(const std::string& kind, int64_t thinnest_piece)
      : device_({.kind = kind, .thinnest_piece = thinnest_piece}) {
    device_.set_listener([this](const KernelWork& work) {
      if (work.kind == KernelWork::Kind::product)
        notes_ += fmt::format("{}x{} ", work.sides[0], work.sides[1]);
    });
  }

  int rank() const override { return 1; }
  int size() const override { return 3; }
  Ticket all_reduce(View) override { return start("sum"); }
  Ticket reduce_scatter(View, View) override { return start("scatter"); }
  Ticket all_gather(View, View) override { return start("gather"); }
  Ticket exchange(std::span<const Message> sends, std::span<const Message> receives) override {
    // A fabric connects only neighbours beforehand.
    EXPECT_EQ(sends.front().peer, 2);
    EXPECT_EQ(receives.front().peer, 0);
    return start("pass");
  }
  void wait(Ticket ticket) override {
    if (ticket != nothing_pending) notes_ += fmt::format("wait{} ", ticket);
  }

  // A layer between 30 tokens of 16 features and 5 of this rank's: its forward pass, then its backward pass.
  std::pair<std::string, std::string> of_layer(Split split, bool defers = false) {
    const bool widens = split == Split::out;
    const auto matrix = [&](int64_t rows, int64_t cols) { return zeros(device_, rows, cols, DType::f32); };
    const Tensor value = widens ? matrix(5, 16) : matrix(16, 5);
    Param weight{.value = value, .grad = empty_like(value), .is_trained = true, .division = {this, split}};
    Tensor x = matrix(widens ? 10 : 30, value.cols());
    x.node = std::make_shared<TapeNode>();
    Tape tape;
    const Tape::Recording recording(tape);
    const Tensor y = linear(x, {&weight});
    const std::string forward = take();
    y.node->grad = empty_like(y);
    tape.backward(defers);
    return {forward, take()};
  }

 private:
  Ticket start(const char* name) {
    notes_ += fmt::format("{}{} ", name, ++tickets_);
    return tickets_;
  }
  std::string take() {
    tickets_ = 0;
    return std::exchange(notes_, "");
  }

  DryDevice device_;
  std::string notes_;
  Ticket tickets_ = 0;
};

using testing::Pair;

TEST(Overlap, ACardMultipliesBetweenEachCollectivesStartAndItsWait) {
  Diary card("cuda", 8);
  EXPECT_THAT(card.of_layer(Split::out),
              Pair("pass1 10x5 wait1 pass2 10x5 wait2 10x5 ", "gather1 30x16 scatter2 wait1 5x16 wait2 "));
  EXPECT_THAT(card.of_layer(Split::in), Pair("30x8 scatter1 30x8 scatter2 wait1 wait2 ",
                                             "pass1 10x5 wait1 pass2 10x5 wait2 10x5 16x5 "));
  EXPECT_EQ(card.of_layer(Split::out, true).second, "30x8 scatter1 30x8 scatter2 wait1 wait2 ");
  EXPECT_EQ(Diary("hip", 8).of_layer(Split::out).first, "gather1 10x5 wait1 10x5 10x5 ");
}

TEST(Overlap, SmallProductsAndTheCpusStayWhole) {
  for (const int64_t thinnest_piece : {int64_t{16}, make_cpu_device(1)->info().thinnest_piece}) {
    Diary diary("cuda", thinnest_piece);
    EXPECT_EQ(diary.of_layer(Split::out).first, "gather1 wait1 30x5 ");
    EXPECT_THAT(diary.of_layer(Split::in), Pair("30x16 scatter1 wait1 ", "gather1 wait1 30x5 16x5 "));
  }
}

// The CPU then cuts its products as that kind of card does, and is much faster than the emulator.
void pose_as(Device& cpu, const std::string& kind) {
  auto& info = const_cast<DeviceInfo&>(cpu.info());
  info.kind = kind;
  info.thinnest_piece = 5;
}

class Pieces : public testing::TestWithParam<std::string> {
 protected:
  static Trial trial_of(const Path& model, const Layout& layout) {
    return {.model = model, .layout = layout, .rows = random_rows(2, 19), .before = [](Rig& rig) {
              pose_as(*rig.device, GetParam());
            }};
  }

  // With biases and dropout, and widths that three ranks divide unevenly.
  JsonValue config = JsonValue::parse(R"({"model_type": "gpt2", "vocab_size": 61, "n_embd": 24, "n_head": 3,
    "n_inner": 40, "n_layer": 2, "initializer_range": 0.2})",
                                      "config");
  TempDir dir;
  Path gpt2 = dir.write("gpt2.json", to_text(config.json()));
};

TEST_P(Pieces, GiveTheOneProcessResult) {
  expect_the_one_process_result(trial_of(gpt2, {.tensor = 3}));
  expect_the_one_process_result(
      trial_of(gpt2, {.tensor = 3, .pipeline = 2, .schedule = PipelineSchedule::zero_bubble}));
  const JsonValue adapted = with_adapter(config, {.rank = 2, .alpha = 4});
  Trial lora = trial_of(dir.write("lora.json", to_text(adapted.json())), {.tensor = 3});
  lora.steps = 2;  // A has no gradient until B has moved.
  expect_the_one_process_result(lora);
}

TEST_P(Pieces, KeepTheWholeTensorsScalesInFp8AndAreRehearsedExactly) {
  Trial trial = trial_of(gpt2, {.tensor = 3});
  trial.options = {.precision = DType::e4m3, .optimizer = raw_sgd, .seq_len = 19};
  const Outcome cut = run(trial);
  trial.before = nullptr;
  EXPECT_TRUE(all_close(cut.states.at("velocity"), run(trial).states.at("velocity"), 1e-5));

  const std::unique_ptr<Device> device = make_cpu_device(1);
  pose_as(*device, GetParam());
  int64_t most = 0;
  for (int position = 0; position < 3; ++position)
    most =
        std::max(most, rehearse(config, *device, trial.options, {1, 2, trial.layout, position}).peak_bytes);
  EXPECT_EQ(most, cut.peak_bytes);
}

INSTANTIATE_TEST_SUITE_P(On, Pieces, testing::Values("cuda", "hip"),
                         [](const auto& kind) { return kind.param; });

TEST(Overlap, TheEmulatorsPiecesGiveTheOneProcessResult) {
  expect_the_one_process_result(
      {.model = golden("llama"), .layout = {.tensor = 2}, .rows = random_rows(1, 32), .emulated_warp = 32});
}

}  // namespace
}  // namespace yoke
