#include "formats/gguf.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "base/dtype.h"
#include "base/error.h"
#include "base/staged_file.h"

namespace yoke {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr uint32_t version = 3;
constexpr int64_t alignment = 32;  // What readers assume without the key general.alignment.
constexpr int64_t piece_elements = 1 << 20;
constexpr float largest_f16 = 65504;
constexpr float largest_q8 = 127;

template <class T>
void append(std::string& out, T value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void append_text(std::string& out, std::string_view text) {
  append<uint64_t>(out, text.size());
  out += text;
}

int64_t padding_after(int64_t size) { return (alignment - size % alignment) % alignment; }

// As ggml does it: by the inverse of the scale before that is rounded, with halves going away from zero.
void encode_q8_block(char* stored, std::span<const float> values) {
  float largest = 0;
  for (const float value : values) largest = std::max(largest, std::fabs(value));
  const float scale = largest / largest_q8;
  const float inverse = std::isnormal(scale) ? 1 / scale : 0;
  encode_floats(stored, DType::f16, &scale, 1);
  stored += size_of(DType::f16);
  for (const float value : values)
    *stored++ = static_cast<char>(static_cast<int>(std::round(value * inverse)));
}

void check_range(const GgufTensor& tensor, std::span<const float> values) {
  const float limit = tensor.type == GgufType::f16    ? largest_f16
                      : tensor.type == GgufType::q8_0 ? largest_f16 * largest_q8
                                                      : std::numeric_limits<float>::max();
  for (const float value : values) {
    if (std::fabs(value) <= limit) continue;
    if (std::isfinite(value))
      refuse("{} holds {}, which is too large for this --dtype. Use bf16 or fp32.", tensor.name, value);
    refuse("{} is not finite, so the weights have diverged. Use an earlier checkpoint.", tensor.name);
  }
}

std::string header_of(const GgufMetadata& metadata, std::span<const GgufTensor> tensors) {
  std::string header = "GGUF";
  append(header, version);
  append<uint64_t>(header, tensors.size());
  append<uint64_t>(header, metadata.size());
  header += metadata.encoded();
  int64_t offset = 0;
  for (const GgufTensor& tensor : tensors) {
    YOKE_CHECK(tensor.type != GgufType::q8_0 ||
               (tensor.dims[0] % q8_block == 0 && tensor.granule % q8_block == 0));
    append_text(header, tensor.name);
    append(header, static_cast<uint32_t>(tensor.dims.size()));
    for (const int64_t dim : tensor.dims) append(header, dim);
    append(header, static_cast<uint32_t>(tensor.type));
    append(header, offset);
    offset += stored_size(tensor.type, tensor.size());
    offset += padding_after(offset);
  }
  header.append(padding_after(std::ssize(header)), '\0');
  return header;
}

void write_tensor(File& file, const GgufTensor& tensor) {
  const int64_t piece = std::max<int64_t>(piece_elements / tensor.granule, 1) * tensor.granule;
  std::vector<float> values;
  std::string stored;
  for (int64_t first = 0; first < tensor.size(); first += piece) {
    values.resize(std::min(piece, tensor.size() - first));
    tensor.read(first, values);
    check_range(tensor, values);
    stored.resize(stored_size(tensor.type, std::ssize(values)));
    encode_gguf(stored.data(), tensor.type, values);
    file.write(stored);
  }
  file.write(std::string(padding_after(stored_size(tensor.type, tensor.size())), '\0'));
}

DType plain_type(GgufType type) {
  return type == GgufType::f32 ? DType::f32 : type == GgufType::f16 ? DType::f16 : DType::bf16;
}

}  // namespace

int64_t stored_size(GgufType type, int64_t count) {
  return type == GgufType::q8_0 ? count / q8_block * (size_of(DType::f16) + q8_block)
                                : count * size_of(plain_type(type));
}

void encode_gguf(char* stored, GgufType type, std::span<const float> values) {
  if (type != GgufType::q8_0)
    return encode_floats(stored, plain_type(type), values.data(), std::ssize(values));
  for (int64_t first = 0; first < std::ssize(values); first += q8_block)
    encode_q8_block(stored + stored_size(type, first), values.subspan(first, q8_block));
}

enum class GgufMetadata::Kind : uint8_t { u8 = 0, u32 = 4, i32 = 5, f32 = 6, flag = 7, text = 8, array = 9 };

void GgufMetadata::open(std::string_view key, Kind kind) {
  ++size_;
  append_text(encoded_, key);
  append(encoded_, static_cast<uint32_t>(kind));
}

void GgufMetadata::open_array(std::string_view key, Kind kind, size_t count) {
  open(key, Kind::array);
  append(encoded_, static_cast<uint32_t>(kind));
  append<uint64_t>(encoded_, count);
}

void GgufMetadata::count(std::string_view key, int64_t value) {
  YOKE_CHECK(value >= 0 && value <= UINT32_MAX);
  open(key, Kind::u32);
  append(encoded_, static_cast<uint32_t>(value));
}

void GgufMetadata::integer(std::string_view key, int32_t value) {
  open(key, Kind::i32);
  append(encoded_, value);
}

void GgufMetadata::real(std::string_view key, double value) {
  open(key, Kind::f32);
  append(encoded_, static_cast<float>(value));
}

void GgufMetadata::flag(std::string_view key, bool value) {
  open(key, Kind::flag);
  append(encoded_, value);
}

void GgufMetadata::text(std::string_view key, std::string_view value) {
  open(key, Kind::text);
  append_text(encoded_, value);
}

void GgufMetadata::bytes(std::string_view key, std::string_view values) {
  open_array(key, Kind::u8, values.size());
  encoded_ += values;
}

void GgufMetadata::integers(std::string_view key, std::span<const int32_t> values) {
  open_array(key, Kind::i32, values.size());
  for (const int32_t value : values) append(encoded_, value);
}

void GgufMetadata::reals(std::string_view key, std::span<const float> values) {
  open_array(key, Kind::f32, values.size());
  for (const float value : values) append(encoded_, value);
}

void GgufMetadata::texts(std::string_view key, std::span<const std::string> values) {
  open_array(key, Kind::text, values.size());
  for (const std::string& value : values) append_text(encoded_, value);
}

int64_t GgufTensor::size() const {
  int64_t count = 1;
  for (const int64_t dim : dims) count *= dim;
  return count;
}

void write_gguf(const Path& path, const GgufMetadata& metadata, std::span<const GgufTensor> tensors) {
  StagedFile staged(path);
  staged.file().write(header_of(metadata, tensors));
  for (const GgufTensor& tensor : tensors) write_tensor(staged.file(), tensor);
  staged.commit();
}

}  // namespace yoke
