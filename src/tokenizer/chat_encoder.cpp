#include "tokenizer/chat_encoder.h"

#include <algorithm>

#include "tokenizer/bytes_tokenizer.h"
#include "tokenizer/sentencepiece_spec.h"

namespace yoke {

ChatEncoder::ChatEncoder(const Tokenizer& tokenizer, const std::map<std::string, std::string>& files,
                         const SideFiles& side)
    : tokenizer_(tokenizer) {
  std::vector<TokenId> ids;
  tokenizer.encode_piece("", {.first = true, .last = false}, ids);
  before_ = ids.size();
  after_ = tokenizer.encode("").size() - before_;
  if (is_bytes_tokenizer(tokenizer)) {
    unseen_["<|endoftext|>"] = *tokenizer.end_of_text();
  } else if (!files.contains("tokenizer.json")) {
    using Kind = SentencePieceSpec::Kind;
    const SentencePieceSpec spec(files.at("tokenizer.model"), "tokenizer.model");
    for (TokenId id = 0; id < std::ssize(spec.pieces); ++id) {
      const auto& piece = spec.pieces[id];
      if (piece.kind == Kind::control || piece.kind == Kind::unknown) unseen_[piece.text] = id;
    }
    restarts_ = side.config().get("legacy", true);
  }
}

std::optional<std::pair<size_t, TokenId>> ChatEncoder::unseen_at(std::string_view text) const {
  // The longest token that the text starts with is the last one not after it, or else starts both of them.
  while (!text.empty()) {
    auto token = unseen_.upper_bound(text);
    if (token == unseen_.begin()) break;
    const auto& [name, id] = *--token;
    if (text.starts_with(name)) return std::pair(name.size(), id);
    text = text.substr(0, std::ranges::mismatch(text, name).in1 - text.begin());
  }
  return std::nullopt;
}

void ChatEncoder::append_plain(std::string_view text, Tokenizer::Piece piece,
                               std::vector<TokenId>& ids) const {
  if (text.empty()) return;
  const auto start = std::ssize(ids);
  tokenizer_.encode_piece(text, piece, ids);
  if (piece.last) ids.resize(ids.size() - after_);
  if (piece.first) ids.erase(ids.begin() + start, ids.begin() + start + static_cast<ptrdiff_t>(before_));
}

std::vector<TokenId> ChatEncoder::encode(std::string_view text, Tokenizer::Piece piece) const {
  std::vector<TokenId> ids;
  size_t done = 0;
  for (size_t at = 0; !unseen_.empty() && at < text.size();) {
    const auto token = unseen_at(text.substr(at));
    if (token) {
      append_plain(text.substr(done, at - done), {.first = piece.first}, ids);
      ids.push_back(token->second);
      done = at + token->first;
      piece.first = restarts_;
    }
    at += token ? token->first : 1;
  }
  append_plain(text.substr(done), piece, ids);
  return ids;
}

std::optional<TokenId> ChatEncoder::id_of(std::string_view text) const {
  const std::vector<TokenId> ids = encode(text, {.first = false});
  return ids.size() == 1 ? std::optional(ids[0]) : std::nullopt;
}

// With unseen tokens it lies before one, where a text ends in any case.
size_t ChatEncoder::last_cut(std::string_view text) const {
  if (unseen_.empty()) return tokenizer_.last_cut(text);
  for (size_t at = text.size(); at-- > 1;) {
    if (unseen_at(text.substr(at))) return at;
  }
  return 0;
}

Example ChatEncoder::example_of(std::string_view text, const std::vector<jinja::Span>& targets) const {
  Example example{.ids = encode(text)};
  example.is_target.resize(example.ids.size());
  // Tokens have no offsets, so a boundary is found by encoding the text up to it, from the last safe cut.
  size_t cut = 0;
  size_t ids_to_cut = 0;
  const auto tokens_before = [&](size_t offset, bool with_straddling) {
    if (const size_t more = last_cut(text.substr(cut, offset - cut)); more > 0) {
      ids_to_cut += encode(text.substr(cut, more), {.first = cut == 0, .last = !unseen_.empty()}).size();
      cut += more;
    }
    const std::vector<TokenId> alone = encode(text.substr(cut, offset - cut), {.first = cut == 0});
    YOKE_CHECK(ids_to_cut <= example.ids.size());
    const auto rest = std::span<const TokenId>(example.ids).subspan(ids_to_cut);
    size_t count = std::ranges::mismatch(alone, rest).in1 - alone.begin();
    if (count == alone.size()) return ids_to_cut + count;
    // What follows has changed the last tokens, so their bytes are counted. A decoder may treat its first
    // token specially, and so both sides start with the same one.
    const size_t from = count - std::min<size_t>(count, 1);
    const size_t wanted = tokenizer_.decode(std::span(alone).subspan(from)).size();
    size_t size = 0;
    while (size < wanted && count < rest.size())
      size = tokenizer_.decode(rest.subspan(from, ++count - from)).size();
    return ids_to_cut + count - (size > wanted && !with_straddling ? 1 : 0);
  };
  for (const jinja::Span& span : targets) {
    if (span.size() == 0) continue;
    const size_t first = tokens_before(span.begin, false);
    const size_t end = tokens_before(span.end, true);
    for (size_t i = first; i < end; ++i) example.is_target[i] = 1;
  }
  return example;
}

}  // namespace yoke
