// The files behind `model` and `tokenizer`, opened on every rank.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "train/setup.h"

namespace yoke {

struct ModelFiles {
  std::unique_ptr<Tokenizer> tokenizer;  // May be null.
  std::unique_ptr<ChatFormat> chat;      // Likewise.
  std::unique_ptr<WeightSource> weights;
  // Of the starting weights, the tokenizer and any template, by their settings' keys.
  std::map<std::string, std::string> fingerprints;
};

// Of a little of every parameter. Checkpoints and reference.bin depend on it.
std::string checksum_of_corners(const Model& model, const WeightSource& weights);

// Downloads once for each cache, and refuses nodes whose files differ. The tokenizer of `spare_tokenizer`, a
// folder, serves where the settings and the model name none. All the ranks call it.
ModelFiles open_model_files(const Setup& setup, const Path& spare_tokenizer = {});

// What a checkpoint holds beside its tensors. Those of a chat model have the template in use, and make
// generation stop where a reply ends.
std::map<std::string, std::string> side_files_of(const ModelSource& source, const ModelFiles& files);

}  // namespace yoke
