// The data of `pretrain`, in yoke's own orders.
#pragma once

#include "data/dataset.h"

namespace yoke {

Datasets open_text_sets(const DataRequest& request, const RunSources& sources);

}  // namespace yoke
