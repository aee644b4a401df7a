#include "data/dataset.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "data/example_sets.h"
#include "data/megatron_sets.h"
#include "data/text_sets.h"

namespace yoke {
namespace {

std::vector<Source> find_sources(const std::vector<SourceName>& names, const DataRequest& request) {
  std::vector<Source> sources;
  sources.reserve(names.size());
  for (const SourceName& name : names)
    sources.push_back(find_source(name.path, {request.cache, request.run_folder}));
  return sources;
}

void check_settings(const DataRequest& request) {
  const bool holds_out = request.valid_fraction > 0;
  if (holds_out && !request.valid.empty()) {
    refuse("data.valid and data.valid_fraction both name the validation data. Set only one of them.");
  }
  if (holds_out && request.train.empty()) {
    refuse(
        "data.valid_fraction holds out a share of data.train, which is not set. Set it, or use data.valid.");
  }
}

}  // namespace

RunSources find_run_sources(const DataRequest& request) {
  YOKE_CHECK(request.valid_fraction >= 0 && request.valid_fraction <= 1);
  if (request.order == Order::megatron) {
    if (request.task != Task::pretrain) {
      refuse(
          "data.order=megatron cuts rows from a stream of tokens, so it serves task=pretrain alone. Set "
          "data.order to shuffled or sequential.");
    }
    check_megatron_settings(request);
  } else {
    check_settings(request);
  }
  const auto find = [&](const std::vector<SourceName>& names, bool needed) {
    return needed ? find_sources(names, request) : std::vector<Source>();
  };
  const bool train_is_divided = request.valid_fraction > 0 || request.megatron.split;
  RunSources sources{find(request.train, request.wanted.train != 0 || train_is_divided),
                     find(request.valid, request.wanted.valid != 0),
                     find(request.test, request.wanted.test != 0)};
  if (request.task != Task::pretrain) {
    check_example_sources(request, sources);
    return sources;
  }
  const auto read_fields = [](const std::vector<Source>& set) {
    return std::ranges::any_of(set, has_fields);
  };
  if (request.field != "text" && !read_fields(sources.train) && !read_fields(sources.valid) &&
      !read_fields(sources.test)) {
    log_warning("data.field changes nothing: plain text and token stores have no fields.");
  }
  return sources;
}

Datasets open_datasets(const DataRequest& request, const RunSources& sources) {
  YOKE_CHECK(request.seq_len > 0 && request.vocab_size > 0 && request.threads > 0);
  if (request.task != Task::pretrain) return open_example_sets(request, sources);
  if (request.order == Order::megatron) return open_megatron_sets(request, sources);
  return open_text_sets(request, sources);
}

}  // namespace yoke
