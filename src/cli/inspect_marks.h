// How `yoke inspect` writes a sample.
#pragma once

#include <cstddef>
#include <string>

#include "base/function_ref.h"

namespace yoke {

// A sample stays on one line, and its control characters never reach the terminal.
std::string escaped(const std::string& text);

// The text of `count` tokens and then `tail`, with the targets between ⟦ and ⟧. `spell` gives the text of the
// first so many tokens.
std::string with_targets_marked(size_t count, FunctionRef<std::string(size_t)> spell,
                                FunctionRef<bool(size_t)> is_target, const std::string& tail = "");

}  // namespace yoke
