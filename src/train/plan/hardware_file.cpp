// Hardware as a site describes it.
#include <algorithm>
#include <span>

#include "base/error.h"
#include "base/text.h"
#include "train/plan/hardware.h"
#include "train/quantities.h"
#include "train/settings_input.h"
#include "train/stored_format.h"

namespace yoke {
namespace {

constexpr int64_t hardware_format = 1;

struct Unit {
  std::string_view name;
  double factor;
};

struct Quantity {
  std::span<const Unit> units;
  bool takes_prefixes;
  double least;  // It catches a figure whose unit was left out.
  double most;
  const char* wanted;
};

constexpr Unit prefixes[] = {{"", 1},        {"k", 1e3},     {"K", 1e3},    {"M", 1e6},
                             {"G", 1e9},     {"T", 1e12},    {"P", 1e15},   {"Ki", 0x1p10},
                             {"Mi", 0x1p20}, {"Gi", 0x1p30}, {"Ti", 0x1p40}};
constexpr Unit of_size[] = {{"B", 1}, {"", 1}};
constexpr Unit of_speed[] = {{"FLOP/s", 1}, {"FLOPS", 1}, {"FLOPs", 1}, {"flops", 1}, {"", 1}};
constexpr Unit of_bandwidth[] = {{"B/s", 1},       {"Bps", 1},     {"b/s", 0.125},
                                 {"bit/s", 0.125}, {"bps", 0.125}, {"", 1}};
constexpr Unit of_time[] = {{"s", 1}, {"ms", 1e-3}, {"us", 1e-6}, {"µs", 1e-6}, {"ns", 1e-9}, {"", 1}};

constexpr Quantity size{of_size, true, 1e5, 1e16, "a size with its unit, such as 80GiB or 96GB"};
constexpr Quantity speed{of_speed, true, 1e6, 1e20, "a speed with its unit, such as 989 TFLOP/s"};
constexpr Quantity bandwidth{of_bandwidth, true, 1e5, 1e16,
                             "a bandwidth with its unit, such as 450GB/s, or in bits 400Gb/s"};
constexpr Quantity delay{of_time, false, 0, 0.5, "a time below half a second, such as 5us"};

double read_quantity(const WrittenValue& value, const Quantity& quantity) {
  std::string text = value.is_scalar() ? value.text : "";
  std::erase(text, ' ');
  const size_t digits = text.find_last_of("0123456789") + 1;
  const std::optional<double> number = parse_number(text.substr(0, digits));
  for (const Unit& prefix : std::span(prefixes).first(quantity.takes_prefixes ? std::size(prefixes) : 1)) {
    for (const Unit& unit : quantity.units) {
      if (!number || text.substr(digits) != fmt::format("{}{}", prefix.name, unit.name)) continue;
      const double amount = *number * prefix.factor * unit.factor;
      if (amount >= quantity.least && amount <= quantity.most) return amount;
    }
  }
  value.refuse_as_not(quantity.wanted);
}

template <class T>
T read_as(const WrittenValue& value, const SettingType<T>& type) {
  const std::optional<T> result = type.read(value);
  if (!result) value.refuse_as_not(type.description);
  return *result;
}

// Reads the keys that it is asked for, and then knows which of the file's are unknown.
class Reader {
 public:
  explicit Reader(const Path& path) : values_(read_dotted_keys(path)) {}

  const WrittenValue* find(const std::string& key) {
    known_.push_back(key);
    const auto found = std::ranges::find(values_, key, &WrittenValue::key);
    return found == values_.end() ? nullptr : &*found;
  }

  template <class T>
  void read(const std::string& key, const Quantity& quantity, T& field) {
    if (const WrittenValue* value = find(key)) field = static_cast<T>(read_quantity(*value, quantity));
  }

  void read(const std::string& key, Link& link) {
    read(key + ".bandwidth", bandwidth, link.bytes_per_second);
    read(key + ".latency", delay, link.latency);
  }

  void refuse_unknown_keys() const {
    for (const WrittenValue& value : values_) {
      if (std::ranges::count(known_, value.key) > 0) continue;
      const auto distance = [&](const std::string& key) {
        return key.starts_with(value.key + ".") ? 0 : edit_distance(value.key.substr(0, 80), key);
      };
      refuse("{} is no key of a hardware file. Did you mean {}? The keys are: {}.", value.place,
             *std::ranges::min_element(known_, {}, distance), join(known_));
    }
  }

 private:
  std::vector<WrittenValue> values_;
  std::vector<std::string> known_;
};

void refuse_gaps(const Hardware& hardware, const Path& path) {
  const bool is_card = hardware.kind != "cpu";
  std::vector<std::string> missing;
  for (const auto& [key, is_missing] :
       {std::pair{"kind", hardware.kind.empty()},
        {"memory", hardware.memory_bytes == 0},
        {"fp32_flops", hardware.fp32_flops == 0},
        {"bf16_flops", hardware.bf16_flops == 0},
        {"memory_bandwidth", hardware.memory_bytes_per_second == 0},
        {"within_node.bandwidth", hardware.within_node.bytes_per_second == 0},
        {"between_nodes.bandwidth", hardware.between_nodes.bytes_per_second == 0},
        {"to_host.bandwidth", is_card && hardware.to_host.bytes_per_second == 0},
        {"host_memory", is_card && hardware.host_memory_bytes == 0}}) {
    if (is_missing) missing.emplace_back(key);
  }
  if (missing.empty()) return;
  refuse("{}: this hardware lacks {}. Give each, or start from a built-in one with a line like `base: h100`.",
         path, join(missing));
}

}  // namespace

Hardware read_hardware(const Path& path) {
  using namespace setting_types;
  Reader file(path);
  if (const WrittenValue* version = file.find("version"))
    check_format(version->place, read_as(*version, count(1, INT32_MAX)), hardware_format);
  Hardware hardware;
  if (const WrittenValue* base = file.find("base"))
    hardware = built_in_hardware(read_as(*base, word(built_in_hardware_names()))).value();
  const WrittenValue* name = file.find("name");
  hardware.name = name != nullptr ? read_as(*name, text()) : path.stem().string();
  if (const WrittenValue* kind = file.find("kind"))
    hardware.kind = read_as(*kind, word({"cpu", "cuda", "hip"}));
  file.read("memory", size, hardware.memory_bytes);
  file.read("fp32_flops", speed, hardware.fp32_flops);
  file.read("bf16_flops", speed, hardware.bf16_flops);
  file.read("fp8_flops", speed, hardware.fp8_flops);
  file.read("memory_bandwidth", bandwidth, hardware.memory_bytes_per_second);
  if (const WrittenValue* ranks = file.find("node_size"))
    hardware.node_size = static_cast<int>(read_as(*ranks, count(1, 1 << 20)));
  file.read("within_node", hardware.within_node);
  file.read("between_nodes", hardware.between_nodes);
  file.read("to_host", hardware.to_host);
  file.read("host_memory", size, hardware.host_memory_bytes);
  file.refuse_unknown_keys();

  if (hardware.node_size == 1 && hardware.within_node.bytes_per_second == 0)
    hardware.within_node = hardware.between_nodes;
  if (hardware.kind == "cpu") hardware.to_host = {hardware.memory_bytes_per_second / 2, 0};
  refuse_gaps(hardware, path);
  return hardware;
}

}  // namespace yoke
