#include "cli/inspect_marks.h"

#include <fmt/core.h>

#include <algorithm>

namespace yoke {

std::string escaped(const std::string& text) {
  std::string result;
  for (const unsigned char c : text) {
    result += c == '\n'               ? "\\n"
              : c < 0x20 || c == 0x7f ? fmt::format("\\x{:02x}", c)
                                      : std::string(1, static_cast<char>(c));
  }
  return result;
}

std::string with_targets_marked(size_t count, FunctionRef<std::string(size_t)> spell,
                                FunctionRef<bool(size_t)> is_target, const std::string& tail) {
  const std::string all = spell(count);
  std::string text;
  size_t done = 0;
  bool inside = false;
  for (size_t i = 1; i < count; ++i) {
    if (is_target(i) == inside) continue;
    // A token may end in the middle of a character.
    const std::string before = spell(i);
    auto end = static_cast<size_t>(std::ranges::mismatch(all, before).in1 - all.begin());
    while (end > done && (all[end] & 0xc0) == 0x80) --end;
    end = std::max(end, done);
    text += all.substr(done, end - done) + (inside ? "⟧" : "⟦");
    done = end;
    inside = !inside;
  }
  return text + all.substr(done) + tail + (inside ? "⟧" : "");
}

}  // namespace yoke
