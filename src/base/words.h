#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace yoke {

// "1 row", "2 rows"
std::string counted(int64_t count, std::string_view noun);

// Only ASCII letters change.
std::string in_lower_case(std::string_view text);

}  // namespace yoke
