#include "engine/actions.h"

#include <algorithm>
#include <initializer_list>

#include "engine/action_rules.h"
#include "engine/pipeline_order.h"
#include "engine/step_shapes.h"

namespace yoke {
namespace {

using enum Act;
using enum PipelineSchedule;

// The actions of the given kinds, as "gather0 forward0 ...", by unit or bucket.
std::string only(const std::vector<Action>& actions, std::initializer_list<Act> acts) {
  std::string text;
  for (const Action& action : actions) {
    if (std::ranges::count(acts, action.act) == 0) continue;
    const std::string words = describe(action);
    text += fmt::format("{}{}{}", text.empty() ? "" : " ", words.substr(0, words.find(' ')), action.unit);
  }
  return text;
}

// As "F0 B0 W0", by microbatch, with a mark for each earlier run of the stage.
std::string order_of(const Layout& layout, int64_t microbatches, int stage) {
  std::string text;
  for (const auto& [act, run, microbatch] : training_order(layout, microbatches, stage)) {
    const char kind = act == forward ? 'F' : (act == backward_weights ? 'W' : 'B');
    text += fmt::format("{}{}{}{}", text.empty() ? "" : " ", kind, microbatch,
                        std::string(run / layout.pipeline, '\''));
  }
  return text;
}

// The most that have begun and not yet ended.
int64_t peak(const std::vector<Action>& actions, Act begin, Act end) {
  int64_t open = 0;
  int64_t most = 0;
  for (const Action& action : actions)
    most = std::max(most, open += (action.act == begin) - (action.act == end));
  return most;
}

StepShape with_everything(const Layout& layout, int64_t units, int64_t microbatches) {
  StepShape shape = shape_of(layout, units, microbatches);
  shape.layout.data = 4;
  shape.layout.shard = Shard::parameters;
  shape.layout.shard_group = 2;
  shape.tied = true;
  shape.recompute = Recompute::full;
  shape.offload_activations = true;
  return shape;
}

TEST(PipelineOrder, EachScheduleIsThePublishedOne) {
  EXPECT_EQ(order_of(pipeline_of(3, one_forward_one_backward), 4, 0), "F0 F1 F2 B0 F3 B1 B2 B3");
  EXPECT_EQ(order_of(pipeline_of(3, zero_bubble), 4, 1), "F0 F1 B0 F2 B1 W0 F3 B2 W1 B3 W2 W3");
  EXPECT_EQ(order_of(pipeline_of(2, interleaved), 4, 1),
            "F0 F1 F0' B0' F1' B1' F2 B0 F3 B1 F2' B2' F3' B3' B2 B3");
}

TEST(PipelineOrder, OneStageTakesOneMicrobatchAfterAnother) {
  for (const PipelineSchedule schedule : all_schedules) {
    EXPECT_EQ(order_of(pipeline_of(1, schedule), 2, 0), "F0 B0 F1 B1");
  }
}

TEST(Actions, WholeWeightsAreGatheredOnceAUnitAhead) {
  EXPECT_EQ(only(evaluation_actions(shape_of({.data = 2}, 3, 2), 0), {gather, release, forward}),
            "gather0 gather1 forward0 gather2 forward1 forward2 forward0 forward1 forward2");
}

TEST(Actions, ShardedWeightsAreGatheredAUnitAheadAndKeptWhereThePassTurns) {
  const StepShape shape = shape_of({.data = 2, .shard = Shard::parameters}, 5, 1);
  EXPECT_EQ(
      only(training_actions(shape, 0), {gather, release, forward, backward}),
      "gather0 gather1 forward0 release0 gather2 forward1 release1 gather3 forward2 release2 "
      "gather4 forward3 forward4 backward4 release4 gather2 backward3 release3 gather1 backward2 release2 "
      "backward1 release1 backward0");
}

TEST(Actions, OneShardIsNeverReleasedAndIsReducedOnce) {
  const StepShape shape = shape_of({.shard = Shard::parameters}, 2, 3);
  EXPECT_EQ(only(training_actions(shape, 0), {gather, release, reduce}), "gather0 gather1 reduce1 reduce0");
}

TEST(Actions, ReductionsOverlapTheBackwardPass) {
  const auto reductions = [](Shard shard, int group) {
    const StepShape shape = shape_of({.data = 4, .shard = shard, .shard_group = group}, 2, 2);
    return only(training_actions(shape, 0), {backward, reduce, settle, sum_replicas});
  };
  EXPECT_EQ(
      reductions(Shard::none, 0),
      "backward1 backward0 backward1 reduce1 settle1 sum_replicas1 backward0 reduce0 settle0 sum_replicas0");
  EXPECT_EQ(
      reductions(Shard::optimizer, 0),
      "backward1 backward0 backward1 reduce1 backward0 reduce0 settle1 sum_replicas1 settle0 sum_replicas0");
  EXPECT_EQ(
      reductions(Shard::optimizer, 2),
      "backward1 backward0 backward1 reduce1 backward0 settle1 sum_replicas1 reduce0 settle0 sum_replicas0");
  EXPECT_EQ(reductions(Shard::gradients, 0),
            "backward1 reduce1 backward0 settle1 reduce0 settle0 "
            "backward1 reduce1 backward0 settle1 sum_replicas1 reduce0 settle0 sum_replicas0");
}

TEST(Actions, ATiedMatrixIsReducedAfterItsLastUseOnEachStageThatHasIt) {
  const auto reductions = [](int stages, int stage) {
    StepShape shape = shape_of({.data = 2, .pipeline = stages, .shard = Shard::gradients}, 3, 1);
    shape.tied = true;
    return only(training_actions(shape, stage), {backward, reduce});
  };
  EXPECT_EQ(reductions(1, 0), "backward2 reduce2 backward1 reduce1 backward0 reduce0 reduce3");
  EXPECT_EQ(reductions(3, 0), "backward0 reduce0 reduce3");
  EXPECT_EQ(reductions(3, 1), "backward1 reduce1");
  EXPECT_EQ(reductions(3, 2), "backward2 reduce2 reduce3");
}

TEST(Actions, GradientsTakeTheirMemoryLateWhereNoForwardPassFollows) {
  const auto allotments = [](int stages, int stage, int64_t microbatches) {
    StepShape shape = shape_of({.pipeline = stages}, 4, microbatches);
    shape.tied = true;
    return only(training_actions(shape, stage), {allot, forward, backward});
  };
  EXPECT_EQ(allotments(1, 0, 1),
            "forward0 forward1 forward2 allot4 allot3 forward3 backward3 "
            "allot2 backward2 allot1 backward1 allot0 backward0");
  EXPECT_THAT(allotments(1, 0, 2), testing::StartsWith("allot0 allot1 allot2 allot4 allot3 forward0"));
  EXPECT_EQ(
      allotments(2, 0, 2),
      "forward0 forward1 forward0 forward1 allot1 backward1 allot4 allot0 backward0 backward1 backward0");
  EXPECT_THAT(allotments(2, 1, 2), testing::StartsWith("allot2 allot4 allot3 forward2"));
}

TEST(Actions, OffloadingOverlapsAUnitEachWayAndSparesTheLastBlock) {
  StepShape shape = shape_of({}, 5, 1);
  shape.offload_activations = true;
  EXPECT_EQ(only(training_actions(shape, 0), {forward, backward, offload, evict, fetch}),
            "forward0 forward1 offload1 forward2 offload2 evict1 forward3 evict2 forward4 backward4 "
            "fetch2 backward3 fetch1 backward2 backward1 backward0");
}

TEST(Actions, ReceivesArePostedAPassEarlyAndGradientsLeaveBeforeTheWeightsPass) {
  const auto actions = training_actions(shape_of(pipeline_of(2, zero_bubble), 2, 2), 1);
  EXPECT_EQ(only(actions, {receive, forward, backward_inputs, send_gradient, backward_weights}),
            "receive1 forward1 receive1 backward_inputs1 send_gradient1 forward1 backward_inputs1 "
            "send_gradient1 backward_weights1 backward_weights1");
}

TEST(Actions, ActivationsInFlightAreBoundedAsEachSchedulePromises) {
  for (const int p : {2, 3, 8}) {
    for (int stage = 0; stage < p; ++stage) {
      const auto held = [&](PipelineSchedule schedule, Act last) {
        const Layout layout = pipeline_of(p, schedule, 3);
        return peak(training_actions(shape_of(layout, int64_t{p} * layout.chunks, int64_t{5} * p), stage),
                    forward, last);
      };
      EXPECT_EQ(held(one_forward_one_backward, backward), p - stage);
      EXPECT_EQ(held(zero_bubble, backward_weights), p);
      EXPECT_EQ(held(interleaved, backward), (3 - 1) * p + 2 * (p - 1 - stage) + 1);
    }
  }
}

TEST(Actions, FewBuffersAreHeldAtOnceHoweverLongTheStep) {
  for (const PipelineSchedule schedule : all_schedules) {
    const StepShape shape = with_everything(pipeline_of(6, schedule), 50, 24);
    for (int stage = 0; stage < 6; ++stage) {
      SCOPED_TRACE(fmt::format("{}, stage {}", describe(shape), stage));
      const auto actions = training_actions(shape, stage);
      const int tied = stage == 0 || stage == 5 ? 1 : 0;
      EXPECT_LE(peak(actions, gather, release), 2 + tied);
      EXPECT_LE(peak(actions, reduce, settle), 1 + tied);
      EXPECT_LE(peak(actions, offload, evict), 2);
      EXPECT_LE(peak(actions, send, await_send), 3);
      EXPECT_LE(peak(actions, send_gradient, await_send_gradient), 3);
    }
  }
}

TEST(Actions, EvaluatingNothingStillJoinsTheSum) {
  EXPECT_THAT(evaluation_actions(shape_of({.pipeline = 2}, 4, 0), 1), testing::ElementsAre(Action{sum_loss}));
}

TEST(ActionRules, NoActionCanBeDroppedOrRepeated) {
  for (const PipelineSchedule schedule : all_schedules) {
    const StepShape shape = with_everything(pipeline_of(2, schedule), 7, 2);
    for (int stage = 0; stage < 2; ++stage) {
      const auto actions = training_actions(shape, stage);
      check_training_actions(shape, stage, actions);
      for (int64_t i = 0; i < std::ssize(actions); ++i) {
        auto dropped = actions;
        dropped.erase(dropped.begin() + i);
        EXPECT_THROW(check_training_actions(shape, stage, dropped), Error) << describe(actions[i]);
        auto repeated = actions;
        repeated.insert(repeated.begin() + i, actions[i]);
        EXPECT_THROW(check_training_actions(shape, stage, repeated), Error) << describe(actions[i]);
      }
    }
  }
}

TEST(ActionRules, NameAnActionThatComesTooEarly) {
  const auto moving = [](const StepShape& shape, const Action& moved, const Action& before) {
    auto actions = training_actions(shape, 0);
    actions.erase(std::ranges::find(actions, moved));
    actions.insert(std::ranges::find(actions, before), moved);
    return [=] { check_training_actions(shape, 0, actions); };
  };
  const StepShape plain = shape_of({.data = 2}, 3, 2);
  EXPECT_THAT(moving(plain, {reduce, 2}, {forward, 2, 1, Keep::tape}),
              fails_with("forward of unit 2, microbatch 1", "after their last reduce"));
  EXPECT_THAT(moving(plain, {backward, 0, 0}, {backward, 1, 0}),
              fails_with("backward of unit 0", "not computed"));

  const StepShape full = with_everything(pipeline_of(2, zero_bubble), 8, 2);
  EXPECT_THAT(moving(full, {release, 1}, {forward, 1, 0, Keep::input}),
              fails_with("forward of unit 1, microbatch 0", "not held"));
  EXPECT_THAT(moving(full, {fetch, 1, 0}, {evict, 1, 0}), fails_with("fetch of unit 1", "out of turn"));
  EXPECT_THAT(moving(full, {send, 3, 0}, {forward, 3, 0, Keep::input}),
              fails_with("send of unit 3", "not computed"));
  EXPECT_THAT(moving(full, {sum_replicas, 1}, {backward_weights, 1, 1}),
              fails_with("sum_replicas of bucket 1", "not reduced and settled"));
}

}  // namespace
}  // namespace yoke
