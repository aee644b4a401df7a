// A store's states on their way to and from files.
#include <algorithm>
#include <cstring>
#include <mutex>

#include "base/error.h"
#include "base/numbers.h"
#include "base/thread_pool.h"
#include "engine/nf4.h"
#include "engine/param_store.h"
#include "kernels/moments.h"
#include "kernels/nf4.h"
#include "optim/packed_moments.h"

namespace yoke {
namespace {

constexpr int64_t elements_in_task = transfer_elements / 4;
static_assert(elements_in_task % moments::block == 0);

}  // namespace

Tensor ParamStore::held(const std::string& state, const Slice& slice) const {
  const auto index = static_cast<size_t>(std::ranges::find(state_names_, state) - state_names_.begin());
  YOKE_CHECK(index < state_names_.size());
  const Holding& holding = holdings_[slice.holding];
  if (index < holding.states.size()) return holding.states[index].part(slice.offset, 1, slice.box.size());
  const auto span = std::ranges::find_if(spans_, [&](const Span& one) {
    return one.bucket == &holding.bucket && slice.offset < one.offset + one.size;
  });
  YOKE_CHECK(span != spans_.end());
  if (index >= span->states.size()) return {};
  return span->states[index].part(slice.offset - span->offset, 1, slice.box.size());
}

Tensor ParamStore::stored(const std::string& state, const Slice& slice) const {
  if (state == moments_state) {
    YOKE_CHECK(state == state_names_.back());
    const int64_t lead = slice.offset % moments::block;
    return state_part(holdings_[slice.holding].states.back(), slice.offset - lead,
                      round_up(lead + slice.box.size(), moments::block));
  }
  if (Tensor values = held(state, slice)) return values;
  if (zeros_.size() < slice.box.size()) {
    zeros_ = Tensor::empty(device_.host(), 1, slice.box.size(), DType::f32);
    std::memset(zeros_.view().data, 0, zeros_.bytes());
  }
  return zeros_.part(0, 1, slice.box.size());
}

void ParamStore::load(const std::string& state, const WeightSource& source, int threads) {
  if (state == moments_state) return load_moments(source, threads);
  std::vector<std::pair<const Slice*, Box>> tasks;  // Each box is counted from its slice's corner.
  const auto add_tasks = [&](const std::vector<Slice>& slices) {
    for (const Slice& slice : slices) {
      if (!held(state, slice)) continue;
      for (const Box& box : boxes_covering(0, slice.box.size(), slice.box.cols, elements_in_task))
        tasks.emplace_back(&slice, box);
    }
  };
  add_tasks(slices_);
  if (state == weights_state) {
    add_tasks(frozen_slices_);
    load_nf4(source, threads);
  }
  std::mutex device_mutex;
  ThreadPool(threads).run(std::ssize(tasks), [&](int64_t task, int) {
    const auto& [slice, box] = tasks[task];
    std::vector<float> values(box.size());
    source.read(*slice->spec, {slice->box.row + box.row, slice->box.col + box.col, box.rows, box.cols},
                values.data());

    const int64_t within = box.row * slice->box.cols + box.col;
    const Tensor target = held(state, *slice).part(within, 1, box.size());
    const Tensor working =
        holdings_[slice->holding].bucket.own_values().part(slice->offset + within, 1, box.size());
    std::vector<BFloat16> rounded(state == weights_state && working.dtype() == DType::bf16 ? box.size() : 0);
    encode_floats(rounded.data(), DType::bf16, values.data(), std::ssize(rounded));
    const std::lock_guard lock(device_mutex);
    if (target.dtype() == DType::f32) target.upload(values.data());
    if (!rounded.empty()) working.upload(rounded.data());
  });
}

void ParamStore::load_nf4(const WeightSource& source, int threads) {
  struct Task {
    const Bucket* bucket;
    const BucketPlan::Member* member;
    int64_t first;  // In words, from the member's start.
    int64_t size;
  };
  std::vector<Task> tasks;
  for (const Holding& holding : holdings_) {
    if (!holding.bucket.plan().is_nf4()) continue;
    for (const BucketPlan::Member& member : holding.bucket.plan().members) {
      const int64_t most = elements_in_task / nf4::block * member.record_words;
      for (int64_t first = 0; first < member.size; first += most)
        tasks.push_back({&holding.bucket, &member, first, std::min(most, member.size - first)});
    }
  }
  std::mutex device_mutex;
  ThreadPool(threads).run(std::ssize(tasks), [&](int64_t index, int) {
    const Task& task = tasks[index];
    const int64_t begin = task.member->offset() + task.first;
    const auto [offset, size] = task.bucket->in_shard(begin, begin + task.size);
    if (size == 0) return;
    // A shard may begin and end inside a record.
    const int64_t words = task.member->record_words;
    const int64_t first = task.bucket->shard_first() + offset - task.member->offset();
    const std::vector<uint32_t> records =
        nf4_records(source, *task.member, first / words, ceil_div(first % words + size, words));
    const std::lock_guard lock(device_mutex);
    task.bucket->own_values().part(offset, 1, size).upload(records.data() + first % words);
  });
}

// Slices begin and end inside blocks, so a task is a run of the shard, filled from all that meet it.
void ParamStore::load_moments(const WeightSource& source, int threads) {
  std::vector<std::pair<int64_t, int64_t>> tasks;  // A holding, and an offset in its shard.
  for (int64_t index = 0; index < std::ssize(holdings_); ++index) {
    if (holdings_[index].is_frozen) continue;
    for (int64_t at = 0; at < holdings_[index].bucket.own_values().size(); at += elements_in_task)
      tasks.emplace_back(index, at);
  }
  std::mutex device_mutex;
  ThreadPool(threads).run(std::ssize(tasks), [&](int64_t task, int) {
    const auto [index, begin] = tasks[task];
    const Holding& holding = holdings_[index];
    const int64_t end = std::min(begin + elements_in_task, holding.bucket.own_values().size());
    std::vector<float> wide(end - begin);
    for (const Slice& slice : std::ranges::equal_range(slices_, index, {}, &Slice::holding)) {
      int64_t at = std::max(begin, slice.offset);
      const int64_t count = std::min(end, slice.offset + slice.box.size()) - at;
      if (count <= 0) continue;
      for (const Box& box : boxes_covering(at - slice.offset, count, slice.box.cols, count)) {
        source.read(*slice.spec, {slice.box.row + box.row, slice.box.col + box.col, box.rows, box.cols},
                    &wide[at - begin]);
        at += box.size();
      }
    }
    const std::vector<int32_t> records = pack_moments(wide);
    const std::lock_guard lock(device_mutex);
    state_part(holding.states.back(), begin, end - begin).upload(records.data());
  });
}

}  // namespace yoke
