#include "train/model_files.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/hash.h"
#include "train/agreement.h"
#include "train/data_request.h"

namespace yoke {
// Training changes every row of a matrix, so the start of each tells two models apart.
std::string checksum_of_corners(const Model& model, const WeightSource& weights) {
  Hasher hasher;
  for (const Parameter& parameter : model.params()) {
    const ParamSpec& spec = parameter.spec;
    const Box corner{0, 0, std::min<int64_t>(spec.rows, 64), std::min<int64_t>(spec.cols, 4)};
    std::vector<float> values(corner.size());
    weights.read(spec, corner, values.data());
    hasher.add(values.data(), corner.size() * size_of(DType::f32));
  }
  return to_hex(hasher.digest());
}

ModelFiles open_model_files(const Setup& setup, const Path& spare_tokenizer) {
  const std::string of_weights = "the checksum of the model's weights";
  const std::string of_tokenizer = "the checksum of the tokenizer";
  const std::string of_template = "the checksum of the chat template";
  ModelFiles files;
  Facts facts;
  setup.source.check_base(setup.job.ranks, setup.threads());
  first_then_the_rest(setup.job.ranks, [&] {
    files.tokenizer = open_tokenizer(setup.settings, setup.source);
    if (!files.tokenizer && !spare_tokenizer.empty()) files.tokenizer = find_tokenizer(spare_tokenizer);
    files.chat = open_chat(setup.settings, files.tokenizer.get());
    files.weights = setup.source.weights(setup.settings.seed);
    facts[of_tokenizer] = files.tokenizer ? to_hex(files.tokenizer->fingerprint()) : "";
    facts[of_template] = files.chat ? to_hex(files.chat->fingerprint()) : "";
    // It reads a little of every parameter, so one rank of each node does it for all.
    if (setup.job.local_rank != 0) return;
    facts[of_weights] =
        setup.source.is_fresh() ? "fresh" : checksum_of_corners(setup.source.model(), *files.weights);
  });
  facts = agree_on(setup.job.ranks, facts, same_files_everywhere);
  files.fingerprints = {{"model", facts.at(of_weights)}, {"tokenizer", facts.at(of_tokenizer)}};
  if (files.chat) files.fingerprints["data.chat_template"] = facts.at(of_template);
  return files;
}

std::map<std::string, std::string> side_files_of(const ModelSource& source, const ModelFiles& files) {
  if (!files.chat) return source.side_files(files.tokenizer.get());
  std::map<std::string, std::string> side = source.side_files(nullptr);
  side.merge(files.chat->files());

  std::vector<TokenId> ends = source.end_tokens(files.tokenizer.get());
  for (const TokenId id : files.chat->end_tokens()) {
    if (std::ranges::count(ends, id) == 0) ends.push_back(id);
  }
  const std::string name = "generation_config.json";
  Json generation = Json::object();
  if (side.contains(name)) generation.update(parse_json(side[name], name));
  generation["eos_token_id"] = ends;
  side[name] = to_text(generation, 2) + "\n";
  return side;
}

}  // namespace yoke
