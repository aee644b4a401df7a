#include "train/resume.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/hash.h"
#include "base/log.h"
#include "base/text.h"
#include "models/adapter_config.h"
#include "train/quantities.h"
#include "train/rates.h"
#include "train/run_length.h"
#include "train/settings_table.h"

namespace yoke {
namespace {

std::string value_of(const std::map<std::string, std::string>& values, const std::string& key) {
  const auto found = values.find(key);
  return found == values.end() ? "" : found->second;
}

// A setting that is newer than the checkpoint has the default that does what was done before it.
std::map<std::string, std::string> settings_of(const RunRecord& earlier) {
  std::map<std::string, std::string> values = earlier.settings;
  for (const SettingRow& row : settings_table()) {
    if (!row.fixed_for_a_run || values.contains(row.key)) continue;
    Settings defaults;
    restore_default(defaults, row.key);
    values[row.key] = row.write(defaults);
  }
  return values;
}

// The adapter is left out: users know it by the settings `lora.*`, which are compared as such.
std::vector<std::string> changed_config_keys(const JsonValue& config, const JsonValue& earlier) {
  const JsonValue now = without_adapter(config);
  const JsonValue before = without_adapter(earlier);
  std::set<std::string> changed;
  for (const JsonValue& one : {now, before}) {
    for (const std::string& key : one.keys()) {
      const bool same = now.has(key) && before.has(key) && now[key].json() == before[key].json();
      if (!same && key != "transformers_version" && key != "_name_or_path") changed.insert(key);
    }
  }
  return {changed.begin(), changed.end()};
}

// What a later stage of training alters on purpose: dropout, the context's length, the balancing of experts,
// and bookkeeping.
bool may_change_between_stages(std::string_view key) {
  return key.ends_with("dropout") || key.ends_with("pdrop") || key.starts_with("rope_") ||
         key == "rotary_base" || key == "rotary_seq_len_interpolation_factor" || key == "use_rope_scaling" ||
         key == "window_size" || key.ends_with("max_position_embeddings") ||
         key.ends_with("sliding_window") || key.ends_with("_token_id") || key.ends_with("dtype") ||
         key == "rotary_scaling_factor" || key.starts_with("mscale") || key.ends_with("_loss_coeff") ||
         key == "moe_router_load_balancing_type" || key == "moe_router_bias_update_rate" ||
         key == "router_aux_loss_coef" || key == "aux_loss_alpha" || key == "use_cache" ||
         key == "architectures";
}

// Its dropout and the form of its base may change between stages, as they may when `model` is the adapter.
void check_same_adapter(const Settings& settings, const ModelSource& source, const Checkpoint& checkpoint) {
  const std::optional<AdapterSpec> now = adapter_of(source.config());
  std::optional<AdapterSpec> before = adapter_of(checkpoint.config());
  if (now && before) {
    before->dropout = now->dropout;
    before->base = now->base;
  }
  if (now == before) return;
  if (!before) {
    refuse(
        "{} asks for an adapter, and {} has none to go on with. To train a new one on it, drop resume.from "
        "and set model={}",
        settings.place("lora.rank"), checkpoint.folder(), checkpoint.folder());
  }
  refuse(
      "{}: {} has an adapter with lora.rank={} lora.alpha={} lora.targets={} lora.rank_stabilised={}, and "
      "this run {}. "
      "Give it those settings, or drop lora.* and set model={}",
      settings.place("resume.from"), checkpoint.folder(), before->rank, before->alpha,
      before->targets.empty() ? "all" : join(before->targets, ","), before->rank_stabilised,
      now ? "another" : "none", checkpoint.folder());
}

// What `schedule.length=auto` stood for.
int64_t schedule_length_of(const RunRecord& earlier, Settings settings) {
  settings.steps = parse_count(value_of(earlier.settings, "steps")).value_or(earlier.position.step);
  if (settings.schedule.clock == ScheduleClock::steps) return *settings.steps;
  return parse_count(value_of(earlier.settings, "rows"))
      .value_or(earlier.position.consumed_rows + rows_to_come(settings, earlier.position));
}

std::vector<std::string> changed_settings(const Settings& settings, const ModelSource& source,
                                          const Checkpoint& checkpoint, bool resolved) {
  std::vector<std::string> changes;
  if (const auto keys = changed_config_keys(source.config(), checkpoint.config()); !keys.empty()) {
    changes.push_back(fmt::format("{} has a config that differs in {}", settings.place("model"), join(keys)));
  }
  const auto now = to_values(settings);
  const RunRecord earlier = RunRecord::from_json(checkpoint.run());
  const auto before = settings_of(earlier);
  std::vector<std::string> keys = keys_fixed_for_a_run();
  if (!settings.resume.from.empty()) keys.emplace_back("resume.from");
  for (const std::string& key : keys) {
    if (now.at(key) == before.at(key)) continue;
    if (!resolved && key.starts_with("schedule.") && key != "schedule.name") continue;
    // Naming the old length keeps the schedule as it was in a run that grows.
    if (key == "schedule.length" && before.at(key) == "auto" &&
        settings.schedule.length == schedule_length_of(earlier, settings))
      continue;
    changes.push_back(fmt::format("{} is {}, but was {}", settings.place(key), now.at(key), before.at(key)));
  }
  return changes;
}

void refuse_changes(const std::vector<std::string>& changes, const Settings& settings,
                    const Checkpoint& checkpoint) {
  if (changes.empty()) return;
  const bool from_flags = settings.given("out") && settings.origins.at("out") == "--save";
  refuse(
      "{}: this command differs from the run that is there:\n  {}\n"
      "Nothing was touched. Restore the old values to resume; or, to go on under the new ones, choose a new "
      "{}{}",
      settings.out, join(changes, "\n  "),
      from_flags ? "folder for --save and give --load " : "`out` and set resume.from=", checkpoint.folder());
}

}  // namespace

Position position_under_new_settings(const RunRecord& earlier, const Settings& settings,
                                     const Fingerprints& now) {
  std::vector<std::string> keys = {"data.seq_len",
                                   "data.valid_fraction",
                                   "data.order",
                                   "megatron.split",
                                   "megatron.surplus",
                                   "megatron.mock_data",
                                   "megatron.loader",
                                   "megatron.data_sharding",
                                   "megatron.data_ranks",
                                   "task",
                                   "data.pack"};
  if (settings.data.order != Order::sequential) keys.emplace_back("seed");
  if (settings.megatron.loader == Loader::cyclic) keys.emplace_back("megatron.micro_batch");
  const auto values = to_values(settings);
  const auto before = settings_of(earlier);
  const auto kept = [&](const std::string& key) { return values.at(key) == before.at(key); };
  Position position = earlier.position;
  if (now.at("data.train") != value_of(earlier.fingerprints, "data.train") ||
      !std::ranges::all_of(keys, kept)) {
    position.rows = 0;
    position.valid_rows = 0;
  }
  position.skips_in_a_row = 0;
  return position;
}

void keep_derived_lengths(Settings& settings, const RunRecord& earlier) {
  const auto keep = [&](const char* key, std::optional<int64_t>& length) {
    const std::optional<int64_t> old = parse_count(value_of(earlier.settings, key));
    if (length && old && !settings.given(key)) length = old;
  };
  keep("schedule.warmup", settings.schedule.warmup);
  keep("schedule.decay", settings.schedule.decay);
}

void announce_new_length(const Settings& settings, const RunRecord& earlier, int64_t total_rows) {
  const std::optional<int64_t> old_steps = parse_count(value_of(earlier.settings, "steps"));
  if (!old_steps || old_steps == settings.steps) return;
  const int64_t old_length = schedule_length_of(earlier, settings);
  Settings before = settings;
  before.steps = old_steps;
  before.schedule.length = settings.schedule.length.value_or(old_length);
  const Position& at = earlier.position;
  const double now = rates_at(settings, at.step + 1, at.applied_rows, total_rows).lr;
  const double was = rates_at(before, at.step + 1, at.applied_rows, old_length).lr;
  log_info("the run now has {} steps, not {}. {}", settings.steps.value(), *old_steps,
           now == was
               ? fmt::format("The learning rate goes on at {:.3g}.", now)
               : fmt::format("The schedule follows, so the learning rate goes from {:.3g} to {:.3g}. With "
                             "schedule.length={} it would stay as it was.",
                             was, now, old_length));
}

bool is_milestone(const RunRecord& record) {
  const int64_t every = parse_count(value_of(record.settings, "checkpoint.keep_every")).value_or(0);
  return every > 0 && record.position.step % every == 0;
}

void check_same_architecture(const Settings& settings, const ModelSource& source, const Tokenizer* tokenizer,
                             const Checkpoint& checkpoint) {
  const std::vector<std::string> keys = changed_config_keys(source.config(), checkpoint.config());
  if (!std::ranges::all_of(keys, may_change_between_stages)) {
    refuse(
        "{} has a config that differs from that of {} in {}, so the weights would not mean the same. Set "
        "model={}",
        settings.place("model"), checkpoint.folder(), join(keys), checkpoint.folder());
  }
  check_same_adapter(settings, source, checkpoint);
  if (!keys.empty()) log_info("the model's config differs from the checkpoint's in {}.", join(keys));
  const std::string old = value_of(RunRecord::from_json(checkpoint.run()).fingerprints, "tokenizer");
  if (tokenizer != nullptr && !old.empty() && old != to_hex(tokenizer->fingerprint())) {
    refuse("{} is not the one that {} was trained with. Set tokenizer={}", settings.place("tokenizer"),
           checkpoint.folder(), checkpoint.folder());
  }
}

void check_steps_left(const Settings& settings, const Checkpoint& start, bool resumes) {
  if (!settings.steps || *settings.steps >= start.step() + (resumes ? 0 : 1)) return;
  refuse("{} = {} counts from the very start, and {} is at step {} already. Set steps higher.",
         settings.place("steps"), *settings.steps, start.folder(), start.step());
}

void check_same_settings(const Settings& settings, const ModelSource& source, const Checkpoint& checkpoint) {
  refuse_changes(changed_settings(settings, source, checkpoint, false), settings, checkpoint);
}

void check_same_run(const Settings& settings, const ModelSource& source, const Fingerprints& now,
                    const Checkpoint& checkpoint) {
  const RunRecord earlier = RunRecord::from_json(checkpoint.run());
  std::vector<std::string> changes;
  for (const auto& [key, fingerprint] : now) {
    const std::string old = value_of(earlier.fingerprints, key);
    // A run on token stores may gain or lose a tokenizer, which only rides along.
    if (fingerprint == old || fingerprint.empty() || old.empty()) continue;
    const std::string named = key == "model" && !settings.weights.empty() ? "weights" : key;
    changes.push_back(fmt::format("{} holds other content than {:.200} did", settings.place(named),
                                  value_of(earlier.settings, named)));
  }
  refuse_changes(changes, settings, checkpoint);
  refuse_changes(changed_settings(settings, source, checkpoint, true), settings, checkpoint);
}

void keep_precision(Settings& settings, const RunRecord& record) {
  if (settings.precision) return;
  settings.precision = DType::f32;
  for (const DType type : {DType::bf16, DType::e4m3}) {
    if (record.settings.at("precision") == name_of(type)) settings.precision = type;
  }
}

}  // namespace yoke
