#include "models/param_table.h"

namespace yoke {

Param* UnitTable::gain(const std::string& name, const std::string& hf_module, int64_t size) {
  return add(name, ".weight", {{hf_module, size}}, {.is_vector = true, .mean = 1});
}

Param* UnitTable::bias(const std::string& name, const std::string& hf_module, int64_t size) {
  return add(name, ".bias", {{hf_module, size}}, {.is_vector = true});
}

Linear UnitTable::linear(const std::string& name, const std::vector<HfPart>& hf_modules,
                         const LinearSpec& spec) {
  return add_linear(name, hf_modules, spec, {});
}

Linear UnitTable::qkv(const std::string& name, const std::vector<HfPart>& hf_modules, const Heads& heads,
                      const LinearSpec& spec) {
  const Section key_value{heads.kv_cols(), heads.key_value};
  return add_linear(name, hf_modules, spec, {{heads.q_cols(), heads.query}, key_value, key_value});
}

Parameter* UnitTable::custom(ParamSpec spec) {
  spec.name = prefix_ + spec.name;
  spec.unit = unit_;
  for (HfPart& part : spec.hf_parts) part.name = hf_prefix_ + part.name;
  if (!spec.hf_whole.name.empty()) spec.hf_whole.name = hf_prefix_ + spec.hf_whole.name;
  if (spec.sections.empty()) spec.sections.push_back({spec.rows});
  Parameter& parameter = table_.emplace_back();
  parameter.spec = std::move(spec);
  return &parameter;
}

Linear UnitTable::add_linear(const std::string& name, const std::vector<HfPart>& hf_modules,
                             const LinearSpec& spec, const std::vector<Section>& sections) {
  Linear layer;
  layer.weight = add(name, ".weight", hf_modules,
                     {.cols = spec.in,
                      .split = spec.split,
                      .sections = sections,
                      .deviation = spec.deviation,
                      .hf_transposed = spec.hf_transposed});
  if (spec.bias) {
    layer.bias = add(name, ".bias", hf_modules,
                     {.is_vector = true,
                      .split = spec.split == Split::out ? Split::out : Split::none,
                      .sections = sections});
  }
  return layer;
}

Param* UnitTable::add(const std::string& name, const std::string& suffix,
                      const std::vector<HfPart>& hf_modules, ParamSpec spec) {
  spec.name = name + suffix;
  const bool has_sections = !spec.sections.empty();
  for (const HfPart& module : hf_modules) {
    if (!has_sections) spec.sections.push_back({module.rows});
    spec.hf_parts.push_back({module.name + suffix, module.rows});
    spec.rows += module.rows;
  }
  return custom(std::move(spec));
}

}  // namespace yoke
