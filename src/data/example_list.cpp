#include "data/example_list.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "base/random.h"
#include "base/text.h"
#include "base/words.h"
#include "data/example_encoder.h"
#include "data/token_cache.h"

namespace yoke {
namespace {

// A large entry was only sampled when it was opened.
[[noreturn]] void fail_damaged(const TokenStore& store) {
  fail("{}: this entry of the cache is damaged. Delete the folder, and run again.",
       store.prefix().parent_path());
}

}  // namespace

ExampleList::ExampleList(const std::string& name, std::span<const Source> sources, const DataRequest& request)
    : sequences_each_(request.task == Task::dpo ? 2 : 1),
      seq_len_(request.seq_len),
      vocab_size_(request.vocab_size) {
  Misfits misfits;
  for (const Source& source : sources) {
    CachedText text = open_cached_text(source, encoding_for(source, request), request.cache, request.threads);
    if (text.largest.id >= vocab_size_) {
      refuse(
          "{}: an example has the id {}, outside the model's vocabulary of {}. Use the model's own "
          "tokenizer, or give the model a vocab_size that covers the tokenizer's.",
          source.texts.at(text.largest.file).path, text.largest.id, vocab_size_);
    }
    misfits.add(text.misfits);
    if (text.store.sequence_count() == 0) continue;
    fingerprint_ = random_bits(fingerprint_, text.checksum);
    starts_.push_back(size() + text.store.sequence_count() / sequences_each_);
    stores_.push_back(std::move(text.store));
  }
  report(name, misfits);
  if (misfits.plain > 0 && request.chat != nullptr) {
    log_warning(
        "{}: {} of plain text, to which no chat template applies. To train for chat, write each prompt as a "
        "list of messages.",
        name, counted(misfits.plain));
  }
}

std::string ExampleList::counted(int64_t count) const {
  return yoke::counted(count, sequences_each_ == 2 ? "pair" : "example");
}

void ExampleList::report(const std::string& name, const Misfits& misfits) const {
  std::vector<std::string> fates;
  if (misfits.cut > 0) fates.push_back(fmt::format("{} cut to data.seq_len = {}", misfits.cut, seq_len_));
  if (misfits.too_long > 0) {
    fates.push_back(fmt::format("{} dropped as too long (the prompt alone fills data.seq_len = {})",
                                misfits.too_long, seq_len_));
  }
  if (misfits.empty > 0)
    fates.push_back(fmt::format("{} dropped as empty (no reply, or a blank question)", misfits.empty));
  if (size() == 0 && fates.empty()) refuse("{} has no examples. Give it a file that holds some.", name);
  if (fates.empty()) return;
  const std::string tally =
      fmt::format("of {}, {}", counted(size() + misfits.too_long + misfits.empty), join(fates, "; "));
  const bool lacks_room = misfits.cut + misfits.too_long > 0;
  if (size() == 0) {
    refuse("{} has no example left: {}. {}", name, tally,
           lacks_room ? "Raise data.seq_len." : "Give examples with a question and a reply.");
  }
  log_warning("{}: {}.{}", name, tally, lacks_room ? " A larger data.seq_len keeps more." : "");
}

ExampleList::Place ExampleList::place_of(int64_t entry) const {
  YOKE_CHECK(entry >= 0 && entry < size());
  const auto part = std::ranges::upper_bound(starts_, entry) - starts_.begin() - 1;
  return {stores_[part], (entry - starts_[part]) * sequences_each_};
}

int64_t ExampleList::inputs_of(int64_t entry) const {
  const auto [store, first] = place_of(entry);
  int64_t sum = 0;
  for (int64_t sequence = first; sequence < first + sequences_each_; ++sequence) {
    const int64_t inputs = stored_length(store, sequence) - 1;
    if (inputs < 1 || inputs > seq_len_) fail_damaged(store);
    sum += inputs;
  }
  return sum;
}

void ExampleList::append_to(std::vector<Example>& examples, int64_t entry) const {
  const auto [store, first] = place_of(entry);
  for (int64_t sequence = first; sequence < first + sequences_each_; ++sequence) {
    const auto [least, most] =
        std::ranges::minmax(examples.emplace_back(stored_example(store, sequence)).ids);
    if (least < 0 || most >= vocab_size_) fail_damaged(store);
  }
}

}  // namespace yoke
