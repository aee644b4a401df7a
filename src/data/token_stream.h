#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "data/dataset.h"
#include "data/document_stream.h"
#include "data/inputs.h"
#include "formats/token_store.h"

namespace yoke {

// The documents of several sources, end to end. No id outside the model's vocabulary ever leaves it.
class TokenStream final : public DocumentStream {
 public:
  // Up to `scan_budget` bytes of each token store are searched for such ids at once.
  TokenStream(std::span<const Source> sources, const DataRequest& request, int64_t scan_budget);

  int64_t size() const { return starts_.back(); }
  uint64_t fingerprint() const override { return fingerprint_; }
  int64_t document_count() const override { return first_documents_.back(); }
  int64_t start_of(int64_t document) const override;
  void read(int64_t first, int64_t count, TokenId* tokens, uint8_t* opens_document) const override;

 private:
  void add_text(const Source& source, const DataRequest& request);
  void add_store(const Path& prefix, int64_t scan_budget);
  void add(TokenStore store, uint64_t checksum);

  int64_t vocab_size_;
  std::vector<TokenStore> stores_;
  std::vector<int64_t> starts_ = {0};           // Of each store, and then the end.
  std::vector<int64_t> first_documents_ = {0};  // Likewise.
  uint64_t fingerprint_ = 0;
};

// One stream of all the sources.
std::shared_ptr<const TokenStream> open_joined(const std::vector<Source>& sources,
                                               const DataRequest& request);
// A stream for each.
std::vector<std::shared_ptr<const TokenStream>> open_each(const std::vector<Source>& sources,
                                                          const DataRequest& request);

}  // namespace yoke
