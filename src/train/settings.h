// A run's settings. One table, in settings_table.cpp, gives each one's key, type, default and help.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/files.h"
#include "comm/layout.h"
#include "data/data_settings.h"
#include "engine/graph_use.h"
#include "engine/memory_savers.h"
#include "models/adapter_spec.h"
#include "optim/optimizer_settings.h"
#include "optim/schedule.h"

namespace yoke {

// A count of steps or a length of time; the other is 0.
struct Interval {
  int64_t steps = 0;
  double seconds = 0;
};

enum class LogStyle : uint8_t { yoke, megatron, megatron_0_15, megatron_rocm };

// Both ends count.
struct NumberRange {
  int64_t first = 0;
  int64_t last = 0;

  bool operator==(const NumberRange&) const = default;
};

// A layout as the user asks for it, whatever the number of ranks.
struct ParallelSettings {
  int64_t tensor = 1;
  int64_t pipeline = 1;
  int64_t context = 1;
  int64_t expert = 1;
  Shard shard = Shard::optimizer;
  std::optional<int64_t> shard_group;  // Otherwise all the data and context ranks.
  PipelineSchedule schedule = PipelineSchedule::one_forward_one_backward;
  int64_t chunks = 2;
  bool is_auto = false;  // `parallel=auto`: the plan chooses what the user has not given.
};

// An empty optional or string is a setting that is off, or whose default follows from the model, the data
// or the machine; the run fills those in. Local paths are absolute.
struct Settings {
  std::string model;  // A name, or a config as JSON text, which opens with "{".
  std::string weights;
  Path out;
  std::string tokenizer;
  std::string tokenizer_rules;
  std::optional<int64_t> tokenizer_size;
  Task task = Task::pretrain;
  std::optional<int64_t> steps;
  std::optional<int64_t> rows;
  std::optional<int64_t> tokens;
  std::optional<double> epochs;
  uint64_t seed = 0;

  struct {
    std::vector<SourceName> train;
    std::vector<SourceName> valid;
    std::vector<SourceName> test;
    double valid_fraction = 0;
    Path cache;
    std::string field;
    bool skip_bad = false;
    std::vector<NumberRange> skip;  // Of rows, as the run visits them.
    std::optional<int64_t> seq_len;
    Order order = Order::shuffled;
    bool isolate_documents = false;
    bool pack = true;
    std::string chat_template;  // A file or a built-in name. Empty for the tokenizer's own.
  } data;

  struct {
    int64_t global = 0;
    std::optional<int64_t> micro;
    std::optional<std::array<int64_t, 3>> ramp;
  } batch;

  OptimizerSettings optimizer;

  struct {
    ScheduleKind name = ScheduleKind::cosine;
    ScheduleClock clock = ScheduleClock::steps;
    std::optional<int64_t> warmup;
    std::optional<double> warmup_fraction;
    double start_lr = 0;
    std::optional<double> min_lr;
    std::optional<double> embedding_min_lr;
    std::optional<int64_t> length;
    std::optional<int64_t> decay;
    DecayShape decay_shape = DecayShape::linear;
    WeightDecayRamp weight_decay = WeightDecayRamp::constant;
    std::optional<double> start_weight_decay;
  } schedule;

  struct {
    std::optional<double> aux_loss;
    std::optional<double> z_loss;
    std::optional<double> bias_rate;
  } moe;

  struct {
    std::optional<int64_t> rank;
    std::optional<double> alpha;
    std::vector<std::string> targets;
    double dropout = 0;
    bool rank_stabilised = false;
    AdapterBase base = AdapterBase::full;
  } lora;

  struct {
    double beta = 0;
  } dpo;

  MegatronSettings megatron;

  std::string device;
  std::optional<int64_t> threads;
  std::optional<DType> precision;
  bool deterministic = false;
  GraphUse graph = GraphUse::automatic;
  Recompute recompute = Recompute::none;
  Offload offload = Offload::none;

  ParallelSettings parallel;

  struct {
    Interval every;
    int64_t keep = 0;
    std::optional<int64_t> keep_every;
  } checkpoint;

  struct {
    Path from;
  } resume;

  struct {
    std::optional<int64_t> every;  // 0: only after the last step.
    std::optional<int64_t> rows;   // At most this many rows of the validation data; otherwise all.
  } eval;

  struct {
    std::optional<int64_t> at_step;
    std::optional<int64_t> every;
    std::optional<double> after;  // In seconds, like the next.
    std::optional<double> hang_after;
  } stop;

  struct {
    LogStyle style = LogStyle::yoke;
    std::optional<int64_t> every;
    bool throughput = false;
    std::optional<Path> tensorboard;  // Nothing for none, and empty for the folder in `out`.
  } log;

  std::vector<NumberRange> profile;  // Of steps.

  struct {
    std::vector<std::string> setup;
    std::vector<std::string> wrapper;
    std::string launcher;
    std::string restart;
    std::optional<double> signal_before;  // In seconds.
    int64_t tries = 0;
  } submit;

  // Where each key that the user gave was written: "run.yaml:14" or "command line".
  std::map<std::string, std::string> origins;

  bool given(const std::string& key) const { return origins.contains(key); }
  // "run.yaml:14: batch.global", or the bare key for a default: the opening of a message.
  std::string place(const std::string& key) const;
};

// words: [RUN.yaml] [key=value ...]. Refuses unknown keys, wrong values and settings that contradict each
// other. Which settings are required is for each command to say.
Settings load_settings(const std::vector<std::string>& words);

// As if it had never been given.
void restore_default(Settings& settings, const std::string& key);

// Every setting, as a file from which `load_settings` gives the same values.
std::string to_yaml(const Settings& settings);
// The same, without those that are at their defaults.
std::string changes_to_yaml(const Settings& settings);
// Every key with its value in canonical text, as `key=value` would take it.
std::map<std::string, std::string> to_values(const Settings& settings);
// The keys whose values a plain resume must keep, in the table's order. Those that name files (model,
// tokenizer, data.train) are not among them: a run compares what the files hold.
std::vector<std::string> keys_fixed_for_a_run();

// The table as `--help` shows it, and as docs/settings.md.
std::string settings_help();
std::string settings_reference();

}  // namespace yoke
