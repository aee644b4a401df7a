#include "train/fitted_note.h"

#include <sstream>

#include "train/plan/choices.h"

namespace yoke {
namespace {

constexpr std::string_view opening = "# Chosen again at each launch, unless changed above:";

// A record with only `fitted` and their `settings`. Nothing if there is no such file, or it has no note.
std::optional<RunRecord> read_note(const Path& file) {
  std::error_code ignored;
  const std::string text = fs::is_regular_file(file, ignored) ? read_file(file) : "";
  const size_t found = text.rfind(opening);
  if (found == std::string::npos) return std::nullopt;
  const size_t first = found + opening.size();
  std::istringstream words(text.substr(first, text.find('\n', first) - first));
  RunRecord record;
  for (std::string word; words >> word;) {
    const size_t sign = word.find('=');
    if (sign == std::string::npos) continue;
    record.fitted.push_back(word.substr(0, sign));
    record.settings[record.fitted.back()] = word.substr(sign + 1);
  }
  return record;
}

}  // namespace

std::vector<std::string> keys_to_fit(const Settings& settings) {
  std::vector<std::string> keys = planned_keys();
  keys.emplace_back("threads");
  std::erase_if(keys, [&](const std::string& key) { return settings.given(key); });
  return keys;
}

std::string fitted_note(const Settings& settings) {
  const auto values = to_values(settings);
  std::string note(opening);
  for (const std::string& key : keys_to_fit(settings)) note += " " + key + "=" + values.at(key);
  return note + "\n";
}

void forget_fitted_values(Settings& settings, const Path& file, const RunRecord* newest) {
  const std::optional<RunRecord> note = read_note(file);
  const RunRecord* last = note ? &*note : newest;
  if (last == nullptr) return;
  const auto values = to_values(settings);
  for (const std::string& key : last->fitted) {
    const auto fitted = last->settings.find(key);
    if (!settings.given(key) || fitted == last->settings.end() || values.at(key) != fitted->second) continue;
    const std::string& origin = settings.origins.at(key);
    std::error_code ignored;
    if (fs::equivalent(origin.substr(0, origin.rfind(':')), file, ignored)) restore_default(settings, key);
  }
}

}  // namespace yoke
