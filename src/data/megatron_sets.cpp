#include "data/megatron_sets.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/random.h"
#include "data/megatron_blend.h"
#include "data/megatron_rows.h"
#include "data/mock_documents.h"
#include "data/token_stream.h"

namespace yoke {
namespace {

constexpr std::array<const char*, 3> set_names = {"training", "validation", "test"};

// Whole sources, before any split.
struct Mix {
  std::vector<MegatronPart> parts;
  bool weighted = false;
};

std::vector<double> weights_of(const std::vector<MegatronPart>& parts) {
  std::vector<double> weights;
  weights.reserve(parts.size());
  for (const MegatronPart& part : parts) weights.push_back(part.weight);
  return weights;
}

void normalize_weights(std::vector<MegatronPart>& parts) {
  const std::vector<double> weights = normalized(weights_of(parts));
  for (size_t i = 0; i < parts.size(); ++i) parts[i].weight = weights[i];
}

Mix open_mix(const std::vector<SourceName>& names, const std::vector<Source>& sources,
             const DataRequest& request) {
  const auto streams = open_each(sources, request);
  Mix mix{.weighted = names[0].weight.has_value()};
  for (size_t i = 0; i < names.size(); ++i) {
    mix.parts.push_back({.name = names[i].path, .stream = streams[i], .weight = names[i].weight.value_or(1)});
  }
  return mix;
}

// Keeps the documents between two shares of each source's count.
void cut(Mix& mix, double from, double to) {
  for (MegatronPart& part : mix.parts) {
    const auto count = static_cast<double>(part.stream->document_count());
    const int64_t end = std::llrint(to * count);  // Halves go to the even side, as in Python.
    part.first_document = std::llrint(from * count);
    part.documents = end - part.first_document;
    part.tokens = part.stream->start_of(end) - part.stream->start_of(part.first_document);
  }
}

uint64_t fingerprint_of(const Mix& mix) {
  uint64_t fingerprint = 0;
  if (mix.weighted) {  // A weight's last bit may break a tie the other way.
    for (const double weight : normalized(weights_of(mix.parts)))
      fingerprint = random_bits(fingerprint, std::bit_cast<uint64_t>(weight));
  }
  for (const MegatronPart& part : mix.parts) {
    fingerprint = random_bits(fingerprint, part.stream->fingerprint());
    fingerprint = random_bits(random_bits(fingerprint, part.first_document), part.documents);
  }
  return fingerprint;
}

// Megatron would hang or stop at a part that has fewer than `least` tokens.
void drop_short_parts(MegatronSet& set, int64_t least, bool may_drop, const DataRequest& request) {
  const auto is_short = [&](const MegatronPart& part) { return part.tokens < least; };
  const auto first = std::ranges::find_if(set.parts, is_short);
  if (first == set.parts.end()) return;
  const std::string cause = fmt::format(
      "{}: the {} set gets {} of its {} documents, with {} tokens, too few for a row of data.seq_len + 1 = "
      "{}",
      first->name, set.name, first->documents, first->stream->document_count(), first->tokens,
      request.seq_len + 1);
  if (!may_drop) {
    refuse("{}. Give more data{}.", cause, request.megatron.split ? ", or change megatron.split" : "");
  }
  const size_t dropped = std::erase_if(set.parts, is_short);
  log_warning("{}. {}.", cause,
              set.parts.empty() ? fmt::format("The run has no {} set", set.name)
                                : fmt::format("That set leaves out such sources: {} of {}", dropped,
                                              dropped + set.parts.size()));
}

int64_t within_limit(double entries, std::string_view what, std::string_view place) {
  if (entries <= most_index_entries) return static_cast<int64_t>(entries);
  refuse(
      "{}: Megatron's order would need an index of {:.0f} {}, and the most is {}. Shorten the run, or use "
      "data.order=shuffled, which needs no index.",
      place, entries, what, most_index_entries);
}

void plan_part(MegatronPart& part, std::optional<double> wanted, int64_t seq_len) {
  const auto samples = wanted ? std::optional(within_limit(*wanted, "samples", part.name)) : std::nullopt;
  part.plan = plan_samples(part.tokens, seq_len, samples);
  within_limit(static_cast<double>(part.plan.samples), "samples", part.name);
  within_limit(static_cast<double>(part.plan.epochs) * static_cast<double>(part.documents), "documents",
               part.name);
}

// These two return the blend's length.
double plan_weighted(MegatronSet& set, int64_t wanted, const DataRequest& request) {
  set.mixing = Mixing::by_weight;
  normalize_weights(set.parts);
  double length = 0;
  for (MegatronPart& part : set.parts) {
    // At least 1, also where the weight is too small for a double.
    const double used = std::max(1.0, std::ceil(static_cast<double>(wanted) * part.weight));
    plan_part(part, std::ceil(used * (1 + request.megatron.surplus)), request.seq_len);
    length += used;
  }
  normalize_weights(set.parts);  // Megatron does it twice, which may change a last bit.
  return length;
}

double plan_unweighted(MegatronSet& set, std::optional<int64_t> wanted, const DataRequest& request) {
  set.mixing = wanted ? Mixing::by_weight : Mixing::exhaustive;
  for (MegatronPart& part : set.parts) {
    plan_part(part, std::nullopt, request.seq_len);
    part.weight = static_cast<double>(part.plan.samples);
  }
  normalize_weights(set.parts);
  return static_cast<double>(std::min(wanted.value_or(INT64_MAX), set.epoch_rows));
}

// Null if `may_be_empty` and no source has enough for a row.
std::unique_ptr<Dataset> open_set(const char* name, Mix mix, std::optional<int64_t> wanted, bool may_be_empty,
                                  const DataRequest& request) {
  const bool unweighted_blend = !mix.weighted && mix.parts.size() > 1;
  const uint64_t fingerprint = fingerprint_of(mix);
  MegatronSet set{.name = name, .parts = std::move(mix.parts), .fingerprint = fingerprint};
  // Where a source is repeated as often as the run needs, one sample may span several of its epochs.
  drop_short_parts(set, wanted && !unweighted_blend ? 1 : request.seq_len + 1, may_be_empty, request);
  if (set.parts.empty()) return nullptr;
  for (const MegatronPart& part : set.parts) set.epoch_rows += (part.tokens - 1) / request.seq_len;
  set.epoch_rows = std::max<int64_t>(set.epoch_rows, 1);

  if (mix.weighted || unweighted_blend) {
    const double length = mix.weighted ? plan_weighted(set, wanted.value_or(set.epoch_rows), request)
                                       : plan_unweighted(set, wanted, request);
    set.length = within_limit(length, "samples", fmt::format("the {} set", name));
  } else {
    plan_part(set.parts[0], wanted, request.seq_len);
    set.length = set.parts[0].plan.samples;
  }
  return open_megatron_rows(std::move(set), request);
}

using Wanted = std::array<std::optional<int64_t>, 3>;
using Sets = std::array<std::unique_ptr<Dataset>, 3>;

Sets split_sets(const Mix& whole, const std::array<double, 3>& split, const Wanted& wanted,
                const DataRequest& request) {
  const std::vector<double> shares = normalized({split.begin(), split.end()});
  Sets sets;
  double end = 0;
  for (size_t i = 0; i < sets.size(); ++i) {
    const double start = std::exchange(end, end + shares[i]);
    if (wanted[i] == 0 || (i > 0 && end == start)) continue;
    Mix mix = whole;
    cut(mix, start, end);
    sets[i] = open_set(set_names[i], std::move(mix), wanted[i], i > 0, request);
  }
  return sets;
}

Sets separate_sets(const RunSources& found, const Wanted& wanted, const DataRequest& request) {
  const std::array names = {&request.train, &request.valid, &request.test};
  const std::array sources = {&found.train, &found.valid, &found.test};
  Sets sets;
  for (size_t i = 0; i < sets.size(); ++i) {
    if (sources[i]->empty()) continue;
    Mix mix = open_mix(*names[i], *sources[i], request);
    if (mix.parts.size() == 1) {  // Only here does Megatron pass over a lone source's weight.
      mix.weighted = false;
      mix.parts[0].weight = 1;
    }
    cut(mix, 0, 1);
    sets[i] = open_set(set_names[i], std::move(mix), wanted[i], false, request);
  }
  return sets;
}

Sets open_sets(const DataRequest& request, const RunSources& sources) {
  const MegatronSettings& megatron = request.megatron;
  const Wanted wanted = {request.wanted.train, request.wanted.valid, request.wanted.test};
  if (megatron.mock_data) {
    if (megatron.split && std::ranges::min(*megatron.split) != std::ranges::max(*megatron.split)) {
      log_warning("megatron.split has no effect: as in Megatron, mock data is split into thirds.");
    }
    const Mix mock{.parts = {{.name = "mock data", .stream = mock_documents(request)}}};
    return split_sets(mock, {1, 1, 1}, wanted, request);
  }
  if (!megatron.split || request.train.empty()) return separate_sets(sources, wanted, request);
  const Mix whole = open_mix(request.train, sources.train, request);
  return split_sets(whole, *megatron.split, wanted, request);
}

}  // namespace

void check_megatron_settings(const DataRequest& request) {
  const MegatronSettings& megatron = request.megatron;
  const bool held_out = !request.valid.empty() || !request.test.empty();
  if (request.seed > UINT32_MAX) {
    refuse("seed = {}: Megatron's order takes a seed of 32 bits. Set it to {} or less.", request.seed,
           UINT32_MAX);
  }
  if (request.valid_fraction > 0) {
    refuse(
        "data.valid_fraction: Megatron's order holds out whole documents. Set megatron.split=[{},{},0] "
        "instead.",
        1 - request.valid_fraction, request.valid_fraction);
  }
  if (megatron.mock_data && (held_out || !request.train.empty())) {
    refuse(
        "megatron.mock_data stands in for data.train, data.valid and data.test. Set it or them, not both.");
  }
  if (!megatron.split) return;
  if (std::ranges::max(*megatron.split) == 0) {
    refuse("megatron.split gives no set any documents. Give at least the first a share above 0.");
  }
  if (held_out && !request.train.empty()) {
    refuse(
        "megatron.split takes the validation and test sets from data.train, so data.valid and data.test "
        "would go unused. Set it or them, not both.");
  }
}

Datasets open_megatron_sets(const DataRequest& request, const RunSources& sources) {
  auto [train, valid, test] = open_sets(request, sources);
  return {std::move(train), std::move(valid), std::move(test)};
}

}  // namespace yoke
