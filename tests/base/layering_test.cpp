#include <algorithm>
#include <array>
#include <map>
#include <sstream>

#include "support/support.h"

namespace yoke {
namespace {

constexpr std::array<std::string_view, 16> layers = {
    "base",   "tensor", "kernels", "comm",  "ops",    "formats",  "tokenizer", "data",
    "models", "optim",  "engine",  "train", "report", "megatron", "api",       "cli"};

// layers.size() for a path outside them all.
size_t layer_of(const Path& below_src) {
  return std::find(layers.begin(), layers.end(), below_src.begin()->native()) - layers.begin();
}

TEST(Layering, AFolderIncludesOnlyItselfAndTheFoldersAboveIt) {
  constexpr std::string_view opening = "#include \"";
  const Path src = source_path("src");
  int includes = 0;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(src)) {
    if (entry.path().extension() != ".h" && entry.path().extension() != ".cpp" &&
        entry.path().extension() != ".cu")
      continue;
    const Path file = entry.path().lexically_relative(src);
    ASSERT_LT(layer_of(file), layers.size()) << file << " is in no known layer";
    std::istringstream lines(read_file(entry.path()));
    for (std::string line; std::getline(lines, line);) {
      if (!line.starts_with(opening)) continue;
      const Path included = line.substr(opening.size(), line.find('"', opening.size()) - opening.size());
      EXPECT_LE(layer_of(included.lexically_normal()), layer_of(file)) << file << " includes " << included;
      ++includes;
    }
  }
  EXPECT_GT(includes, 100);
}

// The types that a file defines outside anonymous namespaces, with their namespaces.
std::vector<std::string> shared_types_of(const Path& file) {
  std::vector<std::string> types;
  std::vector<std::string> scopes{""};
  std::istringstream lines(read_file(file));
  for (std::string line; std::getline(lines, line);) {
    std::string first;
    std::string name;
    std::istringstream(line) >> first >> name;
    if (line.starts_with("namespace ") && line.ends_with('{')) scopes.push_back(scopes.back() + name + "::");
    if (line.starts_with("}  // namespace") && scopes.size() > 1) scopes.pop_back();
    const bool defines = (line.starts_with("struct ") || line.starts_with("class ")) && line.ends_with('{');
    if (defines && scopes.back().find('{') == std::string::npos) types.push_back(scopes.back() + name);
  }
  return types;
}

// No tool reports two of one name, and the linker would keep one's inline members for both.
TEST(Layering, NoTwoFilesDefineTheSameType) {
  std::map<std::string, Path> homes;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(source_path("src"))) {
    // The emulator stands in for the vendors' headers, and is never linked with them.
    if (!entry.is_regular_file() || entry.path().parent_path().filename() == "emulator") continue;
    for (const std::string& type : shared_types_of(entry.path()))
      EXPECT_EQ(homes.emplace(type, entry.path()).first->second, entry.path()) << type;
  }
  EXPECT_GT(homes.size(), 100);
}

}  // namespace
}  // namespace yoke
