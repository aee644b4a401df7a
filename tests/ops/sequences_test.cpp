#include "ops/sequences.h"

#include <gmock/gmock.h>

#include <numeric>

#include "kernels/cpu/cpu_device.h"
#include "ops/ops.h"

namespace yoke {
namespace {

using testing::ElementsAre;

TEST(Microbatch, PositionsRestartWithEachDocumentAndRow) {
  Microbatch batch;
  batch.add_row(2, std::vector<int32_t>{10, 11, 12, 20, 21, 30}, std::vector<uint8_t>{1, 0, 0, 1, 0, 1});
  batch.add_row(3, std::vector<int32_t>{30, 31, 32, 33, 34, 35});
  EXPECT_THAT(batch.positions, ElementsAre(0, 1, 2, 0, 1, 0, 1, 2, 3, 4));
  EXPECT_THAT(batch.starts, ElementsAre(0, 0, 0, 3, 3, 5, 5, 5, 5, 5));
  EXPECT_THAT(batch.targets, ElementsAre(11, 12, 20, 21, 30, 31, 32, 33, 34, 35));
  EXPECT_THAT(batch.places, ElementsAre(10, 11, 12, 13, 14, 15, 16, 17, 18, 19));
}

TEST(Microbatch, ContextRanksShareEveryTokenOnceAndSeeAsManyKeysEach) {
  Microbatch whole;
  whole.add_row(0, std::vector<int32_t>(25));
  std::vector<int32_t> places;
  for (int rank = 0; rank < 3; ++rank) {
    const Microbatch share = share_of(whole, rank, 3, 1);
    places.insert(places.end(), share.places.begin(), share.places.end());
    EXPECT_EQ(std::reduce(share.positions.begin(), share.positions.end()), 23 * 24 / 2 / 3);
  }
  EXPECT_THAT(places, testing::UnorderedElementsAreArray(whole.places));
}

TEST(Microbatch, PaddingCarriesNoLossAndJoinsNoDocument) {
  Microbatch whole;
  whole.add_row(0, std::vector<int32_t>{1, 2, 3});
  EXPECT_THAT(share_of(whole, 0, 1, 4).targets, ElementsAre(2, 3, -1, -1));
  EXPECT_THAT(share_of(whole, 0, 1, 4).starts, ElementsAre(0, 0, 2, 3));
  EXPECT_THAT(share_of(whole, 1, 2, 1).targets, ElementsAre(3, -1));
  EXPECT_THAT(share_of({}, 0, 1, 2).targets, ElementsAre(-1, -1));
}

TEST(Sequences, EachSiteHasItsOwnMaskAndEvaluationHasNone) {
  const auto device = make_cpu_device(1);
  Microbatch batch;
  batch.add_row(0, std::vector<int32_t>{1, 2});
  const Sequences training(*device, batch, 7);
  EXPECT_NE(training.dropout(0.1F, 0, 1).key, training.dropout(0.1F, 1, 0).key);
  EXPECT_NE(training.dropout(0.1F, 0, 1).key, training.dropout(0.1F, 0, 2).key);
  EXPECT_EQ(Sequences(*device, batch, std::nullopt).dropout(0.1F, 0, 1).rate, 0);
}

TEST(Rotary, AnglesAreNeverFormedInBf16) {
  const auto device = make_cpu_device(1);
  Microbatch batch;
  batch.add_row(0, std::vector<int32_t>(259));
  const Sequences tokens(*device, batch, std::nullopt);
  const std::vector<float> table = Rotary({1}, 1).table(*device, tokens).download<float>();
  EXPECT_NEAR(table[size_t{2} * 256], -0.0398, 1e-4);
  EXPECT_NEAR(table[size_t{2} * 257], 0.8193, 1e-4);
}

}  // namespace
}  // namespace yoke
