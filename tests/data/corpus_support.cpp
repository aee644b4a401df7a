#include "data/corpus_support.h"

namespace yoke {

std::string spell(const std::vector<TokenId>& ids) {
  std::string text;
  for (const TokenId id : ids) text += id == 256 ? '$' : static_cast<char>(id);
  return text;
}

std::string log_of(FunctionRef<void()> action) {
  testing::internal::CaptureStderr();
  EXPECT_NO_THROW(action());
  return testing::internal::GetCapturedStderr();
}

void SpyTokenizer::encode_piece(std::string_view text, Piece piece, std::vector<TokenId>& ids) const {
  if (adds_start && piece.first) ids.push_back('^');
  for (const unsigned char byte : text) ids.push_back(byte);
  bytes_encoded += std::ssize(text);
  ++pieces;
}

Texts DataTest::documents_of(const Path& input, int threads) {
  const Path prefix = dir_ / "out";
  TokenStoreWriter writer(prefix, tokenizer_.vocab_size());
  summary_ = tokenize_corpus(find_source(input).texts, {tokenizer_, tokenizer_.end, request_.field}, threads,
                             writer);
  writer.finish();

  const TokenStore store(prefix);
  Texts documents;
  for (int64_t i = 0; i < store.sequence_count(); ++i) {
    std::vector<TokenId> ids(store.start_of(i + 1) - store.start_of(i));
    store.read(ids.data(), store.start_of(i), std::ssize(ids));
    documents.push_back(spell(ids));
  }
  return documents;
}

std::string DataTest::row(const Dataset& dataset, int64_t number) const {
  const auto [tokens, opens] = std::get<TextRow>(dataset.read_row(number));
  EXPECT_EQ(std::ssize(tokens), request_.seq_len + 1);
  std::string text;
  for (size_t i = 0; i < tokens.size(); ++i) text += (opens[i] == 0 ? "" : "|") + spell({tokens[i]});
  return text;
}

}  // namespace yoke
