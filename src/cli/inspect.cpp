#include "base/host.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/inspect_rows.h"
#include "cli/report.h"
#include "engine/checkpoint_series.h"
#include "formats/token_store.h"
#include "models/adapter_config.h"
#include "train/data_request.h"
#include "train/metrics_lines.h"
#include "train/run_length.h"
#include "train/setting_types.h"
#include "train/setup.h"
#include "train/skipped_rows.h"
#include "train/stored_format.h"

namespace yoke {
namespace {

void describe_count(Report& report, const std::string& key, int64_t count) {
  report.count(key, count,
               count < 10000 ? "" : fmt::format("{} ({})", count, format_count(static_cast<double>(count))));
}

void describe_model(Report& report, const Model& model) {
  const ModelShape& shape = model.shape();
  report.text("model_type", model.hf_names().model_type);
  describe_count(report, "parameters", model.parameter_count());
  describe_count(report, "active_parameters", model.active_parameter_count());
  report.count("layers", shape.layers);
  if (const MixtureShape& mixture = model.mixture(); mixture.layers > 0) {
    report.count("expert_layers", mixture.layers);
    report.count("experts", mixture.experts);
    report.count("experts_per_token", mixture.picks);
  }
  report.count("hidden_size", shape.dim);
  report.count("heads", shape.heads.query);
  report.count(shape.recurrent ? "groups" : "kv_heads", shape.heads.key_value);
  report.count("head_dim", shape.heads.dim);
  report.count("vocab_size", shape.vocab);
  if (!shape.recurrent) report.count("max_positions", shape.max_positions);
}

void describe_adapter(Report& report, const JsonValue& config) {
  const std::optional<AdapterSpec> adapter = adapter_of(config);
  if (!adapter) return;
  report.count("lora_rank", adapter->rank);
  report.number("lora_alpha", adapter->alpha);
  report.text("lora_targets", adapter->targets.empty() ? "all" : join(adapter->targets));
  report.text("lora_base", adapter->base == AdapterBase::nf4 ? "nf4" : "full");
}

// Checking the weights of a hub's model would download them.
bool is_on_disk(const ModelSource& source) {
  return (source.is_fresh() || Path(source.location()).is_absolute()) &&
         (!source.stores_adapter() || is_on_disk(source.base()));
}

void describe_base(Report& report, const ModelSource& source) {
  if (!source.stores_adapter()) return;
  if (is_on_disk(source)) source.check_base({}, host_cores());
  const ModelSource& base = source.base();
  report.text("base_model",
              base.is_fresh() ? fmt::format("fresh, from seed {}", source.base_seed()) : base.location());
}

void describe_checkpoint(Report& report, const Checkpoint& checkpoint) {
  const RunRecord record = RunRecord::from_json(checkpoint.run());
  report.text("checkpoint", checkpoint.folder());
  report.count("format_version", checkpoint_format);
  report.count("step", checkpoint.step());
  report.count("steps", JsonValue::parse(record.settings.at("steps"), "steps").as<int64_t>());
  describe_count(report, "tokens", record.position.tokens);
  const std::vector<NumberRange> skip = skip_of(record);
  report.count("next_row", row_number(skip, record.position.rows));
  if (!skip.empty()) report.text("skipped_rows", setting_types::ranges_text(skip));
  report.count("skipped_steps", record.position.step - record.position.updates);
  report.text("precision", record.settings.at("precision"));
  report.text("optimizer", record.settings.at("optimizer.name"));
  report.bytes("bytes", checkpoint.tensor_bytes());
  describe_model(report, *make_model(checkpoint.config()));
  describe_adapter(report, checkpoint.config());
}

void describe_latest_metrics(Report& report, const Path& path) {
  std::string last;
  std::optional<double> valid_loss;
  visit_steps_backwards(path, [&](int64_t step, std::string_view line) {
    if (last.empty()) {
      report.count("last_step", step);
      last = line;
    }
    valid_loss = figure_in<double>(line, "valid_loss");
    return line.find("valid_loss") == std::string_view::npos;  // It may be null.
  });
  for (const std::string key : {"loss", "valid_loss", "test_loss", "tokens_per_second"}) {
    if (const auto value = key == "valid_loss" ? valid_loss : figure_in<double>(last, key))
      report.number(key, *value);
  }
}

void describe_run(Report& report, const Path& path, const std::string& base) {
  check_run_format(path);
  const CheckpointSeries series(path);
  report.text("kind", "run");
  std::vector<int64_t> steps = series.steps();
  report.counts("checkpoints", steps);
  std::erase_if(steps, [&](int64_t step) { return !series.is_pinned(step); });
  if (!steps.empty()) report.counts("milestones", steps);
  if (const auto newest = series.newest_whole(CheckpointSeries::Check::everything)) {
    describe_checkpoint(report, *newest);
    if (adapter_of(newest->config()) || !base.empty())
      describe_base(report, ModelSource::with_base(newest->folder(), base));
  }
  describe_latest_metrics(report, path / "metrics.jsonl");
}

void describe_store(Report& report, const TokenStore& store) {
  report.text("kind", "token_store");
  describe_count(report, "tokens", store.token_count());
  describe_count(report, "documents", store.sequence_count());
  report.text("dtype", std::string(store.type_name()));
  report.bytes("bytes", store.byte_count());
}

void describe_run_file(Report& report, const std::vector<std::string>& words, const RowChoice& choice) {
  Setup setup(load_settings(words));
  Settings& settings = setup.settings;
  check_row_choice(choice, setup.seq_len());
  report.text("kind", "settings");
  describe_model(report, setup.source.model());
  describe_adapter(report, setup.source.config());
  report.count("seq_len", setup.seq_len());
  report.count("tokens_per_step", setup.step_tokens());
  if (!has_training_data(settings) && choice == RowChoice()) return;

  const std::unique_ptr<Tokenizer> tokenizer = open_tokenizer(settings, setup.source);
  const std::unique_ptr<ChatFormat> chat = open_chat(settings, tokenizer.get());
  const Datasets data = setup.open_data(tokenizer.get(), chat.get());
  if (data.train) {
    resolve_steps(settings, {}, *data.train);
    report.count("steps", settings.steps.value());
    describe_count(report, "train_tokens", data.train->token_count());
    const std::vector<std::string> sources =
        data.train->describe(row_number(settings.data.skip, rows_to_come(settings, {}) - 1) + 1);
    if (!sources.empty()) report.texts("sources", sources);
  }
  describe_count(report, "valid_tokens", data.valid ? data.valid->token_count() : 0);
  if (data.test) describe_count(report, "test_tokens", data.test->token_count());
  describe_rows(report, setup, tokenizer.get(), data, choice);
}

void describe(Report& report, const std::vector<std::string>& words, const RowChoice& choice,
              const std::string& base) {
  const Path path = words.front();
  const bool is_run_file = path.extension() == ".yaml" || path.extension() == ".yml";
  if (!base.empty() && (is_run_file || TokenStore::prefix_of(path)))
    refuse("--base: {} is no adapter. Remove the option; a RUN.yaml takes the setting `weights`.", path);
  if (is_run_file) return describe_run_file(report, words, choice);
  if (words.size() > 1) refuse("{}: only a RUN.yaml takes settings after it. Remove \"{}\".", path, words[1]);
  if (choice != RowChoice()) {
    refuse("{}: only a RUN.yaml has rows to show. Remove --rows, --first and --set.", path);
  }
  // A run that waits in Slurm's queue has no checkpoints folder yet.
  const bool is_run = fs::is_directory(CheckpointSeries(path).folder()) || fs::is_directory(path / "slurm");
  if (is_run && !fs::exists(path / "config.json")) return describe_run(report, path, base);
  if (const std::optional<Path> prefix = TokenStore::prefix_of(path))
    return describe_store(report, TokenStore(*prefix));

  const ModelSource source = ModelSource::with_base(path, base);
  if (const std::optional<Checkpoint>& checkpoint = source.checkpoint()) {
    checkpoint->verify(checkpoint->state_names());
    report.text("kind", "checkpoint");
    describe_checkpoint(report, *checkpoint);
    return describe_base(report, source);
  }
  // Opening the weights checks them; for a hub id it would download them.
  if (fs::is_directory(path) && is_on_disk(source)) source.weights(0);
  report.text("kind", "model");
  describe_model(report, source.model());
  describe_adapter(report, source.config());
  describe_base(report, source);
}

}  // namespace

Command inspect_command() {
  struct Arguments {
    std::vector<std::string> words;
    RowChoice choice;
    std::string base;
    bool json = false;
  };
  const auto a = std::make_shared<Arguments>();
  return {.name = "inspect",
          .summary =
              "Describe a model, a checkpoint, a token store, a run, or a RUN.yaml with its first samples.",
          .example = "yoke inspect runs/mine",
          .options = {{"PATH", "What to describe; a RUN.yaml may be followed by key=value", &a->words, true},
                      {"--rows", "How many of a RUN.yaml's rows to show", &a->choice.rows},
                      {"--first", "The number of the first of them, from 0", &a->choice.first},
                      {"--set", "Whose rows: train, valid or test", &a->choice.set},
                      {"--base", "Where an adapter's base is, if it has moved", &a->base},
                      {"--json", "Print the description as one JSON object", &a->json}},
          .run = [a](const Job&) {
            Report report;
            describe(report, a->words, a->choice, a->base);
            report.print(a->json);
            return 0;
          }};
}

}  // namespace yoke
