#include "data/corpus.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "base/words.h"
#include "data/chunk_encoder.h"
#include "data/chunk_reader.h"
#include "data/ordered_work.h"

namespace yoke {
namespace {

// Takes the chunks in order, writes them and keeps the counts.
class Collector {
 public:
  Collector(std::span<const TextFile> files, TokenStoreWriter& store) : files_(files), store_(store) {}

  const CorpusSummary& summary() const { return summary_; }

  void add(const EncodedChunk& chunk) {
    const std::span ids = chunk.ids;
    CorpusSummary part{.bytes = chunk.bytes,
                       .skipped = chunk.skipped,
                       .bad = chunk.bad,
                       .misfits = chunk.misfits,
                       .tokens = std::ssize(ids),
                       .last_file = chunk.file - files_.data(),
                       .last_file_tokens = std::ssize(ids)};
    if (!ids.empty()) part.largest = {ids[chunk.largest_at], part.last_file, chunk.largest_at};
    size_t begin = 0;
    for (const size_t end : chunk.document_ends) {
      append(ids.subspan(begin, end - begin));
      store_.end_sequence();
      // With no end token, a text that the tokenizer's normalizer removes leaves nothing.
      ++(std::exchange(document_has_tokens_, false) ? part.documents : part.skipped);
      begin = end;
    }
    append(ids.subspan(begin));
    summary_.add(part);
  }

 private:
  void append(std::span<const TokenId> ids) {
    store_.append(ids);
    if (!ids.empty()) document_has_tokens_ = true;
  }

  std::span<const TextFile> files_;
  TokenStoreWriter& store_;
  CorpusSummary summary_;
  bool document_has_tokens_ = false;
};

// A wrong field makes every record bad. Looking before the work starts spares reading terabytes to find that.
void require_a_good_record(std::span<const TextFile> files, const Encoding& encoding) {
  constexpr int64_t most_bad = 100'000;
  ChunkReader reader(files, encoding, {});
  ChunkEncoder encoder(encoding);
  int64_t bad = 0;
  std::string first_bad;
  while (std::optional<Chunk> chunk = reader.next()) {
    const EncodedChunk encoded = encoder.encode(*chunk);
    if (!encoded.ids.empty() || encoded.misfits.any()) return;
    if (bad == 0) first_bad = encoded.first_bad;
    bad += encoded.bad;
    if (bad >= most_bad)
      refuse("{} The first {} records are all bad, so yoke does not go on.", first_bad, bad);
  }
  if (bad > 0) refuse("{} Every record is bad, so skipping them would leave nothing.", first_bad);
}

}  // namespace

int64_t Encoding::vocab_size() const {
  return std::max(tokenizer.vocab_size(), int64_t{end_of_text.value_or(0)} + 1);
}

void Misfits::add(const Misfits& more) {
  cut += more.cut;
  too_long += more.too_long;
  empty += more.empty;
  plain += more.plain;
}

void CorpusSummary::add(const CorpusSummary& next) {
  if (next.largest.id > largest.id) {
    largest = next.largest;
    if (largest.file == last_file) largest.position += last_file_tokens;
  }
  if (next.last_file >= 0) {
    last_file_tokens = next.last_file_tokens + (next.last_file == last_file ? last_file_tokens : 0);
    last_file = next.last_file;
  }
  bytes += next.bytes;
  documents += next.documents;
  skipped += next.skipped;
  bad += next.bad;
  misfits.add(next.misfits);
  tokens += next.tokens;
  seconds = std::max(seconds, next.seconds);
}

std::string CorpusSummary::describe() const {
  std::vector<std::string> left_out;
  if (skipped > 0) left_out.push_back(fmt::format("{} blank or empty", skipped));
  if (bad > 0) left_out.push_back(counted(bad, "bad record"));
  return fmt::format("{}, {} tokens from {} in {}{}", counted(documents, "document"),
                     format_count(static_cast<double>(tokens)), format_bytes(bytes), format_duration(seconds),
                     left_out.empty() ? "" : "; skipped " + join(left_out, " and "));
}

CorpusSummary tokenize_corpus(std::span<const TextFile> files, const Encoding& encoding, int threads,
                              TokenStoreWriter& store, Share share,
                              const std::function<void(int64_t)>& progress) {
  const Stopwatch clock;
  if (share.index == 0 && encoding.skip_bad) require_a_good_record(files, encoding);

  ChunkReader reader(files, encoding, share);
  std::vector<ChunkEncoder> encoders;
  encoders.reserve(threads);
  while (std::ssize(encoders) < threads) encoders.emplace_back(encoding);
  Collector collector(files, store);

  const auto read = [&] { return reader.next(); };
  const auto encode = [&](Chunk& chunk, int thread) { return encoders[thread].encode(chunk); };
  const auto collect = [&](const EncodedChunk& chunk) {
    if (chunk.bad > 0 && collector.summary().bad == 0) {
      log_rank_warning("Skipping bad records. The first is " + chunk.first_bad);
    }
    collector.add(chunk);
    if (progress) progress(collector.summary().bytes);
  };
  OrderedWork<Chunk, EncodedChunk>::run(threads, {read, encode, collect});

  CorpusSummary summary = collector.summary();
  summary.seconds = clock.seconds();
  return summary;
}

}  // namespace yoke
