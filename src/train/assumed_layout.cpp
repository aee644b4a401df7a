#include "train/assumed_layout.h"

#include "base/error.h"
#include "base/log.h"
#include "train/batch_sizes.h"
#include "train/quantities.h"

namespace yoke {
namespace {

bool is_cyclic(const Settings& settings) { return settings.megatron.loader == Loader::cyclic; }

bool uses_micro_batch(const Settings& settings) {
  return is_cyclic(settings) || settings.megatron.loss_averaging == LossAveraging::microbatches;
}

std::optional<int64_t> earlier_count(const RunRecord& earlier, const std::string& key) {
  const auto found = earlier.settings.find(key);
  return found == earlier.settings.end() ? std::nullopt : parse_count(found->second);
}

void fill_in(Settings& settings, std::optional<int64_t> micro, std::optional<int64_t> data_ranks) {
  MegatronSettings& megatron = settings.megatron;
  if (uses_micro_batch(settings) && !megatron.micro_batch) megatron.micro_batch = micro;
  if (is_cyclic(settings) && !megatron.data_ranks) megatron.data_ranks = data_ranks;
}

}  // namespace

void keep_assumed_layout(Settings& settings, const RunRecord& earlier) {
  fill_in(settings, earlier_count(earlier, "megatron.micro_batch"),
          earlier_count(earlier, "megatron.data_ranks"));
}

bool suits_loader(const Settings& settings, int64_t micro, int64_t data_ranks) {
  const MegatronSettings& megatron = settings.megatron;
  return !is_cyclic(settings) ||
         BatchSizes(settings).are_multiples_of(megatron.micro_batch.value_or(micro) *
                                               megatron.data_ranks.value_or(data_ranks));
}

void assume_layout(Settings& settings, int64_t micro, int64_t data_ranks) {
  fill_in(settings, micro, data_ranks);
  if (settings.megatron.micro_batch && !uses_micro_batch(settings)) {
    log_warning("{} changes nothing without megatron.loader=cyclic or megatron.loss_averaging=microbatches.",
                settings.place("megatron.micro_batch"));
  }
  if (!is_cyclic(settings)) return;
  const int64_t rows = settings.megatron.micro_batch.value();
  const int64_t ranks = settings.megatron.data_ranks.value();
  if (BatchSizes(settings).are_multiples_of(rows * ranks)) return;
  refuse(
      "{} = cyclic deals out rounds of megatron.micro_batch x megatron.data_ranks = {} x {} rows, and {} "
      "does not divide {}batch.global = {}. Change the batch, or set those two: `auto` is the first launch's "
      "batch.micro and data ranks.",
      settings.place("megatron.loader"), rows, ranks, rows * ranks,
      settings.batch.ramp ? "every batch of the ramp to " : "", settings.batch.global);
}

}  // namespace yoke
