#include "data/token_stream.h"

#include <algorithm>

#include "base/error.h"
#include "base/random.h"
#include "base/thread_pool.h"
#include "data/token_cache.h"
#include "formats/token_index.h"

namespace yoke {
namespace {

constexpr int64_t scanned_bytes = 1 << 30;  // Over all stores, for ids outside the vocabulary.
constexpr int64_t hashed_bytes = 16 << 20;  // Of each store. Checkpoints depend on this number.

std::string outside_message(const Path& file, int64_t position, int64_t id, int64_t vocab_size) {
  return fmt::format(
      "{}: the token at position {} has the id {}, outside the model's vocabulary of {}. Tokenize with the "
      "model's own tokenizer, or give the model a vocab_size that covers the tokenizer's.",
      file, position, id, vocab_size);
}

std::string outside_message(const TokenStore& store, int64_t position, int64_t vocab_size) {
  return outside_message(tokens_path(store.prefix()), position, store.token_at(position), vocab_size);
}

int64_t scan_budget_for(const std::vector<Source>& sources, const DataRequest& request) {
  int64_t stores = 0;
  for (const Source& source : sources) stores += std::ssize(source.stores);
  return request.scan_stores && stores > 0 ? scanned_bytes / stores : 0;
}

}  // namespace

TokenStream::TokenStream(std::span<const Source> sources, const DataRequest& request, int64_t scan_budget)
    : vocab_size_(request.vocab_size) {
  for (const Source& source : sources) {
    if (!source.texts.empty()) add_text(source, request);
    for (const Path& prefix : source.stores) add_store(prefix, scan_budget);
  }
}

void TokenStream::add_text(const Source& source, const DataRequest& request) {
  CachedText text = open_cached_text(source, encoding_for(source, request), request.cache, request.threads);
  if (const auto [id, file, position] = text.largest; id >= vocab_size_) {
    refuse("{}", outside_message(source.texts.at(file).path, position, id, vocab_size_));
  }
  add(std::move(text.store), text.checksum);
}

void TokenStream::add_store(const Path& prefix, int64_t scan_budget) {
  TokenStore store(prefix);
  if (const std::optional<int64_t> position = store.scan_for_outside(vocab_size_, scan_budget)) {
    refuse("{}", outside_message(store, *position, vocab_size_));
  }
  const uint64_t checksum = store.checksum(hashed_bytes);
  add(std::move(store), checksum);
}

void TokenStream::add(TokenStore store, uint64_t checksum) {
  if (store.token_count() == 0) return;
  fingerprint_ = random_bits(fingerprint_, checksum);
  starts_.push_back(size() + store.token_count());
  first_documents_.push_back(document_count() + store.sequence_count());
  stores_.push_back(std::move(store));
}

int64_t TokenStream::start_of(int64_t document) const {
  if (document == document_count()) return size();
  const auto part = std::ranges::upper_bound(first_documents_, document) - first_documents_.begin() - 1;
  const TokenStore& store = stores_.at(part);
  const int64_t sequence = document - first_documents_[part];
  const int64_t start = store.start_of(sequence);
  if (start < 0 || start > store.token_count()) {
    refuse(
        "{}: sequence {} starts outside the tokens, so the index is damaged. Copy it again, or tokenize "
        "again.",
        index_path(store.prefix()), sequence);
  }
  return starts_[part] + start;
}

void TokenStream::read(int64_t first, int64_t count, TokenId* tokens, uint8_t* opens_document) const {
  YOKE_CHECK(first >= 0 && count >= 0 && count <= size() - first);
  auto part = std::ranges::upper_bound(starts_, first) - starts_.begin() - 1;
  for (int64_t done = 0; done < count; ++part) {
    const TokenStore& store = stores_[part];
    const int64_t from = first + done - starts_[part];
    const int64_t taken = std::min(count - done, store.token_count() - from);
    // A large store was only sampled when it was opened.
    if (const std::optional<int64_t> position = store.find_outside(vocab_size_, from, taken)) {
      fail("{}", outside_message(store, *position, vocab_size_));
    }
    store.read(tokens + done, from, taken);
    store.mark_starts(opens_document + done, from, taken);
    done += taken;
  }
}

std::shared_ptr<const TokenStream> open_joined(const std::vector<Source>& sources,
                                               const DataRequest& request) {
  return std::make_shared<const TokenStream>(sources, request, scan_budget_for(sources, request));
}

std::vector<std::shared_ptr<const TokenStream>> open_each(const std::vector<Source>& sources,
                                                          const DataRequest& request) {
  const int64_t scan_budget = scan_budget_for(sources, request);
  std::vector<std::shared_ptr<const TokenStream>> streams(sources.size());
  const auto open = [&](int64_t i) {
    streams[i] = std::make_shared<const TokenStream>(std::span(sources).subspan(i, 1), request, scan_budget);
  };
  // Stores are opened side by side. One text keeps all the threads busy by itself.
  ThreadPool(request.threads).run(std::ssize(sources), [&](int64_t i, int) {
    if (sources[i].texts.empty()) open(i);
  });
  for (int64_t i = 0; i < std::ssize(sources); ++i) {
    if (!streams[i]) open(i);
  }
  return streams;
}

}  // namespace yoke
