#include <algorithm>
#include <memory>

#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/report.h"
#include "comm/job.h"
#include "data/staged_store.h"
#include "formats/token_index.h"
#include "train/agreement.h"

namespace yoke {
namespace {

constexpr int64_t max_threads = 4096;
constexpr std::string_view default_field = "text";

struct TokenizeOptions {
  std::string tokenizer;
  std::string rules;
  int64_t vocab_size = 0;
  std::string out;
  std::string field{default_field};
  int64_t threads = 0;
  bool no_eos = false;
  bool skip_bad = false;
  bool json = false;
  std::vector<std::string> inputs;
};

void check_numbers(const TokenizeOptions& options) {
  if (options.threads < 0 || options.threads > max_threads) {
    refuse("--threads {}: it must be from 1 to {}, or 0 for every core.", options.threads, max_threads);
  }
  if (options.vocab_size < 0 || options.vocab_size > INT32_MAX) {
    refuse("--vocab-size {}: it must be from 1 to {}, or 0 for the file's own.", options.vocab_size,
           INT32_MAX);
  }
}

Path output_prefix(const std::string& out) {
  Path prefix = out;
  if (!prefix.has_filename() || prefix.filename() == "." || prefix.filename() == "..") {
    refuse("--out {}: this names a folder. Add the store's name, as in {}.", out, prefix / "corpus");
  }
  if (prefix.extension() == ".bin" || prefix.extension() == ".idx") prefix.replace_extension();
  return prefix;
}

// A shell expands shards/* to both files of each store, which must not count twice.
bool repeats_a_store(const std::string& input, const std::vector<std::string>& inputs) {
  return input.ends_with(".idx") &&
         std::ranges::count(inputs, Path(input).replace_extension(".bin").string()) > 0;
}

// A folder leaves the output out, and in a merge that could replace a store that was meant to be part of it.
void refuse_output_among(const std::vector<std::string>& inputs, const Path& prefix) {
  std::error_code ignored;
  for (const std::string& input : inputs) {
    for (const Path& store : find_source(input).stores) {
      if (!fs::equivalent(tokens_path(store), tokens_path(prefix), ignored)) continue;
      refuse("--out {}: this store is also an input, through {}. Choose a name outside the inputs.", prefix,
             input);
    }
  }
}

Source find_inputs(const std::vector<std::string>& inputs, const Path& prefix) {
  Source all;
  for (const std::string& input : inputs) {
    if (repeats_a_store(input, inputs)) continue;
    const Source source = find_source(input, {tokens_path(prefix), index_path(prefix)});
    all.texts.insert(all.texts.end(), source.texts.begin(), source.texts.end());
    all.stores.insert(all.stores.end(), source.stores.begin(), source.stores.end());
  }
  if (all.stores.empty()) return all;
  refuse_output_among(inputs, prefix);
  if (!all.texts.empty()) {
    refuse(
        "{} is text and {} is a token store, and they may be the same data twice. Tokenize the text on its "
        "own, and then merge the stores.",
        all.texts[0].path, all.stores[0]);
  }
  return all;
}

void check_flags_for_text(const TokenizeOptions& options, const Source& inputs) {
  if (options.field != default_field && !has_fields(inputs)) {
    refuse(
        "--field {:.80}: plain text and token stores have no fields. Leave it out, or give the files their "
        "format's extension.",
        options.field);
  }
  if (inputs.stores.empty()) return;
  if (options.no_eos)
    refuse("--no-eos: a merge copies tokens as they are. Leave it out, or tokenize the text again.");
  if (!options.tokenizer.empty() || !options.rules.empty() || options.vocab_size > 0 || options.skip_bad) {
    log_warning(
        "a merge copies tokens as they are, so --tokenizer and the other flags for text change nothing.");
  }
}

// Ranks that cut different corpora into shares would write a store that is none of them.
Facts facts_of(const TokenizeOptions& options, const Source& inputs) {
  Hasher files;
  const auto add = [&](const Path& file, int64_t size) { files.add_text(fmt::format("{} {}", file, size)); };
  for (const TextFile& text : inputs.texts) add(text.path, text.size);
  for (const Path& store : inputs.stores) add(store, File::open(tokens_path(store)).size());
  return {{"--out", options.out},
          {"--field", options.field},
          {"--no-eos", options.no_eos ? "on" : "off"},
          {"--skip-bad", options.skip_bad ? "on" : "off"},
          {"the checksum of the inputs' names and sizes", to_hex(files.digest())}};
}

std::unique_ptr<Tokenizer> open_tokenizer(const TokenizeOptions& options, const Ranks& ranks) {
  std::unique_ptr<Tokenizer> tokenizer;
  first_then_the_rest(ranks, [&] {
    if (options.tokenizer.empty()) {
      refuse("--tokenizer is missing. Give a tokenizer's file, folder or Hugging Face id, or bytes.");
    }
    const auto size = options.vocab_size > 0 ? std::optional(options.vocab_size) : std::nullopt;
    tokenizer = load_tokenizer(options.tokenizer, {options.rules, size});
    if (!options.no_eos && !tokenizer->end_of_text()) {
      refuse(
          "{}: the tokenizer names no token that ends a text. Set eos_token in a tokenizer_config.json "
          "beside it, or pass --no-eos.",
          options.tokenizer);
    }
  });
  agree_on(ranks, {{"the checksum of the tokenizer", to_hex(tokenizer->fingerprint())}},
           same_files_everywhere);
  return tokenizer;
}

Report tokenize_texts(const TokenizeOptions& options, const std::vector<TextFile>& texts, const Path& prefix,
                      const Job& job) {
  const std::unique_ptr<Tokenizer> tokenizer = open_tokenizer(options, job.ranks);
  const Encoding encoding{*tokenizer, options.no_eos ? std::nullopt : tokenizer->end_of_text(), options.field,
                          options.skip_bad};
  const int threads = options.threads > 0 ? static_cast<int>(options.threads) : job.cores;
  StagedStore store(prefix, job.ranks);
  log_info("Tokenizing {} file{} on {} thread{}{}", texts.size(), texts.size() == 1 ? "" : "s", threads,
           threads == 1 ? "" : "s",
           job.ranks.size() > 1 ? fmt::format(" of each of {} ranks", job.ranks.size()) : "");
  const CorpusSummary corpus = store.tokenize(texts, encoding, threads);
  if (corpus.documents == 0) {
    refuse("{:.200}: there is no text in it{}, so nothing was written. Check the input.",
           join(options.inputs), corpus.bad > 0 ? " but for bad records" : "");
  }
  store.commit();
  log_info("Wrote {0}.bin and {0}.idx: {1}", prefix, corpus.describe());

  Report report;
  report.count("documents", corpus.documents);
  report.count("tokens", corpus.tokens);
  report.count("skipped", corpus.skipped);
  report.count("bad", corpus.bad);
  report.count("bytes", corpus.bytes);
  report.number("seconds", corpus.seconds);
  return report;
}

Report merge_stores(const std::vector<Path>& stores, const Path& prefix, const Ranks& ranks) {
  const Stopwatch clock;
  StagedStore store(prefix, ranks);
  const StoreSize size = store.merge(stores);
  store.commit();
  log_info("Wrote {0}.bin and {0}.idx: {1} documents, {2} tokens from {3} store{4} in {5}", prefix,
           size.documents, format_count(static_cast<double>(size.tokens)), stores.size(),
           stores.size() == 1 ? "" : "s", format_duration(clock.seconds()));

  Report report;
  report.count("documents", size.documents);
  report.count("sequences", size.sequences);
  report.count("tokens", size.tokens);
  report.count("stores", std::ssize(stores));
  report.number("seconds", clock.seconds());
  return report;
}

int tokenize(const TokenizeOptions& options, const Job& job) {
  Path prefix;
  Source inputs;
  Facts facts;
  job.ranks.together([&] {
    check_numbers(options);
    prefix = output_prefix(options.out);
    inputs = find_inputs(options.inputs, prefix);
    check_flags_for_text(options, inputs);
    facts = facts_of(options, inputs);
  });
  agree_on(job.ranks, facts, "The ranks write one store together, so give each the same command and files.");
  Report report = inputs.stores.empty() ? tokenize_texts(options, inputs.texts, prefix, job)
                                        : merge_stores(inputs.stores, prefix, job.ranks);
  if (options.json && job.ranks.is_first()) {
    report.text("prefix", prefix);
    report.text("dtype", std::string(TokenStore(index_path(prefix)).type_name()));
    report.print(true);
  }
  return 0;
}

}  // namespace

Command tokenize_command() {
  const auto options = std::make_shared<TokenizeOptions>();
  return {
      .name = "tokenize",
      .summary = "Turn text into a token store in Megatron's format, or merge such stores.",
      .example = "yoke tokenize --tokenizer openai-community/gpt2 --out data/corpus texts/*.jsonl",
      .options = {{"--tokenizer",
                   "A tokenizer's file, folder or Hugging Face id, or bytes. A merge needs none",
                   &options->tokenizer},
                  {"--rules,--tokenizer-rules", "For a tiktoken file: as the setting tokenizer_rules",
                   &options->rules},
                  {"--vocab-size,--tokenizer-size", "For a tiktoken file: as the setting tokenizer_size",
                   &options->vocab_size},
                  {"--out", "The store's prefix: PREFIX.bin and PREFIX.idx are written", &options->out, true},
                  {"--no-eos", "Do not end each document with the end-of-text token", &options->no_eos},
                  {"--field", "The field or column that holds the text", &options->field},
                  {"--skip-bad", "Skip and count bad records, instead of stopping", &options->skip_bad},
                  {"--threads", "Threads of each rank; 0 takes all its cores", &options->threads},
                  {"--json", "Print the counts as JSON", &options->json},
                  {"INPUT",
                   "Text, JSONL, JSON, CSV, TSV or Parquet, or else token stores: files, folders or globs",
                   &options->inputs, true}},
      .run = [options](const Job& job) { return tokenize(*options, job); },
      .uses_ranks = true};
}

}  // namespace yoke
