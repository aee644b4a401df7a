#include "engine/stored_form.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "models/config.h"

namespace yoke {
namespace {

// DeepSeek's name, and the one that transformers also takes.
constexpr const char* prediction_keys[] = {"num_nextn_predict_layers", "num_mtp_layers"};

[[noreturn]] void refuse_quantization(const JsonValue& value, std::string_view cause) {
  refuse(
      "{} {}, but the only quantized weights that yoke reads are fp8 (E4M3) with a scale for each block. Use "
      "the model's fp32, bf16 or fp16 release.",
      value.place(), cause);
}

BlockSize read_fp8_block(const JsonValue& keys) {
  if (!keys.has("quant_method")) refuse_quantization(keys, "has no quant_method");
  constexpr std::pair<std::string_view, std::string_view> required[] = {
      {"quant_method", "fp8"}, {"fmt", "e4m3"}, {"expert_dtype", "fp8"}, {"activation_scheme", "dynamic"}};
  for (const auto& [key, wanted] : required) {
    if (keys.has(key) && keys[key].as<std::string>() != wanted)
      refuse_quantization(keys[key], fmt::format("is \"{}\"", keys[key].as<std::string>()));
  }
  if (!keys.has("weight_block_size")) refuse_quantization(keys, "has no weight_block_size");
  const std::vector<JsonValue> size = keys["weight_block_size"].items();
  if (size.size() != 2) {
    refuse("{} must be two numbers: a block's rows and its columns.", keys["weight_block_size"].place());
  }
  return {size[0].integer_in(1, max_vocab), size[1].integer_in(1, max_vocab)};
}

}  // namespace

StoredForm read_stored_form(const JsonValue& config) {
  StoredForm form{.prediction_layers = read_prediction_layers(config)};
  if (config.has("quantization_config")) form.fp8_block = read_fp8_block(config["quantization_config"]);
  return form;
}

int64_t read_prediction_layers(const JsonValue& config) {
  for (const char* key : prediction_keys) {
    if (config.has(key)) return config[key].integer_in(0, max_layers);
  }
  return 0;
}

void clear_stored_form(Json& config) {
  config.erase("quantization_config");
  config.erase("auto_map");
  for (const char* key : prediction_keys) {
    if (config.contains(key)) config[key] = 0;
  }
  // Without the key, transformers gives this family one such layer.
  if (config["model_type"] == "deepseek_v3") config[prediction_keys[0]] = 0;
}

}  // namespace yoke
