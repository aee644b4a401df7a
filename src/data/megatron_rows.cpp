#include "data/megatron_rows.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/hash.h"
#include "base/host.h"
#include "base/numbers.h"
#include "base/random.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "data/blend.h"
#include "data/index_file.h"
#include "data/megatron_blend.h"
#include "data/megatron_loader.h"

namespace yoke {
namespace {

constexpr int index_version = 1;  // Raise it when the same set comes to have another file.

// The byte at which each array of the index file starts.
struct IndexLayout {
  explicit IndexLayout(const MegatronSet& set) {
    if (set.mixing != Mixing::none) bytes = set.length * int64_t{sizeof(BlendItem)};
    for (const MegatronPart& part : set.parts) {
      starts.push_back(bytes);
      documents.push_back(bytes + part.plan.samples * int64_t{sizeof(SampleStart)});
      bytes = round_up(documents.back() + part.plan.epochs * part.documents * int64_t{sizeof(uint32_t)}, 8);
    }
  }

  static constexpr int64_t blend = 0;
  std::vector<int64_t> starts;  // For each part.
  std::vector<int64_t> documents;
  int64_t bytes = 0;
};

// Of all that the run's length changes in the items' order.
uint64_t key_of_plans(const MegatronSet& set) {
  uint64_t key = random_bits(set.parts.size(), set.mixing == Mixing::exhaustive ? 1 : 0);
  for (const MegatronPart& part : set.parts) {
    key = random_bits(random_bits(key, part.plan.epochs), part.plan.samples_before_last_epoch ? 1 : 0);
  }
  return key;
}

Path index_path_of(const MegatronSet& set, const DataRequest& request) {
  Hasher hasher;
  hasher.add_number(set.fingerprint);
  hasher.add_number(key_of_plans(set));
  hasher.add_number(set.mixing == Mixing::none ? 0 : set.length);
  hasher.add_number(request.seq_len);
  hasher.add_number(request.seed);
  for (const MegatronPart& part : set.parts) hasher.add_number(std::bit_cast<uint64_t>(part.weight));
  return request.cache / fmt::format("megatron-{}-{}.index", index_version, to_hex(hasher.digest()));
}

std::vector<int32_t> lengths_of(const MegatronPart& part) {
  std::vector<int32_t> lengths(part.documents);
  int64_t document = part.first_document;
  int64_t start = part.stream->start_of(document);
  for (int32_t& length : lengths) {
    const int64_t end = part.stream->start_of(++document);
    if (end < start || end - start > INT32_MAX) {
      refuse("{}: its index is damaged near sequence {}. Copy it again, or tokenize again.", part.name,
             document - 1);
    }
    length = static_cast<int32_t>(end - start);
    start = end;
  }
  return lengths;
}

template <class T>
void write_array(File& file, int64_t offset, const std::vector<T>& array) {
  file.write_at(offset, array.data(), std::ssize(array) * int64_t{sizeof(T)});
}

void write_blend(File& file, const MegatronSet& set) {
  constexpr int64_t items_at_a_time = 1 << 17;
  std::vector<double> weights;
  std::vector<int64_t> limits;
  for (const MegatronPart& part : set.parts) {
    weights.push_back(part.weight);
    if (set.mixing == Mixing::exhaustive) limits.push_back(part.plan.samples);
  }
  MegatronBlend blend(weights, set.length, std::move(limits));
  std::vector<BlendItem> items;
  for (int64_t done = 0; done < set.length; done += std::ssize(items)) {
    items.resize(std::min(items_at_a_time, set.length - done));
    for (BlendItem& item : items) item = blend.next();
    write_array(file, IndexLayout::blend + done * int64_t{sizeof(BlendItem)}, items);
  }
}

// A thread holds all of one part's arrays.
int threads_that_fit(const MegatronSet& set, int threads) {
  const auto bytes_of = [](const MegatronPart& part) {
    return 4 * (part.plan.epochs + 1) * part.documents + 8 * part.plan.samples;
  };
  const MegatronPart& largest = *std::ranges::max_element(set.parts, {}, bytes_of);
  const int64_t memory = host_memory_bytes();
  if (bytes_of(largest) > memory) {
    refuse(
        "{}: building Megatron's indices for {} epochs of it takes {}, and this machine has {}. Run `yoke "
        "prepare` on a larger one, or use data.order=shuffled, which needs no index.",
        largest.name, largest.plan.epochs, format_bytes(bytes_of(largest)), format_bytes(memory));
  }
  return static_cast<int>(std::clamp<int64_t>(memory / 2 / bytes_of(largest), 1, threads));
}

void write_indices(File& file, const MegatronSet& set, const IndexLayout& layout,
                   const DataRequest& request) {
  const int64_t blends = set.mixing == Mixing::none ? 0 : 1;
  ThreadPool(threads_that_fit(set, request.threads))
      .run(blends + std::ssize(set.parts), [&](int64_t task, int) {
        if (task < blends) return write_blend(file, set);
        const MegatronPart& part = set.parts[task - blends];
        const SampleIndex index = build_sample_index(lengths_of(part), part.plan, request.seq_len,
                                                     static_cast<uint32_t>(request.seed));
        write_array(file, layout.starts[task - blends], index.starts);
        write_array(file, layout.documents[task - blends], index.documents);
      });
}

class MegatronRows final : public Dataset {
 public:
  MegatronRows(MegatronSet set, const DataRequest& request)
      : set_(std::move(set)),
        seq_len_(request.seq_len),
        cyclic_(request.megatron.loader == Loader::cyclic),
        layout_(set_),
        index_(index_path_of(set_, request), layout_.bytes,
               fmt::format("Megatron's indices of the {} set", set_.name),
               [&](File& file) { write_indices(file, set_, layout_, request); }),
        loader_(set_.length, request.megatron) {}

  int64_t row_count() const override { return set_.epoch_rows; }
  uint64_t fingerprint() const override { return set_.fingerprint; }
  uint64_t shuffle_key() const override { return random_bits(key_of_plans(set_), cyclic_ ? set_.length : 0); }

  int64_t token_count() const override {
    int64_t tokens = 0;
    for (const MegatronPart& part : set_.parts) tokens += part.tokens;
    return tokens;
  }

  std::vector<std::string> describe(int64_t rows) const override {
    std::vector<SourceUse> sources;
    sources.reserve(set_.parts.size());
    for (const MegatronPart& part : set_.parts) {
      const double epoch_rows =
          static_cast<double>(part.plan.samples) / static_cast<double>(part.plan.epochs);
      sources.push_back({part.name, part.weight, part.tokens, epoch_rows});
    }
    std::vector<std::string> lines = describe_sources(std::move(sources), rows);
    if (rows > set_.length && !cyclic_) {
      lines.push_back(fmt::format(
          "After {} rows the same order starts again, where Megatron would run out of data", set_.length));
    }
    return lines;
  }

  DataRow read_row(int64_t number) const override {
    const int64_t item = loader_.item_of(number);
    const auto [source, sample] = set_.mixing == Mixing::none
                                      ? BlendItem{0, static_cast<uint32_t>(item)}
                                      : index_.at<BlendItem>(IndexLayout::blend, item);
    const MegatronPart& part = set_.parts[source];
    // A source that the blend overruns starts again.
    SampleStart at = index_.at<SampleStart>(layout_.starts[source], sample % part.plan.samples);
    TextRow text(seq_len_);
    for (int64_t done = 0; done <= seq_len_; at = {at.place + 1, 0}) {
      const int64_t document = part.first_document + index_.at<uint32_t>(layout_.documents[source], at.place);
      const int64_t first = part.stream->start_of(document) + at.offset;
      const int64_t taken = std::min(seq_len_ + 1 - done, part.stream->start_of(document + 1) - first);
      part.stream->read(first, taken, &text.tokens[done], &text.opens_document[done]);
      done += taken;
    }
    return text;
  }

 private:
  MegatronSet set_;
  int64_t seq_len_;
  bool cyclic_;
  IndexLayout layout_;
  IndexFile index_;
  MegatronLoader loader_;
};

}  // namespace

std::unique_ptr<Dataset> open_megatron_rows(MegatronSet set, const DataRequest& request) {
  return std::make_unique<MegatronRows>(std::move(set), request);
}

}  // namespace yoke
