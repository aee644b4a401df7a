// How a request's training, validation and test sets come from its sources, for tokens and examples alike.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "data/dataset.h"

namespace yoke {

// A Range is a run of the tokens or examples of one source.
template <class Range>
struct RangeKind {
  using Ranges = std::vector<Range>;

  Ranges (*open)(std::string_view setting, const std::vector<SourceName>& names,
                 const std::vector<Source>& sources, const DataRequest& request);
  Ranges (*hold_out)(Ranges& train, const DataRequest& request);
  std::unique_ptr<Dataset> (*rows_of)(const Ranges& ranges, Order order, const DataRequest& request);
};

template <class Range>
Datasets open_run_sets(const DataRequest& request, const RunSources& sources, const RangeKind<Range>& kind) {
  const auto in_order = [&](const std::vector<Range>& ranges) {
    return kind.rows_of(ranges, Order::sequential, request);
  };
  Datasets datasets;
  if (!sources.valid.empty()) {
    datasets.valid = in_order(kind.open("data.valid", request.valid, sources.valid, request));
  }
  if (!sources.test.empty()) {
    datasets.test = in_order(kind.open("data.test", request.test, sources.test, request));
  }
  if (sources.train.empty()) return datasets;
  std::vector<Range> train = kind.open("data.train", request.train, sources.train, request);
  if (request.valid_fraction > 0) {
    const std::vector<Range> held = kind.hold_out(train, request);
    if (request.wanted.valid != 0) datasets.valid = in_order(held);
  }
  if (request.wanted.train != 0) datasets.train = kind.rows_of(train, request.order, request);
  return datasets;
}

}  // namespace yoke
