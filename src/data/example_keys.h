// The keys by which the records of fine-tuning are recognised, in any case: spreadsheets' headers are often
// in capitals.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace yoke {

// Whether any form reads it. Other keys and columns are passed over.
bool is_example_key(std::string_view key);
// Whether a table with this column may hold examples.
bool marks_examples(std::string_view key);
// "sft" or "dpo" if a record with these keys is plainly meant for that task, and else empty.
std::string_view task_for_keys(const std::vector<std::string>& keys);

}  // namespace yoke
