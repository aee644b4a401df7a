// A run's data: a pure function from a row's global number to its tokens.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/files.h"
#include "data/data_settings.h"
#include "data/inputs.h"
#include "tokenizer/chat_format.h"
#include "tokenizer/tokenizer.h"

namespace yoke {

// How many rows the whole run will read of each. Nothing where the run's length follows from the data, and 0
// for a set that it has no use for.
struct RowsWanted {
  std::optional<int64_t> train;
  std::optional<int64_t> valid;
  std::optional<int64_t> test;
};

struct DataRequest {
  std::vector<SourceName> train;
  std::vector<SourceName> valid;
  std::vector<SourceName> test;
  double valid_fraction = 0;
  Path cache;
  Path run_folder;  // Like the cache, it is left out of folders and globs.
  std::string field;
  bool skip_bad = false;
  int64_t seq_len = 0;
  Order order = Order::shuffled;
  uint64_t seed = 0;
  MegatronSettings megatron;  // The cyclic loader needs its `micro_batch` and `data_ranks`.
  RowsWanted wanted;
  const Tokenizer* tokenizer = nullptr;  // Token stores need none.
  // Ends each document where the tokenizer names no such token itself: the model's.
  std::optional<TokenId> fallback_end_of_text;
  int64_t vocab_size = 0;  // The model's. An id beyond it is refused.
  int threads = 1;
  // Whether to search token stores for such ids at once. Each row is checked when it is read, either way.
  bool scan_stores = true;
  Task task = Task::pretrain;
  bool pack = true;
  const ChatFormat* chat = nullptr;  // Records of plain prompts and completions need none.
};

// A row of pretraining: seq_len + 1 tokens, cut from documents.
struct TextRow {
  explicit TextRow(int64_t seq_len) : tokens(seq_len + 1), opens_document(seq_len + 1) {}

  std::vector<TokenId> tokens;
  std::vector<uint8_t> opens_document;  // 1 for each token that is the first of a document.
};

// A row of fine-tuning. Its examples have at most seq_len inputs together. For `dpo` they are the chosen and
// the rejected one, with at most seq_len each.
using ExampleRow = std::vector<Example>;

// The task decides which.
using DataRow = std::variant<TextRow, ExampleRow>;

// Safe to share among threads.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual int64_t token_count() const = 0;
  // Rows in one epoch: at least 1.
  virtual int64_t row_count() const = 0;
  // How much of each source the first `rows` rows take, as lines for the log.
  virtual std::vector<std::string> describe(int64_t /*rows*/) const { return {}; }
  // Of the tokens and their documents' ends, not of where or when the files were written.
  virtual uint64_t fingerprint() const = 0;
  // Changes when another `wanted` puts the same data in another order.
  virtual uint64_t shuffle_key() const { return 0; }

  // The row that the run visits as its `number`-th, from 0 and through any number of epochs.
  virtual DataRow read_row(int64_t number) const = 0;
};

struct Datasets {
  std::unique_ptr<Dataset> train;  // Null when none was asked for.
  std::unique_ptr<Dataset> valid;  // Likewise. Unless the order is Megatron's, these two are sequential.
  std::unique_ptr<Dataset> test;
};

// What each set's names stand for; nothing for a set that the request has no use for.
struct RunSources {
  std::vector<Source> train;
  std::vector<Source> valid;
  std::vector<Source> test;
};

// Checks the request's settings and looks up all its sources, so that no mistake waits for tokenizing.
RunSources find_run_sources(const DataRequest& request);

// Tokenizes into the cache what is not there yet.
Datasets open_datasets(const DataRequest& request, const RunSources& sources);
inline Datasets open_datasets(const DataRequest& request) {
  return open_datasets(request, find_run_sources(request));
}

}  // namespace yoke
