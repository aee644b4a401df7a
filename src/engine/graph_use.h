#pragma once

#include <cstdint>

namespace yoke {

// Whether a GPU replays steady steps as a graph. Where it cannot, `on` fails and `automatic` goes on without.
enum class GraphUse : uint8_t { automatic, on, off };

}  // namespace yoke
