#include "data/blend.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/random.h"
#include "base/text.h"
#include "data/blend_schedule.h"

namespace yoke {
namespace {

constexpr size_t most_sources_named = 64;

std::vector<double> weights_of(const std::vector<BlendPart>& parts) {
  std::vector<double> weights;
  weights.reserve(parts.size());
  for (const BlendPart& part : parts) weights.push_back(part.weight);
  return weights;
}

class Blend final : public Dataset {
 public:
  explicit Blend(std::vector<BlendPart> parts) : parts_(std::move(parts)), schedule_(weights_of(parts_)) {
    for (const uint64_t share : exact_shares(weights_of(parts_)))
      fingerprint_ = random_bits(fingerprint_, share);
    for (const BlendPart& part : parts_) {
      tokens_ += part.rows->token_count();
      rows_ += part.rows->row_count();
      fingerprint_ = random_bits(fingerprint_, part.rows->fingerprint());
    }
  }

  int64_t token_count() const override { return tokens_; }
  int64_t row_count() const override { return rows_; }
  uint64_t fingerprint() const override { return fingerprint_; }

  std::vector<std::string> describe(int64_t rows) const override {
    std::vector<SourceUse> sources;
    sources.reserve(parts_.size());
    for (const auto& [name, weight, part] : parts_) {
      sources.push_back({name, weight, part->token_count(), static_cast<double>(part->row_count())});
    }
    std::vector<std::string> lines = describe_sources(std::move(sources), rows);
    if (parts_.size() > most_sources_named) return lines;
    for (const BlendPart& part : parts_) {
      for (std::string& line : part.rows->describe(0)) lines.push_back(std::move(line));
    }
    return lines;
  }

  DataRow read_row(int64_t number) const override {
    const auto [source, row] = schedule_.at(number);
    return parts_[source].rows->read_row(row);
  }

 private:
  std::vector<BlendPart> parts_;
  BlendSchedule schedule_;
  uint64_t fingerprint_ = 0;
  int64_t tokens_ = 0;
  int64_t rows_ = 0;
};

}  // namespace

std::unique_ptr<Dataset> blend_of(std::vector<BlendPart> parts) {
  if (parts.size() == 1) return std::move(parts[0].rows);
  return std::make_unique<Blend>(std::move(parts));
}

std::vector<std::string> describe_sources(std::vector<SourceUse> sources, int64_t rows) {
  double total = 0;
  for (const SourceUse& source : sources) total += source.weight;
  const auto epochs = [&](const SourceUse& source) {
    return source.weight / total * static_cast<double>(rows) / source.epoch_rows;
  };
  const size_t named = std::min(sources.size(), most_sources_named);
  if (named < sources.size()) std::ranges::stable_sort(sources, std::greater(), epochs);

  std::vector<std::string> lines;
  for (size_t i = 0; i < named; ++i) {
    const SourceUse& source = sources[i];
    lines.push_back(fmt::format("{}: {:.3g}% of the rows, {} epochs of its {} tokens", source.name,
                                100 * source.weight / total, format_count(epochs(source)),
                                format_count(static_cast<double>(source.tokens))));
  }
  if (named < sources.size()) {
    lines.push_back(fmt::format("The other {} of {} sources: {} to {} epochs each", sources.size() - named,
                                sources.size(), format_count(epochs(sources.back())),
                                format_count(epochs(sources[named]))));
  }
  return lines;
}

}  // namespace yoke
