#include "engine/stored_box.h"

#include <algorithm>
#include <array>

#include "base/numbers.h"
#include "kernels/fp8.h"

namespace yoke {
namespace {

std::array<float, 256> e4m3_values() {
  std::array<float, 256> values{};
  for (int code = 0; code < 256; ++code)
    values[code] = fp8::decode(static_cast<uint8_t>(code), fp8::format_of(DType::e4m3));
  return values;
}

// Columns [first, end) of one row. `codes` and `out` start at the first; `scales` are the whole row's.
void dequantize(float* out, const uint8_t* codes, int64_t first, int64_t end, const float* scales,
                int64_t block_cols) {
  static const std::array<float, 256> values = e4m3_values();
  for (int64_t col = first, block = first / block_cols; col < end; ++block) {
    const float scale = scales[block];
    for (const int64_t stop = std::min(end, (block + 1) * block_cols); col < stop; ++col)
      *out++ = values[*codes++] * scale;
  }
}

// `part` counts from the tensor's corner. The rows of `out` are `stride` apart.
void read_fp8(const StoredBox& stored, const Box& part, float* out, int64_t stride) {
  const int64_t cols = stored.box.cols;
  const BlockSize block = stored.scales.block;
  const int64_t matrix_rows = stored.tensor->shape.end()[-2];
  const auto band_of = [&](int64_t row) {
    return row / matrix_rows * ceil_div(matrix_rows, block.rows) + row % matrix_rows / block.rows;
  };
  const int64_t per_band = ceil_div(cols, block.cols);
  const int64_t first_band = band_of(part.row);
  std::vector<float> scales((band_of(part.row + part.rows - 1) + 1 - first_band) * per_band);
  stored.scales.file->read_floats(scales.data(), *stored.scales.tensor, first_band * per_band,
                                  std::ssize(scales));

  // Reading across a gap of less than a page is cheaper than a call to the system for each row.
  const int64_t at_once = cols - part.cols < 4096 ? std::clamp<int64_t>((1 << 18) / cols, 1, part.rows) : 1;
  std::vector<uint8_t> codes((at_once - 1) * cols + part.cols);
  for (int64_t done = 0; done < part.rows; done += at_once) {
    const int64_t rows = std::min(at_once, part.rows - done);
    stored.file->file().read_at(stored.tensor->offset + (part.row + done) * cols + part.col, codes.data(),
                                (rows - 1) * cols + part.cols);
    for (int64_t r = 0; r < rows; ++r) {
      dequantize(out + (done + r) * stride, codes.data() + r * cols, part.col, part.col + part.cols,
                 scales.data() + (band_of(part.row + done + r) - first_band) * per_band, block.cols);
    }
  }
}

}  // namespace

int64_t StoredBox::read_overlap(const Box& wanted, float* out) const {
  const Box part = intersection(box, wanted);
  if (part.size() == 0) return 0;
  out += (part.row - wanted.row) * wanted.cols + (part.col - wanted.col);
  const int64_t row = part.row - box.row;
  const int64_t col = part.col - box.col;

  if (scales.tensor != nullptr) {
    read_fp8(*this, {row, col, part.rows, part.cols}, out, wanted.cols);
  } else if (transposed) {
    std::vector<float> column(part.rows);
    for (int64_t c = 0; c < part.cols; ++c) {
      file->read_floats(column.data(), *tensor, (col + c) * box.rows + row, part.rows);
      for (int64_t r = 0; r < part.rows; ++r) out[r * wanted.cols + c] = column[r];
    }
  } else if (part.cols == box.cols && part.cols == wanted.cols) {
    file->read_floats(out, *tensor, row * box.cols, part.size());
  } else {
    for (int64_t r = 0; r < part.rows; ++r) {
      file->read_floats(out + r * wanted.cols, *tensor, (row + r) * box.cols + col, part.cols);
    }
  }
  return part.size();
}

}  // namespace yoke
