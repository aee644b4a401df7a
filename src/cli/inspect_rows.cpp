#include "cli/inspect_rows.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "cli/inspect_examples.h"
#include "cli/inspect_marks.h"
#include "train/data_request.h"
#include "train/masks.h"
#include "train/skipped_rows.h"

namespace yoke {
namespace {

constexpr int64_t tokens_spelled = 64;  // Of each row.
constexpr int64_t most_tokens = int64_t{1} << 25;
constexpr int64_t last_first_row = int64_t{1} << 59;

std::string spelled(std::span<const TokenId> ids, const Tokenizer* tokenizer) {
  if (tokenizer != nullptr) return escaped(tokenizer->decode(ids));
  std::string numbers;
  for (const TokenId id : ids) numbers += fmt::format("{} ", id);
  return numbers;
}

// The start of a row, with the tokens that carry loss between ⟦ and ⟧. targets[i] stands for tokens[i + 1].
std::string marked_row(std::span<const TokenId> tokens, std::span<const int32_t> targets,
                       const Tokenizer* tokenizer) {
  const size_t shown = std::min(std::ssize(tokens), tokens_spelled);
  return with_targets_marked(
      shown, [&](size_t count) { return spelled(tokens.first(count), tokenizer); },
      [&](size_t i) { return targets[i - 1] >= 0; }, shown < tokens.size() ? "…" : "");
}

const Dataset& chosen_set(const Datasets& data, const std::string& name) {
  const auto& set = name == "train" ? data.train : (name == "valid" ? data.valid : data.test);
  if (!set)
    refuse("--set {0}: these settings give the run no such data. Set data.{0}, or choose another set.", name);
  return *set;
}

}  // namespace

void check_row_choice(const RowChoice& choice, int64_t seq_len) {
  if (choice.set != "train" && choice.set != "valid" && choice.set != "test") {
    refuse("--set {}: there is no such set. Give train, valid or test.", choice.set);
  }
  if (choice.first < 0 || choice.first > last_first_row) {
    refuse("--first {}: give a row's number, from 0 to {}.", choice.first, last_first_row);
  }
  if (const int64_t most = most_tokens / (seq_len + 1); choice.rows < 0 || choice.rows > most) {
    refuse("--rows {}: give 0 to {} rows of this length, and use --first for the later ones.", choice.rows,
           most);
  }
}

void describe_rows(Report& report, const Setup& setup, const Tokenizer* tokenizer, const Datasets& data,
                   const RowChoice& choice) {
  const Dataset& set = chosen_set(data, choice.set);
  const Masks masks = masks_for(setup.settings, setup.source, tokenizer);
  report.text("set", choice.set);
  report.count("first_row", choice.first);
  if (setup.settings.megatron.loader == Loader::cyclic) {
    const MegatronSettings assumed = data_request(setup.settings, setup.source, tokenizer).megatron;
    report.count("loader_micro_batch", assumed.micro_batch.value());
    report.count("loader_data_ranks", assumed.data_ranks.value());
  }

  const std::vector<NumberRange> skip =
      choice.set == "train" ? setup.settings.data.skip : std::vector<NumberRange>();
  std::vector<int64_t> numbers(choice.rows);
  for (int64_t shown = 0; shown < choice.rows; ++shown)
    numbers[shown] = row_number(skip, rows_read_before(skip, choice.first) + shown);
  if (!skip.empty()) report.counts("row_numbers", numbers);
  if (setup.settings.task != Task::pretrain)
    return describe_examples(report, set, numbers, setup.settings.task, *tokenizer);

  std::vector<std::string> samples;
  Json token_ids = Json::array();
  for (const int64_t number : numbers) {
    const auto [tokens, opens_document] = std::get<TextRow>(set.read_row(number));
    Microbatch batch;
    masks.add_row(batch, 0, tokens, opens_document);
    samples.push_back(marked_row(tokens, batch.targets, tokenizer));
    token_ids.push_back(tokens);
  }
  report.structure("token_ids", token_ids, "shown with --json");
  report.texts("samples", samples);
}

}  // namespace yoke
