#include "base/text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

namespace yoke {

std::string format_bytes(int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::string_view prefixes = "KMGTPE";
  auto value = static_cast<double>(bytes) / 1024;
  size_t prefix = 0;
  for (; value >= 1024; ++prefix) value /= 1024;
  return fmt::format("{:.1f} {}iB", value, prefixes[prefix]);
}

std::string format_count(double count) {
  constexpr std::string_view suffixes[] = {"", "k", "M", "B", "T"};
  size_t suffix = 0;
  for (; count >= 999.5 && suffix + 1 < std::size(suffixes); ++suffix) count /= 1000;
  return fmt::format("{:.3g}{}", count, suffixes[suffix]);
}

std::string format_duration(double seconds) {
  if (seconds < 9.95) return fmt::format("{:.1f}s", seconds);
  const int64_t s = std::llround(seconds);
  if (s < 60) return fmt::format("{}s", s);
  if (s < 3600) return fmt::format("{}m{:02}s", s / 60, s % 60);
  if (s < 86400) return fmt::format("{}h{:02}m", s / 3600, s / 60 % 60);
  return fmt::format("{}d{:02}h", s / 86400, s / 3600 % 24);
}

std::string join(const std::vector<std::string>& words, std::string_view separator) {
  return fmt::format("{}", fmt::join(words, separator));
}

}  // namespace yoke
