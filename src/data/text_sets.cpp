#include "data/text_sets.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "base/random.h"
#include "data/blend.h"
#include "data/permutation.h"
#include "data/run_sets.h"
#include "data/token_stream.h"

namespace yoke {
namespace {

// The tokens [first, first + count) of a stream: of one source of a blend, or of all of an unweighted list.
struct Range {
  std::string name;
  double weight = 1;
  std::shared_ptr<const TokenStream> stream;
  int64_t first = 0;
  int64_t count = 0;
};

class TextRows final : public Dataset {
 public:
  TextRows(Range range, int64_t seq_len, Order order, uint64_t key)
      : range_(std::move(range)), seq_len_(seq_len), order_(order), key_(key) {}

  int64_t token_count() const override { return range_.count; }
  int64_t row_count() const override { return (range_.count - 1) / seq_len_; }

  uint64_t fingerprint() const override {
    return random_bits(random_bits(range_.stream->fingerprint(), range_.first), range_.count);
  }

  DataRow read_row(int64_t number) const override {
    YOKE_CHECK(number >= 0);
    const int64_t epoch = number / row_count();
    int64_t row = number % row_count();
    if (order_ == Order::shuffled) row = permuted(row, row_count(), random_bits(key_, epoch));
    TextRow text(seq_len_);
    range_.stream->read(range_.first + row * seq_len_, seq_len_ + 1, text.tokens.data(),
                        text.opens_document.data());
    return text;
  }

 private:
  Range range_;
  int64_t seq_len_;
  Order order_;
  uint64_t key_;
};

// `what` opens the message, and `fix` is the way to more tokens.
void require_one_row(int64_t tokens, int64_t seq_len, const std::string& what, std::string_view fix) {
  if (tokens > seq_len) return;
  refuse("{} {} tokens, too few for one row, which takes data.seq_len + 1 = {}. {}{}.", what, tokens,
         seq_len + 1, fix,
         tokens < 2 ? "" : fmt::format(", or lower data.seq_len to {} or less", tokens - 1));
}

std::vector<Range> open_ranges(std::string_view setting, const std::vector<SourceName>& names,
                               const std::vector<Source>& sources, const DataRequest& request) {
  std::vector<Range> ranges;
  if (names[0].weight) {
    const auto streams = open_each(sources, request);
    for (size_t i = 0; i < names.size(); ++i) {
      ranges.push_back({names[i].path, names[i].weight.value(), streams[i], 0, streams[i]->size()});
    }
  } else {
    const auto stream = open_joined(sources, request);
    ranges.push_back({names[0].path + (names.size() > 1 ? ", ..." : ""), 1, stream, 0, stream->size()});
  }
  for (const Range& range : ranges) {
    require_one_row(range.count, request.seq_len, fmt::format("{} ({}) has", setting, range.name),
                    "Give more data");
  }
  return ranges;
}

// Takes the last share off each of `train` where that makes a row.
std::vector<Range> hold_out(std::vector<Range>& train, const DataRequest& request) {
  const auto share_of = [&](const Range& range) -> int64_t {
    return std::llround(static_cast<double>(range.count) * request.valid_fraction);
  };
  const auto what = [&](const Range& range, std::string_view side) {
    return fmt::format("data.valid_fraction = {}: of {} tokens{}, {}", request.valid_fraction, range.count,
                       train.size() > 1 ? " in " + range.name : "", side);
  };
  const Range& largest = *std::ranges::max_element(train, {}, &Range::count);
  require_one_row(share_of(largest), request.seq_len, what(largest, "validation gets"),
                  "Raise data.valid_fraction");

  std::vector<Range> valid;
  for (Range& range : train) {
    const int64_t held = share_of(range);
    if (held <= request.seq_len) continue;
    require_one_row(range.count - held, request.seq_len, what(range, "training keeps"),
                    "Lower data.valid_fraction");
    range.count -= held;
    valid.push_back({range.name, range.weight, range.stream, range.count, held});
  }
  if (valid.size() < train.size()) {
    log_warning(
        "data.valid_fraction = {} is less than a row of {} of the {} sources, so training keeps all of "
        "those.",
        request.valid_fraction, train.size() - valid.size(), train.size());
  }
  return valid;
}

std::unique_ptr<Dataset> rows_of(const std::vector<Range>& ranges, Order order, const DataRequest& request) {
  const uint64_t key = named_key(request.seed, "data order");
  std::vector<BlendPart> parts;
  parts.reserve(ranges.size());
  for (const Range& range : ranges) {
    const uint64_t own_key = ranges.size() == 1 ? key : random_bits(named_key(key, "source"), parts.size());
    parts.push_back(
        {range.name, range.weight, std::make_unique<TextRows>(range, request.seq_len, order, own_key)});
  }
  return blend_of(std::move(parts));
}

}  // namespace

Datasets open_text_sets(const DataRequest& request, const RunSources& sources) {
  return open_run_sets<Range>(request, sources, {open_ranges, hold_out, rows_of});
}

}  // namespace yoke
