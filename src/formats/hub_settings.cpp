#include "formats/hub_settings.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "base/error.h"
#include "base/file_kinds.h"
#include "base/host.h"
#include "base/words.h"

namespace yoke {
namespace {

Path path_variable(const char* name, const Path& fallback) {
  const std::string value = environment(name);
  if (value.starts_with("~/")) return environment("HOME") + value.substr(1);
  return value.empty() ? fallback : Path(value);
}

bool flag_variable(const char* name) {
  const std::string value = in_lower_case(environment(name));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

int seconds_variable(const char* name) {
  constexpr int fallback = 10;
  constexpr double day = 86400;  // People write huge numbers for "never", and libcurl rejects those.
  const std::string value = environment(name);
  if (value.empty()) return fallback;
  char* end = nullptr;
  const double seconds = std::strtod(value.c_str(), &end);
  if (*end != 0 || !(seconds > 0)) refuse("{}={}: it must be a number of seconds above 0.", name, value);
  return static_cast<int>(std::ceil(std::min(seconds, day)));
}

std::string read_token(const Path& home) {
  constexpr const char* space = " \t\r\n";
  std::string origin = "HF_TOKEN";
  std::string token = environment("HF_TOKEN");
  const Path file = path_variable("HF_TOKEN_PATH", home / "token");
  if (token.empty() && is_file(file)) {
    origin = file;
    token = read_file(file);
  }
  token.erase(token.find_last_not_of(space) + 1).erase(0, token.find_first_not_of(space));
  if (std::ranges::any_of(token, [](unsigned char c) { return c <= ' ' || c > '~'; })) {
    refuse("{}: the token holds spaces or other characters that no token has. Copy it again.", origin);
  }
  return token;
}

}  // namespace

HubSettings HubSettings::from_environment() {
  const Path user_cache = path_variable("XDG_CACHE_HOME", Path(environment("HOME")) / ".cache");
  const Path home = path_variable("HF_HOME", user_cache / "huggingface");
  std::string endpoint = environment("HF_ENDPOINT");
  endpoint.erase(endpoint.find_last_not_of('/') + 1);
  if (endpoint.empty()) endpoint = "https://huggingface.co";
  if (!endpoint.starts_with("https://") && !endpoint.starts_with("http://")) {
    refuse("HF_ENDPOINT={}: it must begin with https:// or http://.", endpoint);
  }
  return {.endpoint = endpoint,
          .cache = path_variable("HF_HUB_CACHE", path_variable("HUGGINGFACE_HUB_CACHE", home / "hub")),
          .token = flag_variable("HF_HUB_DISABLE_IMPLICIT_TOKEN") ? "" : read_token(home),
          .offline = flag_variable("HF_HUB_OFFLINE") || flag_variable("TRANSFORMERS_OFFLINE"),
          .lookup_timeout_seconds = seconds_variable("HF_HUB_ETAG_TIMEOUT"),
          .download_timeout_seconds = seconds_variable("HF_HUB_DOWNLOAD_TIMEOUT")};
}

}  // namespace yoke
