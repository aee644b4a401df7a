#include "data/token_cache.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/log.h"
#include "base/shared_files.h"
#include "base/text.h"
#include "base/words.h"
#include "comm/channel.h"
#include "data/cache_lock.h"
#include "data/dataset.h"
#include "data/staged_store.h"

namespace yoke {
namespace {

constexpr uint64_t cache_version = 2;  // Raise it when the same files come to give other tokens.
// Likewise for fine-tuning alone, and when its sequences change form.
constexpr uint64_t examples_version = 1;
// One rank reads this much for the checksum while the others wait. Checkpoints depend on this number.
constexpr int64_t hashed_bytes = int64_t{64} << 30;
constexpr int64_t verified_bytes = 256 << 20;  // A larger entry is checked by samples when it is opened.

// The samples catch an edit that kept the size and the time, as copying tools and coarse clocks allow.
void add_file(Hasher& hasher, const TextFile& text) {
  constexpr int64_t samples = 8;
  constexpr int64_t sample_bytes = 512;
  const File file = File::open(text.path);
  const int64_t size = file.size();
  hasher.add_number(static_cast<uint64_t>(text.format));
  hasher.add_number(size);
  hasher.add_number(fs::last_write_time(text.path).time_since_epoch().count());
  std::string sample(std::min(size, sample_bytes), '\0');
  for (int64_t i = 0; i < samples; ++i) {
    file.read_at((size - std::ssize(sample)) * i / (samples - 1), sample.data(), std::ssize(sample));
    hasher.add_text(sample);
  }
}

std::string key_of(const Source& source, const Encoding& encoding) {
  Hasher hasher;
  hasher.add_number(cache_version);
  hasher.add_number(encoding.tokenizer.fingerprint());
  hasher.add_number(encoding.end_of_text.value_or(-1));
  hasher.add_text(encoding.field);
  hasher.add_number(encoding.skip_bad ? 1 : 0);
  if (encoding.task != Task::pretrain) {
    hasher.add_number(examples_version);
    hasher.add_number(static_cast<uint64_t>(encoding.task));
    hasher.add_number(encoding.chat != nullptr ? encoding.chat->fingerprint() : 0);
    hasher.add_number(encoding.seq_len);
  }
  for (const TextFile& text : source.texts) add_file(hasher, text);
  return to_hex(hasher.digest());
}

// Ties the summary's figures to the store, so that damage to either shows.
std::string seal_of(const CachedText& text) {
  Hasher hasher;
  hasher.add_number(text.store.checksum(verified_bytes));
  hasher.add_number(text.checksum);
  for (const int64_t number : {text.largest.id, text.largest.file, text.largest.position, text.bad}) {
    hasher.add_number(number);
  }
  if (const Misfits& misfits = text.misfits; misfits.any()) {
    for (const int64_t number : {misfits.cut, misfits.too_long, misfits.empty}) hasher.add_number(number);
    if (misfits.plain > 0) hasher.add_number(misfits.plain);
  }
  return to_hex(hasher.digest());
}

// Nothing if the entry is missing or damaged.
std::optional<CachedText> try_open(const Path& entry) {
  if (!exists_afresh(entry)) return std::nullopt;
  try {
    const JsonValue summary = JsonValue::read(entry / "summary.json");
    CachedText text{.store = TokenStore(entry / "tokens"),
                    .checksum = std::strtoull(summary["checksum"].as<std::string>().c_str(), nullptr, 16),
                    .largest = {.id = summary["largest_id"].as<int64_t>(),
                                .file = summary["largest_id_file"].as<int64_t>(),
                                .position = summary["largest_id_position"].as<int64_t>()},
                    .bad = summary["bad"].as<int64_t>(),
                    .misfits = {.cut = summary.get<int64_t>("cut", 0),
                                .too_long = summary.get<int64_t>("too_long", 0),
                                .empty = summary.get<int64_t>("empty", 0),
                                .plain = summary.get<int64_t>("plain", 0)}};
    if (seal_of(text) != summary["seal"].as<std::string>()) return std::nullopt;
    return text;
  } catch (const AccessError&) {
    throw;  // It is no reason to delete hours of work.
  } catch (const InputError&) {
    return std::nullopt;
  }
}

void write_summary(const Path& folder, const Source& source, const CorpusSummary& corpus) {
  CachedText text{.store = TokenStore(folder / "tokens"),
                  .largest = corpus.largest,
                  .bad = corpus.bad,
                  .misfits = corpus.misfits};
  text.checksum = text.store.checksum(hashed_bytes);
  const Json summary = {{"source", source.name},
                        {"documents", corpus.documents},
                        {"tokens", corpus.tokens},
                        {"skipped", corpus.skipped},
                        {"bad", corpus.bad},
                        {"cut", corpus.misfits.cut},
                        {"too_long", corpus.misfits.too_long},
                        {"empty", corpus.misfits.empty},
                        {"plain", corpus.misfits.plain},
                        {"largest_id", text.largest.id},
                        {"largest_id_file", text.largest.file},
                        {"largest_id_position", text.largest.position},
                        {"checksum", to_hex(text.checksum)},
                        {"seal", seal_of(text)}};
  write_file_atomically(folder / "summary.json", to_text(summary, 2) + "\n");
}

// The counts of examples are reported whenever they are opened.
std::string describe_examples(const CorpusSummary& corpus) {
  return fmt::format("{} in {}{}", format_bytes(corpus.bytes), format_duration(corpus.seconds),
                     corpus.bad == 0 ? "" : "; skipped " + counted(corpus.bad, "bad record"));
}

// All of `ranks` call it, and share the cache. It does nothing if another process was first.
void build(const Path& entry, const Source& source, const Encoding& encoding, int threads,
           const Ranks& ranks) {
  std::optional<FileLock> lock;
  std::optional<StagedFolder> folder;
  ranks.on_first([&] {
    lock = lock_or_wait(lock_file_of(entry, "tokens"), "tokenizing " + source.name);
    if (try_open(entry)) return;
    if (fs::remove_all(entry) > 0) {
      log_warning("{} was damaged, so {} is tokenized again.", entry, source.name);
    }
    folder.emplace(entry);
  });
  if (ranks.largest(folder ? 1 : 0) == 0) return;

  StagedStore store(partial_path(entry) / "tokens", ranks);
  const CorpusSummary corpus = store.tokenize(source.texts, encoding, threads);
  store.commit();
  ranks.on_first([&] {
    if (key_of(source, encoding) != entry.filename()) {
      refuse("{}: it changed while yoke read it. Run again once it is complete.", source.name);
    }
    write_summary(partial_path(entry), source, corpus);
    folder.value().commit();
    log_info("Tokenized {}{}: {}", source.name,
             ranks.size() > 1 ? fmt::format(" on {} ranks", ranks.size()) : "",
             encoding.task == Task::pretrain ? corpus.describe() : describe_examples(corpus));
  });
}

// The ranks that lack the same entry of the same cache as this one; only itself if it lacks none. Paths and
// host names cannot tell, so each writes a mark over the others' in the entry's lock file, and reads which
// won.
Ranks ranks_that_lack(const std::optional<Path>& entry, const Ranks& ranks) {
  std::string winner;
  ranks.together([&] {
    const std::string mark = unique_mark();
    if (entry) open_to_update(lock_file_of(*entry, "tokens")).write_at(0, mark.data(), std::ssize(mark));
  });
  ranks.together([&] {
    if (entry) winner = read_file(lock_file_of(*entry, "tokens"));
  });
  const std::vector<std::string> winners = ranks.all_gather(winner);
  if (winner.empty() || ranks.size() == 1) return {};
  std::vector<int> members;
  for (int rank = 0; rank < ranks.size(); ++rank) {
    if (winners[rank] == winner) members.push_back(rank);
  }
  return Ranks(ranks.channel()->among(members));
}

void fill_entry(const Source& source, const DataRequest& request, const Ranks& ranks) {
  std::optional<Path> missing;
  ranks.together([&] {
    if (source.texts.empty()) return;
    const Path entry = request.cache / key_of(source, encoding_for(source, request));
    if (!exists_afresh(entry)) missing = entry;
  });
  if (ranks.largest(missing ? 1 : 0) == 0) return;
  const Ranks crew = ranks_that_lack(missing, ranks);
  ranks.together([&] {
    if (missing) build(*missing, source, encoding_for(source, request), request.threads, crew);
  });
}

}  // namespace

Encoding encoding_for(const Source& source, const DataRequest& request) {
  if (request.tokenizer == nullptr) {
    refuse(
        "{}: this is text, and the model has no tokenizer. Set tokenizer=bytes, or set tokenizer to a "
        "tokenizer.json, a folder or a Hugging Face id.",
        source.name);
  }
  std::optional<TokenId> end = request.tokenizer->end_of_text();
  if (!end) end = request.fallback_end_of_text;
  if (end && *end < 0) end.reset();
  if (request.task != Task::pretrain) {
    // Only plain prompts need the token, and only conversations the template.
    return {*request.tokenizer, end, "", request.skip_bad, request.task, request.chat, request.seq_len};
  }
  if (!end) {
    refuse(
        "{}: neither the tokenizer nor the model names a token to end its documents with. Set eos_token in "
        "the tokenizer's tokenizer_config.json, or eos_token_id in the model's config.json.",
        source.name);
  }
  return {*request.tokenizer, end, request.field, request.skip_bad};
}

CachedText open_cached_text(const Source& source, const Encoding& encoding, const Path& cache, int threads) {
  const Path entry = cache / key_of(source, encoding);
  // An entry appears whole, so a hit needs no lock and works in a cache that is read-only.
  std::optional<CachedText> text = try_open(entry);
  if (text && text->bad > 0) {
    log_warning("{}: its tokens in the cache leave out {}, as data.skip_bad allows.", source.name,
                counted(text->bad, "bad record"));
  }
  if (text) return std::move(*text);
  build(entry, source, encoding, threads, Ranks());
  text = try_open(entry);
  if (!text) fail("{}: it does not read back as it was written. Check the disk, and run again.", entry);
  return std::move(*text);
}

void fill_cache(const DataRequest& request, const RunSources& sources, const Ranks& ranks) {
  for (const std::vector<Source>* set : {&sources.valid, &sources.test, &sources.train}) {
    for (const Source& source : *set) fill_entry(source, request, ranks);
  }
}

}  // namespace yoke
