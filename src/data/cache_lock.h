#pragma once

#include <string_view>

#include "base/files.h"

namespace yoke {

// The file that whoever writes this entry of `data.cache` locks. It makes the cache, and refuses one that
// cannot be written. `what` names the entry's content: "tokens".
Path lock_file_of(const Path& entry, std::string_view what);

}  // namespace yoke
