#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/file_kinds.h"
#include "formats/hub.h"
#include "tokenizer/bpe_tokenizer.h"
#include "tokenizer/bytes_tokenizer.h"
#include "tokenizer/sentencepiece_spec.h"
#include "tokenizer/sentencepiece_tokenizer.h"
#include "tokenizer/tiktoken.h"

namespace yoke {
namespace {

constexpr std::string_view accepted =
    "Give \"bytes\", a tokenizer.json, a vocab.json, a SentencePiece model, a tiktoken file, a folder or a "
    "hub id";

std::unique_ptr<Tokenizer> from_description(const JsonValue& description, std::string text,
                                            const Repository& repository) {
  if (describes_bytes_tokenizer(description)) return make_bytes_tokenizer(SideFiles(repository).to_carry({}));
  return make_bpe_tokenizer(read_tokenizer_json(description, std::move(text)), SideFiles(repository));
}

std::unique_ptr<Tokenizer> from_vocab(const Path& vocab, const Path& merges, const SideFiles& side) {
  return make_bpe_tokenizer(read_vocab_and_merges(vocab, merges, side), side);
}

// Megatron's users have gpt2-vocab.json with gpt2-merges.txt, and OpenAI gave out encoder.json with
// vocab.bpe.
Path merges_beside(const Path& vocab, const Repository& repository) {
  std::string alike = vocab.stem();
  if (const size_t at = alike.rfind("vocab"); at != std::string::npos) {
    if (const auto path = repository.find(alike.replace(at, 5, "merges") + ".txt")) return *path;
  }
  for (const char* name : {"merges.txt", "vocab.bpe"}) {
    if (const auto path = repository.find(name)) return *path;
  }
  refuse("{0}: there is no merges.txt beside it. Put the two files in one folder, or give both: {0},MERGES",
         vocab);
}

// A vocabulary may well have the token "model", but not as an object.
std::unique_ptr<Tokenizer> from_json_object(const JsonValue& object, std::string text, const Path& path,
                                            const Repository& repository) {
  if (object.has("model") && object["model"].json().is_object()) {
    return from_description(object, std::move(text), repository);
  }
  if (object.json().empty() || !object.json().front().is_number()) {
    refuse("{}: this is no tokenizer, as it has no \"model\". {}.", path, accepted);
  }
  return from_vocab(path, merges_beside(path, repository), SideFiles(repository));
}

[[noreturn]] void refuse_other_format(const Path& path, std::string_view content) {
  refuse_if_lfs_pointer(path, content, "the tokenizer");
  refuse("{}: this kind of file is not supported. {}.", path, accepted);
}

// By content, since Llama 2's tokenizer.model is SentencePiece's and Llama 3's is tiktoken's. A SentencePiece
// model that is named `alone` takes no settings from the files beside it, as in Megatron.
std::unique_ptr<Tokenizer> from_file(const Path& path, const Repository& repository, bool alone,
                                     const TokenizerOptions& options) {
  std::string content = without_byte_order_mark(read_tokenizer_file(path));
  if (SentencePieceSpec::is_one(content)) {
    options.refuse_for(path.native());
    return make_sentencepiece_tokenizer(content, path, alone ? SideFiles() : SideFiles(repository));
  }
  if (is_rank_file(content)) return make_tiktoken(read_rank_file(content, path), options, path);
  const bool opens_as_json = content.starts_with('{') || content.starts_with('[');
  if (path.extension() != ".json" && !opens_as_json) refuse_other_format(path, content);
  const JsonValue json = JsonValue::parse(content, path);
  if (json.is_array()) return make_tiktoken(read_rank_list(json), options, path);
  options.refuse_for(path.native());
  return from_json_object(json, std::move(content), path, repository);
}

// "VOCAB,MERGES". Either path may hold commas of its own.
std::unique_ptr<Tokenizer> from_two_files(const std::string& name) {
  for (size_t comma = name.find(','); comma != std::string::npos; comma = name.find(',', comma + 1)) {
    const Path vocab = name.substr(0, comma);
    if (is_file(vocab)) return from_vocab(vocab, name.substr(comma + 1), SideFiles());
  }
  refuse("{}: there is no such tokenizer, and no vocabulary before a comma. Check the path.", name);
}

// The names of files have the form of hub ids too.
bool may_be_on_hub(const std::string& name) {
  return is_hub_id(name) && !name.ends_with(".json") && !name.ends_with(".model") &&
         !name.ends_with(".tiktoken");
}

}  // namespace

void TokenizerOptions::refuse_for(std::string_view tokenizer) const {
  if (rules.empty() && !size) return;
  refuse("{} is only for a tiktoken file, which {} is not. Leave it out.",
         rules.empty() ? "tokenizer_size" : "tokenizer_rules", tokenizer);
}

std::unique_ptr<Tokenizer> find_tokenizer(const std::string& folder_or_id, const TokenizerOptions& options) {
  const Repository repository(folder_or_id);
  if (const auto path = repository.find("tokenizer.json"))
    return from_file(*path, repository, false, options);
  if (const auto path = repository.find("vocab.json")) {
    options.refuse_for(path->native());
    return from_vocab(*path, merges_beside(*path, repository), SideFiles(repository));
  }
  if (const auto path = repository.find("tokenizer.model"))
    return from_file(*path, repository, false, options);
  options.refuse_for(folder_or_id);
  return nullptr;
}

std::unique_ptr<Tokenizer> load_tokenizer(const std::string& name, const TokenizerOptions& options) {
  if (name == "bytes") {
    options.refuse_for(name);
    return make_bytes_tokenizer();
  }
  if (const Path path = name; is_file(path)) {
    return from_file(path, Repository(path.has_parent_path() ? path.parent_path() : "."), true, options);
  }
  if (std::error_code unreadable; !fs::is_directory(name, unreadable) && !may_be_on_hub(name)) {
    if (name.find(',') == std::string::npos) refuse("{}: there is no such tokenizer. {}.", name, accepted);
    options.refuse_for(name);
    return from_two_files(name);
  }
  if (auto tokenizer = find_tokenizer(name, options)) return tokenizer;
  refuse("{}: there is no tokenizer.json, vocab.json or tokenizer.model. Name the tokenizer's own file.",
         name);
}

}  // namespace yoke
