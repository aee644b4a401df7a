#include "formats/safetensors.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/file_kinds.h"
#include "base/json.h"
#include "base/numbers.h"

namespace yoke {
namespace {

static_assert(std::endian::native == std::endian::little, "yoke's file formats are little-endian");

constexpr int64_t length_bytes = 8;
constexpr uint64_t max_header_bytes = 100'000'000;  // The `safetensors` library's limit.
constexpr int64_t block_elements = 1 << 18;         // Converted at a time: they stay in the cache.

struct StoredType {
  std::string_view name;
  int64_t bytes;
  std::optional<DType> dtype;
};

constexpr StoredType stored_types[] = {{"F32", 4, DType::f32},
                                       {"BF16", 2, DType::bf16},
                                       {"F16", 2, DType::f16},
                                       {"F64", 8},
                                       {"I64", 8},
                                       {"U64", 8},
                                       {"I32", 4},
                                       {"U32", 4},
                                       {"I16", 2},
                                       {"U16", 2},
                                       {"I8", 1},
                                       {"U8", 1},
                                       {"BOOL", 1},
                                       {"F8_E4M3", 1},
                                       {"F8_E5M2", 1}};

std::string_view stored_name(DType dtype) {
  const auto* type = std::ranges::find(stored_types, std::optional(dtype), &StoredType::dtype);
  YOKE_CHECK(type != std::end(stored_types));
  return type->name;
}

// Nothing if the product overflows.
std::optional<int64_t> product(int64_t factor, const std::vector<int64_t>& shape) {
  for (const int64_t extent : shape) {
    if (__builtin_mul_overflow(factor, extent, &factor)) return std::nullopt;
  }
  return factor;
}

// `start` is the file's first bytes, which are not those of a safetensors file.
[[noreturn]] void refuse_other_format(const Path& path, std::string_view start) {
  refuse_if_lfs_pointer(path, start, "the weights");
  if (start.starts_with("PK\x03\x04") || start.starts_with("\x80")) {
    refuse(
        "{}: this is a PyTorch pickle, which yoke does not read. Load it with transformers and save it again "
        "with save_pretrained, which writes safetensors.",
        path);
  }
  refuse(
      "{}: not a safetensors file: it does not begin with a JSON header of at most 100 MB. Copy or download "
      "it again.",
      path);
}

std::string read_header(const File& file) {
  const int64_t size = file.size();
  std::string start(std::clamp<int64_t>(size, length_bytes + 1, 32), '\0');
  file.read_at(0, start.data(), std::ssize(start));
  uint64_t length = 0;
  std::memcpy(&length, start.data(), length_bytes);
  if (length > max_header_bytes || start[length_bytes] != '{') refuse_other_format(file.path(), start);
  if (static_cast<int64_t>(length) > size - length_bytes) {
    refuse("{}: the file is cut off inside its header. Copy or download it again.", file.path());
  }
  std::string header(length, '\0');
  file.read_at(length_bytes, header.data(), std::ssize(header));
  return header;
}

StoredTensor parse_tensor(const std::string& name, const JsonValue& entry, int64_t data_start) {
  StoredTensor tensor{.name = name, .type_name = entry["dtype"].as<std::string>()};
  for (const JsonValue& extent : entry["shape"].items()) {
    tensor.shape.push_back(extent.integer_in(0, INT64_MAX));
  }
  const std::vector<JsonValue> offsets = entry["data_offsets"].items();
  if (offsets.size() != 2) refuse("{} must be two numbers.", entry["data_offsets"].place());
  const int64_t begin = offsets[0].integer_in(0, INT64_MAX - data_start);
  tensor.offset = data_start + begin;
  tensor.bytes = offsets[1].integer_in(begin, INT64_MAX - data_start) - begin;

  // The format gains types now and then. A tensor of one that we do not know can still be skipped.
  const auto* type = std::ranges::find(stored_types, tensor.type_name, &StoredType::name);
  const bool known = type != std::end(stored_types);
  const std::optional<int64_t> bytes = product(known ? type->bytes : 1, tensor.shape);
  if (!bytes || (known && *bytes != tensor.bytes)) {
    refuse("{}: the shape {:.80} of type {} does not fit its {} bytes. The file is damaged: fetch it again.",
           entry.place(), to_text(entry["shape"].json()), tensor.type_name, tensor.bytes);
  }
  if (known) tensor.dtype = type->dtype;
  return tensor;
}

// The format requires the tensors to fill the file, with no gap and no overlap.
void check_layout(const File& file, const std::map<std::string, StoredTensor>& tensors, int64_t data_start) {
  std::vector<const StoredTensor*> in_order;
  in_order.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) in_order.push_back(&tensor);
  std::ranges::sort(in_order, {}, [](const StoredTensor* t) { return std::pair(t->offset, t->bytes); });

  int64_t end = data_start;
  for (const StoredTensor* tensor : in_order) {
    if (tensor->offset != end) {
      refuse(
          "{}: {} starts at byte {}, but what precedes it ends at {}. The file is damaged: fetch it again.",
          file.path(), tensor->name, tensor->offset, end);
    }
    end += tensor->bytes;
  }
  if (const int64_t size = file.size(); size != end) {
    refuse("{}: the file is {}: it has {} bytes, and its header describes {}. Copy or download it again.",
           file.path(), size < end ? "cut off" : "too long", size, end);
  }
}

}  // namespace

SafetensorsReader::SafetensorsReader(const Path& path) : file_(File::open(path)) {
  const std::string text = read_header(file_);
  const int64_t data_start = length_bytes + std::ssize(text);
  const JsonValue header = JsonValue::parse(text, path.string());
  for (const std::string& name : header.keys()) {
    if (name != "__metadata__") tensors_.emplace(name, parse_tensor(name, header[name], data_start));
  }
  check_layout(file_, tensors_, data_start);
}

void SafetensorsReader::read_floats(float* out, const StoredTensor& tensor, int64_t first,
                                    int64_t count) const {
  if (!tensor.dtype) {
    refuse(
        "{}: {} has the type {}, but yoke reads weights in F32, BF16 or F16. Use such a copy of the model.",
        file_.path(), tensor.name, tensor.type_name);
  }
  const int64_t width = size_of(*tensor.dtype);
  YOKE_CHECK(first >= 0 && count >= 0 && count <= tensor.bytes / width - first);
  const int64_t offset = tensor.offset + first * width;
  if (tensor.dtype == DType::f32) return file_.read_at(offset, out, count * width);

  std::vector<char> block(std::min(count, block_elements) * width);
  for (int64_t done = 0; done < count; done += block_elements) {
    const int64_t now = std::min(count - done, block_elements);
    file_.read_at(offset + done * width, block.data(), now * width);
    decode_floats(out + done, block.data(), *tensor.dtype, now);
  }
}

SafetensorsWriter::SafetensorsWriter(const Path& path, std::vector<Entry> entries)
    : file_(File::create(path)), entries_(std::move(entries)) {
  // transformers looks for this format in the metadata.
  Json header = {{"__metadata__", {{"format", "pt"}}}};
  int64_t offset = 0;
  for (const Entry& entry : entries_) {
    YOKE_CHECK(!header.contains(entry.name));
    const int64_t end = offset + product(size_of(entry.dtype), entry.shape).value();
    header[entry.name] = {
        {"dtype", stored_name(entry.dtype)}, {"shape", entry.shape}, {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = to_text(header);
  // Readers that map the file need aligned elements.
  const int64_t length = round_up(std::ssize(text), 8);
  text.resize(length, ' ');
  file_.write(&length, length_bytes);
  file_.write(text);
  std::erase_if(entries_, [](const Entry& entry) { return product(1, entry.shape) == 0; });
}

void SafetensorsWriter::write_floats(const float* values, int64_t count) {
  if (count == 0) return;
  if (left_ == 0) {
    YOKE_CHECK(next_ < entries_.size());
    left_ = product(1, entries_[next_++].shape).value();
  }
  YOKE_CHECK(count > 0 && count <= left_);
  left_ -= count;
  const DType dtype = entries_[next_ - 1].dtype;
  const int64_t width = size_of(dtype);
  if (dtype == DType::f32) return file_.write(values, count * width);

  std::vector<char> block(std::min(count, block_elements) * width);
  for (int64_t done = 0; done < count; done += block_elements) {
    const int64_t now = std::min(count - done, block_elements);
    encode_floats(block.data(), dtype, values + done, now);
    file_.write(block.data(), now * width);
  }
}

void SafetensorsWriter::finish() {
  YOKE_CHECK(left_ == 0 && next_ == entries_.size());
  file_.sync();
}

}  // namespace yoke
