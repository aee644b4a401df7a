#include "cli/report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cerrno>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"

namespace yoke {

void Report::count(const std::string& key, int64_t value, const std::string& shown) {
  entries_.push_back({key, std::to_string(value), shown.empty() ? std::to_string(value) : shown});
}

void Report::bytes(const std::string& key, int64_t value) { count(key, value, format_bytes(value)); }

void Report::number(const std::string& key, double value) {
  entries_.push_back({key, to_text(value), fmt::format("{:.6g}", value)});
}

void Report::flag(const std::string& key, bool value) {
  entries_.push_back({key, to_text(value), value ? "yes" : "no"});
}

void Report::text(const std::string& key, const std::string& value) {
  entries_.push_back({key, to_text(value), value});
}

void Report::counts(const std::string& key, const std::vector<int64_t>& values) {
  entries_.push_back({key, to_text(values), fmt::format("{}", fmt::join(values, " "))});
}

void Report::texts(const std::string& key, const std::vector<std::string>& values) {
  entries_.push_back({key, to_text(values), values.empty() ? "none" : "\n  " + join(values, "\n  ")});
}

void Report::structure(const std::string& key, const Json& value, const std::string& shown) {
  entries_.push_back({key, to_text(value), shown});
}

void Report::print(bool as_json) const {
  size_t width = 0;
  for (const Entry& entry : entries_) width = std::max(width, entry.key.size());
  std::vector<std::string> parts;
  parts.reserve(entries_.size());
  for (const Entry& entry : entries_) {
    parts.push_back(as_json ? fmt::format("\"{}\":{}", entry.key, entry.json)
                            : fmt::format("{:<{}}  {}", entry.key, width, entry.shown));
  }
  print_output(as_json ? "{" + join(parts, ",") + "}\n" : join(parts, "\n") + "\n");
}

void print_output(const std::string& text) {
  if (!speaks_for_job()) return;
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail("standard output: cannot write: {}.", system_message(errno));
  }
}

}  // namespace yoke
