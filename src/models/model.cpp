#include "models/model.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "models/adapter_config.h"
#include "models/adapters.h"
#include "models/families.h"
#include "models/mixture.h"

namespace yoke {
namespace {

struct Family {
  std::string_view model_type;
  std::string_view class_prefix;
  std::string_view head_suffix;
  std::string_view base_prefix;
  MakeModel* make;

  HfNames hf_names() const {
    return {std::string(model_type), fmt::format("{}{}", class_prefix, head_suffix),
            std::string(base_prefix)};
  }
};

constexpr Family families[] = {
    {"deepseek_v2", "DeepseekV2", "ForCausalLM", "model.", make_deepseek_v2},
    {"deepseek_v3", "DeepseekV3", "ForCausalLM", "model.", make_deepseek_v3},
    {"gemma2", "Gemma2", "ForCausalLM", "model.", make_gemma2},
    {"gemma3_text", "Gemma3", "ForCausalLM", "model.", make_gemma3},
    {"gpt2", "GPT2", "LMHeadModel", "transformer.", make_gpt2},
    {"llama", "Llama", "ForCausalLM", "model.", make_llama},
    {"mamba2", "Mamba2", "ForCausalLM", "backbone.", make_mamba2},
    {"megatron", "Megatron", "ForCausalLM", "model.", make_megatron},
    {"mistral", "Mistral", "ForCausalLM", "model.", make_mistral},
    {"mixtral", "Mixtral", "ForCausalLM", "model.", make_mixtral},
    {"qwen2", "Qwen2", "ForCausalLM", "model.", make_qwen2},
    {"qwen2_moe", "Qwen2Moe", "ForCausalLM", "model.", make_qwen2_moe},
    {"qwen3", "Qwen3", "ForCausalLM", "model.", make_qwen3},
    {"qwen3_moe", "Qwen3Moe", "ForCausalLM", "model.", make_qwen3_moe},
};

const Family& family_of(const JsonValue& config) {
  if (!config.has("model_type") && config.has("ssm_cfg")) {
    refuse("{}: this is mamba_ssm's form of a model. Convert it to transformers' Mamba2ForCausalLM first.",
           config["ssm_cfg"].place());
  }
  const JsonValue type = config["model_type"];
  if (config.has("vision_config")) {
    refuse("{}: yoke has no vision tower. Save the text model alone, with its text_config as config.json.",
           config["vision_config"].place());
  }
  std::vector<std::string> known;
  for (const Family& family : families) {
    if (family.model_type == type.as<std::string>()) return family;
    known.emplace_back(family.model_type);
  }
  refuse("{}: yoke has no architecture \"{}\". Use one of: {}.", type.place(), type.as<std::string>(),
         join(known));
}

// A classifier, or a model with code of its own, can share a model_type with the language model.
void check_architecture(const JsonValue& config, const Family& family) {
  if (!config.has("architectures")) return;
  const std::string causal = family.hf_names().architecture;
  const auto same = [](std::string_view a, std::string_view b) {
    return std::ranges::equal(
        a, b, [](unsigned char x, unsigned char y) { return std::tolower(x) == std::tolower(y); });
  };
  for (const JsonValue& entry : config["architectures"].items()) {
    const auto name = entry.as<std::string>();
    const char* text = family.model_type.ends_with("_text") ? "Text" : "";
    if (!same(name, causal) && !same(name, fmt::format("{}{}Model", family.class_prefix, text))) {
      refuse("{}: yoke has no architecture \"{}\". With model_type \"{}\" it trains {}.", entry.place(), name,
             family.model_type, causal);
    }
  }
}

}  // namespace

Model::Model(const ModelShape& shape, HfNames hf_names)
    : shape_(shape), heads_(shape.heads), hf_names_(std::move(hf_names)) {}

Model::~Model() = default;

Tensor Model::block(int64_t layer, const Tensor& x, const Sequences& tokens) const {
  if (!adapters_) return run_block(layer, x, tokens);
  const AdaptedTokens adapted(tokens);
  return run_block(layer, layer == 0 ? without_gradient(x) : x, tokens);
}

int64_t Model::parameter_count() const {
  int64_t count = 0;
  for (const Parameter& parameter : params_) count += parameter.spec.is_buffer ? 0 : parameter.spec.size();
  return count;
}

int64_t Model::active_parameter_count() const {
  int64_t count = 0;
  for (const Parameter& parameter : params_)
    count += parameter.spec.is_buffer ? 0 : active_size(parameter.spec, mixture_);
  return count;
}

void Model::take_heads_of(int rank, int ranks) {
  const Heads& all = shape_.heads;
  heads_ = {all.query / ranks, std::max<int64_t>(all.key_value / ranks, 1), all.dim, all.query / ranks * rank,
            all.value_dim};
  if (adapters_) adapters_->take_share_of(rank, ranks);
}

UnitTable Model::block_table(int64_t layer, const std::string& hf_list) {
  return {params_, block_unit(layer), fmt::format("blocks.{}.", layer),
          fmt::format("{}{}.{}.", hf_names_.base_prefix, hf_list, layer)};
}

void Model::add_output(Param* tied_to, float deviation) {
  is_tied_ = tied_to != nullptr;
  output_ =
      is_tied_ ? tied_to
               : UnitTable(params_, head_unit(), "", "")
                     .matrix("output", {"lm_head", shape_.vocab}, {shape_.dim, Split::vocabulary, deviation});
}

std::unique_ptr<Model> make_model(const JsonValue& config) {
  const Family& family = family_of(config);
  check_architecture(config, family);
  if (!config.get("is_causal", true))
    refuse("{}: yoke has only causal models. Remove the key.", config["is_causal"].place());
  const std::optional<AdapterSpec> adapter = adapter_of(config);
  std::unique_ptr<Model> model = family.make(adapter ? without_adapter(config) : config, family.hf_names());
  if (adapter) model->adapters_ = std::make_unique<Adapters>(*model, *adapter);
  return model;
}

}  // namespace yoke
