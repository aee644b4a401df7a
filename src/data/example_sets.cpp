#include "data/example_sets.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "base/random.h"
#include "base/words.h"
#include "data/blend.h"
#include "data/example_list.h"
#include "data/packing.h"
#include "data/permutation.h"
#include "data/run_sets.h"

namespace yoke {
namespace {

// The entries [first, first + count) of one source of a blend, or of all of an unweighted list.
struct Range {
  std::string name;
  double weight = 1;
  std::shared_ptr<const ExampleList> list;
  int64_t first = 0;
  int64_t count = 0;
};

// Every epoch has the same rows, so that all are equally long and a row follows from its number.
class ExampleRows final : public Dataset {
 public:
  ExampleRows(Range range, const DataRequest& request, Order order, uint64_t key)
      : range_(std::move(range)), seq_len_(request.seq_len), order_(order), key_(key) {
    const auto inputs_of = [&](int64_t entry) { return range_.list->inputs_of(range_.first + entry); };
    for (int64_t entry = 0; entry < range_.count; ++entry) inputs_ += inputs_of(entry);
    if (!request.pack || request.task == Task::dpo) return;
    packing_ = order == Order::shuffled
                   ? pack_shuffled(range_.count, inputs_of, seq_len_, named_key(key, "packing"))
                   : pack_in_order(range_.count, inputs_of, seq_len_);
  }

  int64_t token_count() const override { return inputs_; }
  int64_t row_count() const override { return packing_ ? packing_->row_count() : range_.count; }

  uint64_t fingerprint() const override {
    return random_bits(random_bits(range_.list->fingerprint(), range_.first), range_.count);
  }

  std::vector<std::string> describe(int64_t /*rows*/) const override {
    const std::string examples = fmt::format("{}: {}", range_.name, range_.list->counted(range_.count));
    if (!packing_) return {examples + ", one to a row"};
    return {fmt::format("{}, packed into {}, {:.1f}% full", examples, counted(row_count(), "row"),
                        100 * static_cast<double>(inputs_) / static_cast<double>(row_count() * seq_len_))};
  }

  DataRow read_row(int64_t number) const override {
    YOKE_CHECK(number >= 0);
    int64_t row = number % row_count();
    if (order_ == Order::shuffled) row = permuted(row, row_count(), random_bits(key_, number / row_count()));
    ExampleRow examples;
    if (!packing_) {
      range_.list->append_to(examples, range_.first + row);
      return examples;
    }
    for (int64_t i = packing_->row_starts[row]; i < packing_->row_starts[row + 1]; ++i) {
      range_.list->append_to(examples, range_.first + packing_->examples[i]);
    }
    return examples;
  }

 private:
  Range range_;
  int64_t seq_len_;
  Order order_;
  uint64_t key_;
  int64_t inputs_ = 0;
  std::optional<Packing> packing_;
};

std::vector<Range> open_ranges(std::string_view setting, const std::vector<SourceName>& names,
                               const std::vector<Source>& sources, const DataRequest& request) {
  std::vector<Range> ranges;
  const auto add = [&](const std::string& name, double weight, std::span<const Source> own) {
    const auto list =
        std::make_shared<const ExampleList>(fmt::format("{} ({})", setting, name), own, request);
    ranges.push_back({name, weight, list, 0, list->size()});
  };
  if (names[0].weight) {
    for (size_t i = 0; i < names.size(); ++i)
      add(names[i].path, names[i].weight.value(), std::span(sources).subspan(i, 1));
  } else {
    add(names[0].path + (names.size() > 1 ? ", ..." : ""), 1, sources);
  }
  return ranges;
}

// Takes the last share off each of `train` where that makes an example.
std::vector<Range> hold_out(std::vector<Range>& train, const DataRequest& request) {
  const double fraction = request.valid_fraction;
  const auto what = [&](const Range& range) {
    return fmt::format("data.valid_fraction = {}: of {} in {}", fraction, range.list->counted(range.count),
                       range.name);
  };
  std::vector<Range> valid;
  for (Range& range : train) {
    const int64_t held = std::llround(static_cast<double>(range.count) * fraction);
    if (held == 0) continue;
    if (held == range.count) refuse("{}, training keeps none. Lower data.valid_fraction.", what(range));
    range.count -= held;
    valid.push_back({range.name, range.weight, range.list, range.count, held});
  }
  if (valid.empty()) {
    refuse("{}, validation gets none. Raise data.valid_fraction, or set it to 0.",
           what(*std::ranges::max_element(train, {}, &Range::count)));
  }
  if (valid.size() < train.size()) {
    log_warning(
        "data.valid_fraction = {} is less than an example of {} of the {} sources, so training keeps all of "
        "those.",
        fraction, train.size() - valid.size(), train.size());
  }
  return valid;
}

std::unique_ptr<Dataset> rows_of(const std::vector<Range>& ranges, Order order, const DataRequest& request) {
  const uint64_t key = named_key(request.seed, "example order");
  std::vector<BlendPart> parts;
  parts.reserve(ranges.size());
  for (const Range& range : ranges) {
    parts.push_back({range.name, range.weight,
                     std::make_unique<ExampleRows>(range, request, order, random_bits(key, parts.size()))});
  }
  return blend_of(std::move(parts));
}

void check_source(const Source& source) {
  constexpr std::string_view fix =
      "Give records in JSONL, JSON, CSV, TSV or Parquet, or set task=pretrain to learn every token of it.";
  if (!source.stores.empty()) {
    refuse("{}: a token store does not tell prompts from replies. {}", source.name, fix);
  }
  for (const TextFile& text : source.texts) {
    if (text.format != TextFormat::plain) continue;
    refuse("{}: by its name this is plain text, which does not tell prompts from replies. {}", text.path,
           fix);
  }
}

}  // namespace

void check_example_sources(const DataRequest& request, const RunSources& sources) {
  for (const std::vector<Source>* set : {&sources.train, &sources.valid, &sources.test}) {
    std::ranges::for_each(*set, check_source);
  }
  if (request.field != "text") {
    log_warning("data.field changes nothing: the records of fine-tuning are recognised by their keys.");
  }
}

Datasets open_example_sets(const DataRequest& request, const RunSources& sources) {
  return open_run_sets<Range>(request, sources, {open_ranges, hold_out, rows_of});
}

}  // namespace yoke
