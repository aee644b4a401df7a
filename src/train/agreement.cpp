#include "train/agreement.h"

#include <sstream>

#include "base/error.h"
#include "base/text.h"
#include "train/quantities.h"
#include "train/settings.h"

namespace yoke {
namespace {

// Not JSON, which cannot hold every path.
std::string packed(const Facts& facts) {
  std::string text;
  for (const auto& [name, value] : facts) text += fmt::format("{0}{2}{1}{2}", name, value, '\0');
  return text;
}

Facts unpacked(const std::string& text) {
  Facts facts;
  std::istringstream parts(text);
  for (std::string name; std::getline(parts, name, '\0');) std::getline(parts, facts[name], '\0');
  return facts;
}

}  // namespace

Facts agree_on(const Ranks& ranks, const Facts& own, std::string_view fix) {
  Facts first = unpacked(ranks.broadcast(packed(own)));
  ranks.together([&] {
    std::vector<std::string> differences;
    for (const auto& [name, value] : own) {
      if (value == first[name]) continue;
      differences.push_back(fmt::format("{} is {} here, but {} on rank 0", name, value, first[name]));
    }
    if (!differences.empty()) refuse("{}. {}", join(differences, "; "), fix);
  });
  return first;
}

void agree_on_settings(const Ranks& ranks, const Settings& settings) {
  Facts values = to_values(settings);
  // These may suit each machine.
  for (const char* key : {"threads", "data.cache"}) values.erase(key);
  agree_on(ranks, values, "Start every rank with the same command, in the same folder.");
}

void first_then_the_rest(const Ranks& ranks, FunctionRef<void()> work) {
  ranks.on_first(work);
  ranks.together([&] {
    if (!ranks.is_first()) work();
  });
}

double sum_over(const Ranks& ranks, double value) {
  double sum = 0;
  for (const std::string& text : ranks.all_gather(fmt::format("{}", value)))
    sum += parse_number(text).value();
  return sum;
}

}  // namespace yoke
