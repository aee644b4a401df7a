#include "train/stored_format.h"

#include <fstream>

#include "base/error.h"
#include "train/quantities.h"

namespace yoke {
namespace {

constexpr int64_t run_format = 1;
constexpr std::string_view opening = "# A run of yoke, in format ";

}  // namespace

void check_format(const std::string& place, int64_t found, int64_t known) {
  if (found > known)
    refuse("{}: this is format {}, and this yoke reads format {}. Use a newer yoke.", place, found, known);
}

std::string run_format_note() { return fmt::format("{}{}\n", opening, run_format); }

void check_run_format(const Path& run) {
  const Path path = run / "run.yaml";
  std::ifstream file(path);
  std::string line;
  if (!std::getline(file, line) || !line.starts_with(opening)) return;
  check_format(path, parse_count(line.substr(opening.size())).value_or(run_format), run_format);
}

}  // namespace yoke
