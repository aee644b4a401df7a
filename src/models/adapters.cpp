#include "models/adapters.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <span>

#include "base/error.h"
#include "base/text.h"
#include "models/division.h"

namespace yoke {
namespace {

constexpr std::string_view weight_suffix = ".weight";
constexpr std::string_view all_linear = "all-linear";
// Beyond the dropout sites of any family's block.
constexpr int first_site = 256;

enum class Role : uint8_t { linear, expert, router, outer, other };

Role role_of(const ParamSpec& spec, const Model& model) {
  if (spec.is_vector || !spec.hf_parts.front().shape.empty()) return Role::other;
  if (spec.unit == Model::embedding_unit || spec.unit == model.head_unit()) return Role::outer;
  if (spec.split == Split::experts) return Role::expert;
  return spec.name.ends_with("router.weight") ? Role::router : Role::linear;
}

bool is_adaptable(Role role) { return role == Role::linear || role == Role::expert; }

// 1 for a matrix that is no stack.
int64_t experts_in(const ParamSpec& spec) {
  return spec.split == Split::experts ? spec.sections.front().heads : 1;
}
size_t modules_each(const ParamSpec& spec) { return spec.hf_parts.size() / experts_in(spec); }

std::string module_of(const HfPart& part) {
  return part.name.substr(0,
                          part.name.size() - (part.name.ends_with(weight_suffix) ? weight_suffix.size() : 0));
}

bool matches(const std::string& module, const std::string& target) {
  return module == target || module.ends_with("." + target);
}

// PEFT refuses Mamba's out_proj, and so could not load an adapter that has it.
bool is_in_all_linear(const std::string& module, Role role) {
  return role == Role::linear && !matches(module, "mixer.out_proj");
}

bool is_target(const std::string& module, Role role, const std::vector<std::string>& targets) {
  return std::ranges::any_of(targets, [&](const std::string& target) {
    return target == all_linear ? is_in_all_linear(module, role) : matches(module, target);
  });
}

// The linear modules, each without the name of its block or its expert.
std::string choices(const Model& model) {
  std::set<std::string> names;
  for (const Parameter& parameter : model.params()) {
    const Role role = role_of(parameter.spec, model);
    if (!is_adaptable(role)) continue;
    const std::string before = role == Role::expert
                                   ? ".experts.0."
                                   : fmt::format(".{}.", parameter.spec.unit - Model::block_unit(0));
    for (const HfPart& part : std::span(parameter.spec.hf_parts).first(modules_each(parameter.spec))) {
      const std::string module = module_of(part);
      names.insert(module.substr(module.find(before) + before.size()));
    }
  }
  return join(std::vector<std::string>(names.begin(), names.end()));
}

void check_target(const Model& model, const std::string& target) {
  const auto cannot = [&](const std::string& cause) {
    refuse("lora.targets: \"{}\" {}. Use {}, or the ends of these names: {}.", target, cause, all_linear,
           choices(model));
  };
  if (target == "lm_head") cannot("is the output matrix, which takes no adapter");
  bool found = false;
  for (const Parameter& parameter : model.params()) {
    for (const HfPart& part : parameter.spec.hf_parts) {
      const std::string module = module_of(part);
      if (!matches(module, target)) continue;
      const Role role = role_of(parameter.spec, model);
      if (!is_adaptable(role)) {
        cannot(fmt::format(
            "matches {}, but {}", module,
            role == Role::router ? "routers take no adapter" : "that is no linear layer of a block"));
      }
      found = true;
    }
  }
  if (!found) cannot("matches no module of this model");
}

void check_stack(const ParamSpec& stack, const std::vector<size_t>& parts, const AdapterSpec& spec) {
  const std::string first = module_of(stack.hf_parts[parts.front()]);
  if (spec.dropout > 0) {
    refuse(
        "lora.dropout: the target {} is a routed expert, and those have no dropout, as in PEFT. Set it to 0, "
        "or leave them out of lora.targets.",
        first);
  }
  for (const size_t part : parts) {
    if (std::ranges::binary_search(parts, (part + modules_each(stack)) % stack.hf_parts.size())) continue;
    refuse(
        "lora.targets: {} is a target, but not that module of every expert in its layer. Name them all, or "
        "none.",
        module_of(stack.hf_parts[part]));
  }
}

// A module is a run of whole sections.
std::span<const Section> sections_of(const ParamSpec& matrix, size_t part) {
  std::span<const Section> rest = matrix.sections;
  for (size_t i = 0;; ++i) {
    size_t count = 0;
    for (int64_t rows = 0; rows < matrix.hf_parts[i].rows; ++count) rows += rest[count].rows;
    if (i == part) return rest.first(count);
    rest = rest.subspan(count);
  }
}

int64_t own_outputs(const ParamSpec& matrix, size_t part, int rank, int ranks) {
  if (matrix.split != Split::out) return matrix.hf_parts[part].rows;
  int64_t outs = 0;
  for (const Section& section : sections_of(matrix, part)) outs += share_of(section, rank, ranks).count;
  return outs;
}

}  // namespace

Adapters::Adapters(Model& model, const AdapterSpec& spec) {
  const std::vector<std::string> targets =
      spec.targets.empty() ? std::vector{std::string(all_linear)} : spec.targets;
  for (const std::string& target : targets) {
    if (target != all_linear) check_target(model, target);
  }
  ParamTable& table = model.params();
  for (size_t row = 0, rows = table.size(); row < rows; ++row) {
    ParamSpec& own = table[row].spec;
    const Role role = role_of(own, model);
    own.is_frozen = true;
    own.is_nf4 = spec.base == AdapterBase::nf4 && is_adaptable(role);
    if (!is_adaptable(role)) continue;
    std::vector<size_t> parts;
    for (size_t part = 0; part < own.hf_parts.size(); ++part) {
      if (is_target(module_of(own.hf_parts[part]), role, targets)) parts.push_back(part);
    }
    if (parts.empty()) continue;
    if (role == Role::expert) check_stack(own, parts, spec);
    adapt(table, table[row], parts, spec);
  }
  take_share_of(0, 1);
}

void Adapters::adapt(ParamTable& table, Parameter& matrix, const std::vector<size_t>& parts,
                     const AdapterSpec& spec) {
  const ParamSpec& base = matrix.spec;
  const std::string stem = base.name.substr(0, base.name.size() - weight_suffix.size());
  const double bound = 1 / std::sqrt(base.cols);
  ParamSpec a{.name = stem + ".lora_a",
              .unit = base.unit,
              .rows = spec.rank * std::ssize(parts),
              .cols = base.cols,
              .split = base.split == Split::in ? Split::in : Split::none,
              .sections = {{spec.rank * std::ssize(parts)}},
              .fresh = [bound](int64_t, double uniform) { return (2 * uniform - 1) * bound; },
              .is_adapter = true};
  ParamSpec b{.name = stem + ".lora_b",
              .unit = base.unit,
              .cols = spec.rank,
              .split = base.split == Split::out ? Split::out : Split::none,
              .is_adapter = true,
              .is_adapter_out = true};
  for (const size_t part : parts) {
    const HfPart& module = base.hf_parts[part];
    a.hf_parts.push_back({module_of(module) + ".lora_A.weight", spec.rank});
    b.hf_parts.push_back({module_of(module) + ".lora_B.weight", module.rows});
    b.rows += module.rows;
    if (base.split == Split::experts) continue;
    for (const Section& section : sections_of(base, part)) b.sections.push_back(section);
  }
  if (base.split == Split::experts) {
    for (ParamSpec* factor : {&a, &b}) {
      factor->split = Split::experts;
      factor->sections = {{factor->rows, experts_in(base)}};
    }
  }
  const auto add = [&](const ParamSpec& factor) {
    Parameter& parameter = table.emplace_back();
    parameter.spec = factor;
    return &parameter;
  };
  const Adapted* const last = adapted_.empty() ? nullptr : &adapted_.back();
  const bool opens_block = last == nullptr || last->matrix->unit != base.unit;
  const int site = opens_block ? first_site : last->low_rank.site + static_cast<int>(last->parts.size());
  adapted_.push_back({&base,
                      parts,
                      {.a = add(a),
                       .b = add(b),
                       .scale = static_cast<float>(spec.scale()),
                       .dropout = static_cast<float>(spec.dropout),
                       .layer = base.unit - Model::block_unit(0),
                       .site = site}});
  matrix.adapter = &adapted_.back().low_rank;
}

void Adapters::take_share_of(int rank, int ranks) {
  for (Adapted& adapted : adapted_) {
    const ParamSpec& matrix = *adapted.matrix;
    LowRank& low_rank = adapted.low_rank;
    low_rank.first_in = matrix.split == Split::in ? share_of({matrix.cols}, rank, ranks).first : 0;
    low_rank.modules.clear();
    int64_t first = 0;
    for (size_t part = 0; part < modules_each(matrix); ++part) {
      const int64_t outs = own_outputs(matrix, part, rank, ranks);
      if (std::ranges::count(adapted.parts, part) > 0) low_rank.modules.push_back({first, outs});
      first += outs;
    }
  }
}

}  // namespace yoke
