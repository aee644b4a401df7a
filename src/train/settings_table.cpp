#include "train/settings_table.h"

#include <algorithm>
#include <numeric>
#include <tuple>

namespace yoke {
namespace {

using namespace setting_types;

enum class OnResume : uint8_t { may_change, fixed };

template <class Field, class T>
SettingRow row(const char* key, Field field, const SettingType<T>& type, const char* default_value,
               OnResume on_resume, const char* help, Requirement needs = {}) {
  const auto read = [=](Settings& settings, const WrittenValue& value) {
    const std::optional<T> result = type.read(value);
    if (!result) value.refuse_as_not(type.description);
    field(settings) = *result;
  };
  const auto write = [=](const Settings& settings) { return type.write(field(settings)); };
  return {key,         default_value, help, on_resume == OnResume::fixed, needs, type.description,
          type.syntax, read,          write};
}

// A setting's key is the name of its field.
#define KEY(name) \
#name, [](auto& settings) -> auto& { return settings.name; }

std::vector<SettingRow> make_table() {
  using enum OnResume;
  constexpr int64_t most_steps = 2'000'000'000'000;
  constexpr int64_t most_rows = 10'000'000;
  constexpr int64_t most_ranks = 1 << 20;
  constexpr double huge = 1e30;  // Still a float.
  const Requirement megatron_order{"data.order", "megatron"};
  const Requirement pretraining{"task", "pretrain"};
  const Requirement fine_tuning{"task", "sft", "dpo"};
  const Requirement adam{"optimizer.name", "adamw", "adamw8bit", "muon"};
  const Requirement muon{"optimizer.name", "muon"};
  const SettingType<double> share = number(0, 1, Ends::below_most);

  // clang-format off
  return {
      row(KEY(model), model_source(), "", may_change,
          "A Hugging Face id or folder, a run's folder or a checkpoint. For fresh weights, a `config.json` or its "
          "keys in place."),
      row(KEY(weights), weights_source(), "auto", may_change,
          "Another model, whose weights `model` starts from. `auto` is its own."),
      row(KEY(out), run_path(), "", may_change,
          "The run's folder. A run that is already there resumes. `off` trains without writing anything."),
      row(KEY(tokenizer), tokenizer_source(), "auto", may_change,
          "`auto` is the model's. `bytes` is built in: ids 0-255 are bytes and 256 ends a text. "
          "Token stores need none."),
      row(KEY(tokenizer_rules), text_or("auto"), "auto", may_change,
          "The split rule and special tokens, which a tiktoken file lacks. `auto` recognises the published files."),
      row(KEY(tokenizer_size), or_word("auto", count(1, INT32_MAX)), "auto", may_change,
          "Cuts a tiktoken vocabulary to this many ids, as Megatron does."),
      row(KEY(task), choice<Task>({{"pretrain", Task::pretrain}, {"sft", Task::sft}, {"dpo", Task::dpo}}),
          "pretrain", fixed,
          "What the model learns: `pretrain` predicts every next token, `sft` the replies of conversations, and "
          "`dpo` to prefer the chosen reply of a pair."),
      row(KEY(steps), or_word("off", count(1, most_steps)), "off", may_change,
          "The run's length in optimizer steps. Without `steps`, `rows`, `tokens` or `epochs` it is one epoch."),
      row(KEY(rows), or_word("off", token_count()), "off", may_change,
          "The run's length in rows, which Megatron calls samples."),
      row(KEY(tokens), or_word("off", token_count()), "off", may_change,
          "The run's length in tokens, such as `10B`."),
      row(KEY(epochs), or_word("off", number(0, 1e6, Ends::above_least)), "off", may_change,
          "The run's length in passes over `data.train`."),
      row(KEY(seed), count(0, INT64_MAX), "1234", fixed,
          "Sets the fresh weights, the order of the rows and dropout."),

      row(KEY(data.train), sources(), "", may_change,
          "Corpora or token stores: files, globs, folders or prefixes. With weights they are blended."),
      row(KEY(data.valid), sources(), "off", may_change,
          "Validation data, in the same forms."),
      row(KEY(data.test), sources(), "off", may_change,
          "Data that is evaluated once, after the last step."),
      row(KEY(data.valid_fraction), zero_is_off(share), "0", fixed,
          "Holds out this last share of the tokens of `data.train`, or for `sft` and `dpo` of its examples, in "
          "place of `data.valid`."),
      row(KEY(data.cache), cache_path("yoke/data"), "auto", may_change,
          "Where tokenized data is kept. `auto` is `yoke/data` under `$XDG_CACHE_HOME` or `~/.cache`."),
      row(KEY(data.field), text(), "text", fixed,
          "The field or column that holds the text.", pretraining),
      row(KEY(data.skip_bad), flag(), "false", may_change,
          "Skips and counts bad records, instead of refusing the first."),
      row(KEY(data.skip), ranges(0, 999'000'000'000'000), "off", may_change,
          "Rows that the run passes over, numbered from 0 in the order that it would visit them. The warning about "
          "a loss spike gives them."),
      row(KEY(data.seq_len), or_word("auto", count(1, 10'000'000)), "auto", fixed,
          "Tokens in a row. `auto` is the model's context length, at most 2048."),
      row(KEY(data.order),
          choice<Order>({{"shuffled", Order::shuffled}, {"sequential", Order::sequential},
                         {"megatron", Order::megatron}}), "shuffled", fixed,
          "`shuffled` visits every row once an epoch, in an order set by the seed alone. `megatron` gives "
          "Megatron's samples in its order."),
      row(KEY(data.isolate_documents), flag(), "false", fixed,
          "Attention and positions restart at each document. Always so for `sft` and `dpo`."),
      row(KEY(data.pack), flag(), "true", fixed,
          "Several examples share a row; otherwise a row is one example. A row of `dpo` is always one pair.",
          fine_tuning),
      row(KEY(data.chat_template), template_source(), "auto", may_change,
          "A Jinja file, or a built-in name such as `chatml`. `auto` is the tokenizer's own.", fine_tuning),

      row(KEY(batch.global), count(1, most_rows), "8", fixed,
          "Rows in an optimizer step, over all ranks."),
      row(KEY(batch.micro), or_word("auto", count(1, most_rows)), "auto", may_change,
          "Rows in a forward pass. It need not divide `batch.global`. `auto` follows the device's total memory, "
          "and keeps a pipeline full."),
      row(KEY(batch.ramp), or_word("off", list_of<3>(count(0, most_steps))), "off", fixed,
          "`[first, increment, rows]`: the batch starts at `first` and grows to `batch.global` over that many rows."),

      row(KEY(optimizer.name),
          choice<OptimizerKind>({{"adamw", OptimizerKind::adamw}, {"adamw8bit", OptimizerKind::adamw8bit},
                                 {"sgd", OptimizerKind::sgd}, {"muon", OptimizerKind::muon}}), "adamw", fixed,
          "The update rule, as PyTorch defines it. `adamw8bit` keeps each moment in a byte."),
      row(KEY(optimizer.lr), number(0, huge), "3e-4", fixed,
          "The learning rate at its peak."),
      row(KEY(optimizer.embedding_lr), or_word("auto", number(0, huge)), "auto", fixed,
          "That of the token embedding and the output matrix. `auto` is `optimizer.lr`."),
      row(KEY(optimizer.betas), list_of<2>(share), "[0.9, 0.95]", fixed,
          "The decay rates of the two moments.", adam),
      row(KEY(optimizer.eps), number(1e-30, 1), "1e-8", fixed,
          "Added to the root of the second moment.", adam),
      row(KEY(optimizer.momentum), zero_is_off(share), "0", fixed,
          "The share of the last update that carries over. Muon's default is 0.95.", {"optimizer.name", "sgd", "muon"}),
      row(KEY(optimizer.nesterov), flag(), "true", fixed,
          "Whether the update looks ahead along the momentum.", muon),
      row(KEY(optimizer.ns_steps), count(1, 99), "5", fixed,
          "The Newton-Schulz iterations that orthogonalise each matrix.", muon),
      row(KEY(optimizer.ns_coefficients),
          choice<MuonCoefficients>({{"simple", MuonCoefficients::simple}, {"quintic", MuonCoefficients::quintic}}),
          "simple", fixed,
          "Their polynomials: PyTorch's one, or the five that Megatron takes in turn.", muon),
      row(KEY(optimizer.adjust_lr),
          choice<MuonAdjustment>({{"match_rms_adamw", MuonAdjustment::match_rms_adamw},
                                  {"original", MuonAdjustment::original},
                                  {"spectral_unclamped", MuonAdjustment::spectral_unclamped}}), "match_rms_adamw", fixed,
          "How a matrix's shape scales its update. With the default, AdamW's `optimizer.lr` carries over.", muon),
      row(KEY(optimizer.update_scale), number(0, huge), "1", fixed,
          "Multiplies the orthogonal updates, and neither their decay nor AdamW's rate.", muon),
      row(KEY(optimizer.weight_decay), zero_is_off(number(0, 1000)), "0.1", fixed,
          "Decoupled from the gradient. It skips biases and norm weights."),
      row(KEY(optimizer.coupled_decay), flag(), "false", fixed,
          "Weight decay joins the gradient, and so the momentum, as in PyTorch and Megatron.", {"optimizer.name", "sgd"}),
      row(KEY(optimizer.decay_embedding), flag(), "true", fixed,
          "Whether weight decay reaches the embeddings of tokens and of positions."),
      row(KEY(optimizer.clip), zero_is_off(number(0, huge)), "1.0", fixed,
          "The largest global gradient norm; 0 turns clipping off."),

      row(KEY(schedule.name),
          choice<ScheduleKind>({{"cosine", ScheduleKind::cosine}, {"constant", ScheduleKind::constant},
                                {"linear", ScheduleKind::linear}, {"wsd", ScheduleKind::wsd},
                                {"inverse_sqrt", ScheduleKind::inverse_sqrt}}), "cosine", fixed,
          "How the learning rate falls after the warm-up. `wsd` holds it until the last steps."),
      row(KEY(schedule.clock), choice<ScheduleClock>({{"steps", ScheduleClock::steps}, {"rows", ScheduleClock::rows}}),
          "steps", fixed,
          "What the schedule's lengths count. `rows` is Megatron's clock: the rows of the updates before this one."),
      row(KEY(schedule.warmup), or_word("auto", zero_is_off(count(0, most_steps))), "auto", fixed,
          "How long the rate rises to `optimizer.lr`; 0 means none. `auto` is 2% of the run."),
      row(KEY(schedule.warmup_fraction), or_word("off", number(0, 1)), "off", fixed,
          "The warm-up as a share of `schedule.length`, in place of `schedule.warmup`."),
      row(KEY(schedule.start_lr), number(0, huge), "0", fixed,
          "The rate that the warm-up rises from."),
      row(KEY(schedule.min_lr), or_word("auto", number(0, huge)), "auto", fixed,
          "The rate that the decay never goes below. `auto` is a tenth of `optimizer.lr`."),
      row(KEY(schedule.embedding_min_lr), or_word("auto", number(0, huge)), "auto", fixed,
          "The same for `optimizer.embedding_lr`. `auto` is `schedule.min_lr`."),
      row(KEY(schedule.length), or_word("auto", count(1, most_steps)), "auto", fixed,
          "When the rate reaches `schedule.min_lr`, to stay there. `auto` is the end of the run."),
      row(KEY(schedule.decay), or_word("auto", zero_is_off(count(0, most_steps))), "auto", fixed,
          "The last part of the schedule, over which the rate falls. `auto` is a fifth.", {"schedule.name", "wsd"}),
      row(KEY(schedule.decay_shape),
          choice<DecayShape>({{"linear", DecayShape::linear}, {"cosine", DecayShape::cosine},
                              {"exponential", DecayShape::exponential}, {"minus_sqrt", DecayShape::minus_sqrt}}),
          "linear", fixed,
          "How it falls there.", {"schedule.name", "wsd"}),
      row(KEY(schedule.weight_decay),
          choice<WeightDecayRamp>({{"constant", WeightDecayRamp::constant}, {"linear", WeightDecayRamp::linear},
                                   {"cosine", WeightDecayRamp::cosine}}), "constant", fixed,
          "How weight decay moves from `schedule.start_weight_decay` to `optimizer.weight_decay` over the run."),
      row(KEY(schedule.start_weight_decay), or_word("off", number(0, 1000)), "off", fixed,
          "Weight decay at the start of the run, where `schedule.weight_decay` moves it."),

      row(KEY(megatron.split), or_word("off", list_of<3>(number(0, huge))), "off", fixed,
          "The shares of each source's documents for training, validation and the test.", megatron_order),
      row(KEY(megatron.surplus), number(0, 1000), "0.005", fixed,
          "The spare share of samples for each source of a blend.", megatron_order),
      row(KEY(megatron.mock_data), flag(), "false", fixed,
          "Trains on Megatron's made-up documents, in place of `data.train`.", megatron_order),
      row(KEY(megatron.loader), choice<Loader>({{"single", Loader::single}, {"cyclic", Loader::cyclic}}),
          "single", fixed,
          "`cyclic` shuffles the samples again for each pass over them.", megatron_order),
      row(KEY(megatron.data_sharding), flag(), "true", fixed,
          "Each of `megatron.data_ranks` shuffles only its own part.", {"megatron.loader", "cyclic"}),
      row(KEY(megatron.loss_averaging),
          choice<LossAveraging>({{"tokens", LossAveraging::tokens}, {"microbatches", LossAveraging::microbatches}}),
          "tokens", fixed,
          "With `microbatches`, the gradient is that of the mean of each `megatron.micro_batch` rows' own mean loss.",
          pretraining),
      row(KEY(megatron.micro_batch), or_word("auto", count(1, most_rows)), "auto", fixed,
          "The microbatch that the loader and the loss averaging assume. `auto` is the first launch's `batch.micro`."),
      row(KEY(megatron.data_ranks), or_word("auto", count(1, most_ranks)), "auto", fixed,
          "The data ranks that the loader assumes. `auto` is those of the first launch.",
          {"megatron.loader", "cyclic"}),
      row(KEY(megatron.eod_mask_loss), flag(), "false", fixed,
          "What follows an end-of-text token carries no loss.", pretraining),
      row(KEY(megatron.reset_position_ids), flag(), "false", fixed,
          "Learned positions restart after each end-of-text token.", pretraining),
      row(KEY(megatron.reset_attention_mask), flag(), "false", fixed,
          "Attention restarts after each end-of-text token.", pretraining),
      row(KEY(megatron.pad_token), or_word("off", count(0, INT32_MAX)), "off", fixed,
          "An id that carries no loss as a target, and that the model sees as 0.", pretraining),

      row(KEY(device), word({"auto", "cpu", "cuda", "hip", "emulated"}), "auto", may_change,
          "`auto` is an NVIDIA or AMD GPU where there is one, else the CPU. `emulated` runs the GPU kernels on the "
          "CPU, slowly, to test them."),
      row(KEY(threads), or_word("auto", count(1, 1024)), "auto", may_change,
          "CPU threads of each rank. `auto` is one for each of its cores."),
      row(KEY(precision), or_word("auto", choice<DType>({{"fp32", DType::f32}, {"bf16", DType::bf16},
                                                         {"fp8", DType::e4m3}})),
          "auto", may_change,
          "`bf16` keeps fp32 master weights. `fp8` is `bf16` with the blocks' linear layers in [8 bits](fp8.md). "
          "`auto` is `bf16` where the hardware makes it faster, else `fp32`; a run keeps its first choice."),
      row(KEY(deterministic), flag(), "false", may_change,
          "A GPU uses only kernels that repeat bit for bit, as the CPU always does."),
      row(KEY(graph),
          choice<GraphUse>({{"auto", GraphUse::automatic}, {"on", GraphUse::on}, {"off", GraphUse::off}}), "auto",
          may_change,
          "Whether a GPU replays steady training steps as [one graph](gpu.md#graphs). `on` refuses a run that "
          "cannot be replayed, and is needed for several cards."),
      row(KEY(recompute),
          choice<Recompute>({{"none", Recompute::none}, {"selective", Recompute::selective},
                             {"full", Recompute::full}}), "none", may_change,
          "What the backward pass computes again to save memory: `selective` the activations of the MLP, "
          "`full` whole blocks."),
      row(KEY(offload),
          choice<Offload>({{"none", Offload::none}, {"optimizer", Offload::optimizer},
                           {"activations", Offload::activations}, {"all", Offload::all}}), "none", may_change,
          "What waits in the host's memory between its uses, to save a GPU's."),

      row(KEY(moe.aux_loss), or_word("auto", number(0, huge)), "auto", fixed,
          "The weight of the experts' balancing loss, meant as in the model's config. `auto` is the config's, and 0 "
          "turns it off."),
      row(KEY(moe.z_loss), or_word("auto", number(0, huge)), "auto", fixed,
          "The weight of each router's z-loss. `auto` is 0, unless a `megatron` model has one."),
      row(KEY(moe.bias_rate), or_word("auto", number(0, huge)), "auto", fixed,
          "How far a router's biases move towards level loads at each step. `auto` is the model's; 0 freezes them."),

      row(KEY(lora.rank), or_word("off", count(1, 65536)), "off", fixed,
          "Freezes the model and trains an adapter of this rank. A `model` that is an adapter goes on training it, "
          "and fills in `lora.*`; there, a written `off` merges it and trains all the weights."),
      row(KEY(lora.alpha), or_word("auto", number(0, 1e9, Ends::above_least)), "auto", fixed,
          "The adapter's output is scaled by this over the rank. `auto` is twice the rank."),
      row(KEY(lora.targets), module_names(), "all", fixed,
          "The layers that get an adapter, by their Hugging Face names, such as `[q_proj, v_proj]`. `all` is every "
          "linear layer of the blocks."),
      row(KEY(lora.dropout), zero_is_off(share), "0", fixed,
          "Dropout on the adapter's input."),
      row(KEY(lora.rank_stabilised), flag(), "false", fixed,
          "The scale is `lora.alpha` over the root of the rank."),
      row(KEY(lora.base), choice<AdapterBase>({{"full", AdapterBase::full}, {"nf4", AdapterBase::nf4}}), "full", fixed,
          "How the blocks' frozen matrices are held. `nf4` takes four bits a weight, which is QLoRA."),
      row(KEY(dpo.beta), number(0, 1000, Ends::above_least), "0.1", fixed,
          "How closely the model is held to the one that it started as.", {"task", "dpo"}),

      row("parallel.auto", [](auto& settings) -> auto& { return settings.parallel.is_auto; }, flag(), "false", may_change,
          "`parallel=auto` for short. Each launch takes the best layout for its ranks: those of `parallel.*`, "
          "`recompute`, `offload` and `batch.micro` that are not given."),
      row(KEY(parallel.tensor), count(1, most_ranks), "1", may_change,
          "Ranks that divide each matrix. Data parallelism takes the ranks that `tensor`, `pipeline` and "
          "`context` leave."),
      row(KEY(parallel.pipeline), count(1, most_ranks), "1", may_change,
          "Stages that divide the layers."),
      row(KEY(parallel.context), count(1, most_ranks), "1", may_change,
          "Ranks that divide each row."),
      row(KEY(parallel.expert), count(1, most_ranks), "1", may_change,
          "Data ranks that divide each layer's experts. It must divide both."),
      row(KEY(parallel.shard),
          choice<Shard>({{"none", Shard::none}, {"optimizer", Shard::optimizer}, {"gradients", Shard::gradients},
                         {"parameters", Shard::parameters}}), "optimizer", may_change,
          "What data and context ranks divide instead of copying; each includes those before it. `none` is DDP, "
          "and `parameters` is FSDP."),
      row(KEY(parallel.shard_group), or_word("all", count(1, most_ranks)), "all", may_change,
          "How many data and context ranks divide one copy. A smaller group gives hybrid sharding."),
      row(KEY(parallel.schedule),
          choice<PipelineSchedule>({{"1f1b", PipelineSchedule::one_forward_one_backward},
                                    {"interleaved", PipelineSchedule::interleaved},
                                    {"zero_bubble", PipelineSchedule::zero_bubble}}), "1f1b", may_change,
          "The order of a pipeline's passes."),
      row(KEY(parallel.chunks), count(2, most_ranks), "2", may_change,
          "Separate runs of layers on each stage.", {"parallel.schedule", "interleaved"}),

      row(KEY(checkpoint.every), interval(), "15m", may_change,
          "How often to save. The last step is always saved."),
      row(KEY(checkpoint.keep), count(1, most_steps), "3", may_change,
          "How many of the newest checkpoints stay."),
      row(KEY(checkpoint.keep_every), or_word("off", count(1, most_steps)), "off", may_change,
          "Every multiple of this step is saved and stays, beside the newest."),
      row(KEY(resume.from), path_or_off(), "off", may_change,
          "A new `out` starts from this checkpoint's weights, optimizer state and step, under new data, batch or "
          "schedule."),
      row(KEY(eval.every), or_word("auto", zero_is_off(count(0, most_steps))), "auto", may_change,
          "Steps between validations; 0 validates only after the last. `auto` is a tenth of the run."),
      row(KEY(eval.rows), or_word("off", count(0, most_steps)), "off", may_change,
          "The most rows of a validation or the test. `off` takes them all, and 0 evaluates nothing."),
      row(KEY(stop.at_step), or_word("off", count(1, most_steps)), "off", may_change,
          "Save a checkpoint at this step and exit with status 75."),
      row(KEY(stop.every), or_word("off", count(1, most_steps)), "off", may_change,
          "The same at every multiple of this step."),
      row(KEY(stop.after), or_word("off", duration()), "off", may_change,
          "The same before this much time has passed since the launch."),
      row(KEY(stop.hang_after), or_word("off", duration()), "10m", may_change,
          "A step that takes this long ends the job with an error that names the rank and the action that stalled."),
      row(KEY(log.style),
          choice<LogStyle>({{"yoke", LogStyle::yoke}, {"megatron", LogStyle::megatron},
                            {"megatron_0.15", LogStyle::megatron_0_15}, {"megatron_rocm", LogStyle::megatron_rocm}}),
          "yoke", may_change,
          "The others print the lines of Megatron-LM 0.16, of 0.15 or of the ROCm fork, on standard output."),
      row(KEY(log.every), or_word("auto", count(1, most_steps)), "auto", may_change,
          "Steps between lines of the log. `auto` goes by the time that has passed, or is Megatron's 100."),
      row(KEY(log.throughput), flag(), "false", may_change,
          "Megatron's line shows each device's TFLOP/s."),
      row(KEY(log.tensorboard), path_auto_or_off(), "auto", may_change,
          "The folder for TensorBoard's event files. `auto` is `tensorboard` in `out`."),
      row(KEY(profile), ranges(1, most_steps), "off", may_change,
          "The steps for which every rank's actions are written as a Perfetto trace, under `profile` in `out`. "
          "`12` is step 12 alone."),

      row(KEY(submit.setup), shell_lines(), "off", may_change,
          "What the job of `yoke submit` runs before it starts the ranks, such as `module load rocm`."),
      row(KEY(submit.wrapper), shell_command(), "off", may_change,
          "What goes before each rank's command, such as `apptainer exec --nv yoke.sif`."),
      row(KEY(submit.launcher), shell_text_or_auto(), "auto", may_change,
          "The command that starts the ranks. `auto` is `srun`."),
      row(KEY(submit.restart), word({"auto", "requeue", "chain"}), "auto", may_change,
          "How an unfinished run gets its next launch: its job is requeued, or a new job waits for it to end. "
          "`auto` requeues where the site allows it."),
      row(KEY(submit.signal_before), or_word("auto", duration()), "auto", may_change,
          "How long before the job's time limit the run is told to save and stop."),
      row(KEY(submit.tries), count(1, 1000), "3", may_change,
          "After this many launches in a row without progress, the job is not started again."),
  };
  // clang-format on
}

#undef KEY

std::string_view last_part(std::string_view key) { return key.substr(key.rfind('.') + 1); }

}  // namespace

bool SettingRow::has_effect(const Settings& settings) const {
  if (needs.key.empty()) return true;
  const std::string value = find_setting(needs.key)->write(settings);
  return value == needs.value || value == needs.or_value || value == needs.or_third;
}

const std::vector<SettingRow>& settings_table() {
  static const std::vector<SettingRow> table = make_table();
  return table;
}

const SettingRow* find_setting(std::string_view key) {
  for (const SettingRow& row : settings_table()) {
    if (row.key == key) return &row;
  }
  return nullptr;
}

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> costs(b.size() + 1);
  std::iota(costs.begin(), costs.end(), size_t{0});
  for (const char letter : a) {
    size_t diagonal = costs[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t cost = std::min({costs[j] + 1, costs[j - 1] + 1, diagonal + (letter == b[j - 1] ? 0 : 1)});
      diagonal = std::exchange(costs[j], cost);
    }
  }
  return costs.back();
}

std::string nearest_setting(std::string_view unknown) {
  const std::string_view name = last_part(unknown);
  // Other trainers' names for much used settings, which no spelling leads to.
  constexpr std::pair<std::string_view, const char*> other_names[] = {{"learning_rate", "optimizer.lr"},
                                                                      {"batch_size", "batch.global"},
                                                                      {"r", "lora.rank"},
                                                                      {"lora_r", "lora.rank"},
                                                                      {"target_modules", "lora.targets"},
                                                                      {"lora_attn_modules", "lora.targets"},
                                                                      {"use_rslora", "lora.rank_stabilised"},
                                                                      {"load_in_4bit", "lora.base"},
                                                                      {"quantize_base", "lora.base"},
                                                                      {"max_length", "data.seq_len"},
                                                                      {"max_seq_length", "data.seq_len"}};
  for (const auto& [theirs, ours] : other_names) {
    if (name == theirs) return ours;
  }

  const auto distance = [&](const SettingRow& row) {
    const std::string_view known = last_part(row.key);
    const size_t misspelt = edit_distance(unknown, row.key);
    const size_t misplaced = edit_distance(name, known) + 1;
    // As "warmup_steps" and "max_seq_len" hold the name.
    const size_t extended = name.starts_with(known) ? 2 : (name.ends_with(known) ? 3 : SIZE_MAX);
    return std::tuple(std::min({misspelt, misplaced, extended}), misspelt);
  };
  const std::vector<SettingRow>& table = settings_table();
  const auto is_nearer = [&](const SettingRow& a, const SettingRow& b) { return distance(a) < distance(b); };
  return std::min_element(table.begin(), table.end(), is_nearer)->key;
}

}  // namespace yoke
