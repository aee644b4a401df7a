#include "engine/peft_export.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/host.h"
#include "base/log.h"
#include "engine/adapted_weights.h"
#include "engine/export_files.h"
#include "engine/hf_export.h"
#include "formats/safetensors.h"
#include "models/adapter_config.h"

namespace yoke {
namespace {

// The sum of adapters is an adapter whose factors are theirs side by side.
class JoinedAdapter {
 public:
  explicit JoinedAdapter(const ModelSource& source)
      : spec_(adapter_of(source.stored_config()).value()), base_(&source) {
    for (spec_.rank = 0; base_->stores_adapter(); base_ = &base_->base()) {
      const AdapterSpec own = adapter_of(base_->stored_config()).value();
      layers_.push_back({spec_.rank, static_cast<float>(own.scale()),
                         factors_of(*make_model(base_->stored_config())), base_->stored_weights(0)});
      for (const auto& [module, factors] : layers_.back().factors)
        sizes_[module] = {factors.a.spec.cols, factors.b.count};
      spec_.rank += own.rank;
      if (own.base == AdapterBase::nf4) spec_.base = own.base;
      base_seed_ = base_->base_seed();
    }
    if (layers_.size() == 1) {
      layers_.front().gain = 1;
    } else {
      spec_.alpha = static_cast<double>(spec_.rank);
      spec_.rank_stabilised = false;
    }
  }

  const AdapterSpec& spec() const { return spec_; }
  // The plain model under them all.
  const ModelSource& base() const { return *base_; }
  uint64_t base_seed() const { return base_seed_; }

  std::vector<std::string> modules() const {
    std::vector<std::string> names;
    names.reserve(sizes_.size());
    for (const auto& entry : sizes_) names.push_back(entry.first);
    return names;
  }

  int64_t write(const Path& path, DType dtype) const {
    std::vector<SafetensorsWriter::Entry> entries;
    for (const auto& [module, size] : sizes_) {
      const std::string name = peft_prefix + module;
      entries.push_back({name + factor_a_suffix, dtype, {spec_.rank, size.in}});
      entries.push_back({name + factor_b_suffix, dtype, {size.out, spec_.rank}});
    }
    SafetensorsWriter writer(path, std::move(entries));
    int64_t count = 0;
    for (const auto& [module, size] : sizes_) {
      std::vector<float> a(spec_.rank * size.in);
      std::vector<float> b(size.out * spec_.rank);
      for (const Layer& layer : layers_) place(layer, module, a, b);
      for (const std::vector<float>* values : {&a, &b}) {
        check_range(*values, dtype, module);
        writer.write_floats(values->data(), std::ssize(*values));
        count += std::ssize(*values);
      }
    }
    writer.finish();
    return count;
  }

 private:
  struct Layer {
    int64_t first = 0;  // Its place in the joined rank.
    float gain = 1;     // Of B.
    std::map<std::string, Factors> factors;
    std::unique_ptr<WeightSource> weights;
  };
  struct Size {
    int64_t in = 0;
    int64_t out = 0;
  };

  void place(const Layer& layer, const std::string& module, std::vector<float>& a,
             std::vector<float>& b) const {
    const auto found = layer.factors.find(module);
    if (found == layer.factors.end()) return;
    const Factors& own = found->second;
    std::ranges::copy(own.a.read(*layer.weights), a.begin() + layer.first * own.a.spec.cols);
    const std::vector<float> values = own.b.read(*layer.weights);
    const int64_t rank = own.a.count;
    for (int64_t i = 0; i < std::ssize(values); ++i)
      b[i / rank * spec_.rank + layer.first + i % rank] = layer.gain * values[i];
  }

  AdapterSpec spec_;
  const ModelSource* base_;
  uint64_t base_seed_ = 0;
  std::vector<Layer> layers_;
  std::map<std::string, Size> sizes_;
};

Json peft_config(const JoinedAdapter& adapter) {
  const AdapterSpec& spec = adapter.spec();
  const Model& base = adapter.base().model();
  const bool is_whole = spec.alpha == std::trunc(spec.alpha) && std::fabs(spec.alpha) < 1e15;
  return {{"peft_type", "LORA"},
          {"task_type", "CAUSAL_LM"},
          {"r", spec.rank},
          {"lora_alpha", is_whole ? Json(static_cast<int64_t>(spec.alpha)) : Json(spec.alpha)},
          {"lora_dropout", spec.dropout},
          {"use_rslora", spec.rank_stabilised},
          {"target_modules", targets_for(adapter.modules(), base)},
          {"fan_in_fan_out",
           std::ranges::any_of(base.params(), [](const Parameter& p) { return p.spec.hf_transposed; })},
          {"bias", "none"},
          {"inference_mode", true}};
}

void check_form(const ModelSource& source, const ModelSource& base) {
  const std::string& type = source.model().hf_names().model_type;
  if (type == "megatron" || type != base.model().hf_names().model_type ||
      source.model().shape().vocab != base.model().shape().vocab) {
    refuse(
        "{}: peft needs a base of one of transformers' families, with the adapter's own family and "
        "vocabulary. Merge the adapter with --to hf.",
        source.name());
  }
}

}  // namespace

int64_t export_peft(const ModelSource& source, const Tokenizer* tokenizer, DType dtype, const Path& out) {
  if (!source.stores_adapter())
    refuse("{}: this model has no adapter. Export it with --to hf, or train one with lora.rank.",
           source.name());
  check_free(out);
  source.check_base({}, host_cores());
  const JoinedAdapter adapter(source);
  const ModelSource& base = adapter.base();
  check_form(source, base);

  const Path target = fs::weakly_canonical(fs::absolute(out));
  StagedFolder staged(target);
  const int64_t count = adapter.write(staged.path() / peft_weights_name, dtype);
  Json config = peft_config(adapter);
  std::string place = base.location();
  if (base.is_fresh() || base.checkpoint()) {
    export_hf(base, *base.weights(adapter.base_seed()), tokenizer, dtype, staged.path() / "base");
    place = target / "base";
    log_info("the base is no Hugging Face model, so a copy of it goes to {}.", place);
  } else if (const size_t at = place.find('@'); !Path(place).is_absolute() && at != std::string::npos) {
    config["revision"] = place.substr(at + 1);
    place.resize(at);
  }
  config["base_model_name_or_path"] = place;

  std::map<std::string, std::string> files = files_to_export(source, tokenizer, Json::object());
  files.erase("config.json");  // With one, transformers would look for the base here.
  files[peft_config_name] = to_text(config, 2) + "\n";
  write_files(staged.path(), files);
  staged.commit();
  if (adapter.spec().base == AdapterBase::nf4)
    log_info("this adapter was trained on a base in NF4. Load the base so too, or export --to hf.");
  return count;
}

}  // namespace yoke
