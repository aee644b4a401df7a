#include "kernels/fp8.h"

#include <cmath>
#include <fstream>
#include <sstream>

#include "kernels/check/probe.h"
#include "kernels/harness.h"
#include "support/support.h"
#include "tensor/tensor.h"

namespace yoke {
namespace {

constexpr DType fp8_types[] = {DType::e4m3, DType::e5m2, DType::e4m3_fnuz, DType::e5m2_fnuz};

std::vector<uint32_t> next_line(std::istream& file) {
  std::string line;
  std::getline(file, line);
  std::istringstream words(line);
  std::vector<uint32_t> numbers;
  for (uint32_t number = 0; words >> std::hex >> number;) numbers.push_back(number);
  return numbers;
}

bool same(float a, float b) {
  return std::isnan(a) ? std::isnan(b) : std::bit_cast<uint32_t>(a) == std::bit_cast<uint32_t>(b);
}

// scripts/make_fp8_golden.py describes the file.
TEST(Fp8, ConversionsEqualPyTorchs) {
  std::ifstream file(source_path("tests/kernels/fp8_golden.txt"));
  for (const DType type : fp8_types) {
    SCOPED_TRACE(name_of(type));
    const fp8::Format format = fp8::format_of(type);
    const std::vector<uint32_t> values = next_line(file);
    const std::vector<uint32_t> runs = next_line(file);
    for (int code = 0; code < 256; ++code)
      EXPECT_PRED2(same, fp8::decode(code, format), std::bit_cast<float>(values.at(code))) << code;
    size_t run = 0;
    for (uint32_t high = 0; high < 1 << 16; ++high) {
      for (const uint32_t bits : {high << 16, high << 16 | 1, high << 16 | 0xffff}) {
        if (run + 2 < runs.size() && runs[run + 2] == bits) run += 2;
        ASSERT_EQ(fp8::encode(std::bit_cast<float>(bits), format), runs.at(run + 1)) << std::hex << bits;
      }
    }
  }
}

TEST(Fp8, TheScaleIsTheLeastPowerOfTwoThatFits) {
  const auto scale = [](float largest, DType type) {
    return fp8::scale_for(std::bit_cast<uint32_t>(largest), fp8::format_of(type));
  };
  EXPECT_EQ(scale(448, DType::e4m3), 1);
  EXPECT_EQ(scale(450, DType::e4m3), 2);
  EXPECT_EQ(scale(224, DType::e4m3), 0.5);
  EXPECT_EQ(scale(241, DType::e4m3_fnuz), 2);
  EXPECT_EQ(scale(1, DType::e5m2), 0x1p-15F);
  EXPECT_EQ(scale(0, DType::e5m2_fnuz), 0x1p-100F);
}

struct Casting {
  std::vector<uint8_t> codes;
  std::vector<uint8_t> transposed;
  std::vector<BFloat16> widened;
  float scale;
};

Casting cast(Device& device, const std::vector<BFloat16>& values, int64_t cols, DType type) {
  const int64_t rows = std::ssize(values) / cols;
  const Tensor x = Tensor::empty(device, rows, cols, DType::bf16);
  const Tensor codes = Tensor::empty(device, rows, cols, type);
  const Tensor transposed = Tensor::empty(device, cols, rows, type);
  const Tensor scale = Tensor::empty(device, 1, 1, DType::f32);
  x.upload(values.data());
  // Only one of these is raised, as where each of three ranks has a part of a tensor.
  const Tensor largest = Tensor::empty(device, 1, 3, DType::f32);
  device.kernels().zero(largest.view());
  device.kernels().find_largest(largest.view().slice_cols(1, 1), x.view());
  device.kernels().to_fp8({codes.view(), transposed.view(), scale.view(), x.view(), largest.view()});
  device.kernels().from_fp8(x.view(), codes.view(), scale.view());
  return {codes.download<uint8_t>(), transposed.download<uint8_t>(), x.download<BFloat16>(),
          scale.download<float>()[0]};
}

// Every bf16 value of 36 binades, with either sign: more than the widest format spans.
TEST_P(Kernel, Fp8CastsRoundEveryValueAsTheDefinitionDoes) {
  if (type() != DType::bf16) return;
  constexpr uint16_t largest = 0x3c60;  // 1.75 / 128.
  for (const DType format_type : fp8_types) {
    const fp8::Format format = fp8::format_of(format_type);
    for (const auto& [rows, cols] : {Shape{72, 136}, Shape{131, 75}}) {
      std::vector<BFloat16> values(rows * cols);
      for (int i = 0; i < std::ssize(values); ++i)
        values.end()[-1 - i].bits = i < 2 * 36 * 128 ? (largest - i / 2) | (i % 2) << 15 : (i % 2) << 15;
      const Casting got = cast(device(), values, cols, format_type);
      ASSERT_EQ(got.scale, fp8::scale_for(uint32_t{largest} << 16, format));
      for (int64_t i = 0; i < rows * cols; ++i) {
        const uint8_t code = fp8::encode(to_float(values[i]) / got.scale, format);
        ASSERT_EQ(got.codes[i], code) << name_of(format_type) << " " << i;
        ASSERT_EQ(got.transposed[i % cols * rows + i / cols], code) << i;
        ASSERT_EQ(to_float(got.widened[i]), fp8::decode(code, format) * got.scale) << i;
      }
    }
  }
}

TEST_P(Kernel, Fp8KeepsZerosAndPassesOnWhatIsNotFinite) {
  if (type() != DType::bf16) return;
  for (const DType format : fp8_types) {
    for (const float odd : {0.0F, INFINITY, NAN}) {
      std::vector<BFloat16> values(15);
      values[7] = to_bf16(odd);
      for (const BFloat16 value : cast(device(), values, 5, format).widened)
        EXPECT_PRED2(same, to_float(value), odd == 0 ? 0 : NAN);
    }
    EXPECT_TRUE(cast(device(), {}, 8, format).codes.empty());
  }
}

// Gives `write` a fresh `largest`, and expects there what the host then finds in `written`.
void expect_largest(Probe& p, const char* kernel, View written, FunctionRef<void(View largest)> write) {
  const View largest = p.zeros(1, 1, DType::f32);
  write(largest);
  p.expect(written);
  float expected = 0;
  for (const float value : p.results().back()) expected = std::max(expected, std::fabs(value));
  p.expect(largest);
  EXPECT_EQ(p.results().back()[0], expected) << kernel << ", " << written.rows << " x " << written.cols;
}

TEST_P(Kernel, Fp8KernelsNoteTheLargestMagnitudeThatTheyWrite) {
  if (type() != DType::bf16) return;
  Probe p(device(), type());
  Kernels& k = kernels();
  for (const Shape shape : {Shape{1, 2}, {5, 6}, {37, 64}, {2, 8210}}) {
    const int64_t rows = shape.rows;
    const int64_t cols = shape.cols;
    const View x = p.random(rows, cols);
    const View y = p.random(rows, cols);
    const View both = p.random(rows, 2 * cols);
    expect_largest(p, "search", x, [&](View largest) { k.find_largest(largest, x); });
    Norm norm{.x = x,
              .gain = p.random(1, cols),
              .bias = p.random(1, cols),
              .centred = true,
              .eps = 1e-5F,
              .stats = p.zeros(rows, 2, DType::f32),
              .gain_offset = 1};
    expect_largest(p, "norm", y, [&](View largest) {
      norm.largest = largest;
      k.norm(y, norm);
    });
    expect_largest(p, "norm's backward", y, [&](View largest) {
      k.norm_backward({.dx = y, .dy = y, .addend = x, .largest = largest}, norm,
                      p.workspace(k.norm_backward_workspace(norm)));
    });
    for (const View in : {x, both}) {
      expect_largest(p, "activation", y, [&](View largest) { k.activate(y, in, Activation::silu, largest); });
      expect_largest(p, "activation's backward", in,
                     [&](View largest) { k.activate_backward(in, y, in, Activation::silu, largest); });
    }
    const View places = p.integers(rows, [](int64_t i) { return static_cast<int32_t>(i); });
    for (const float rate : {0.0F, 0.3F})
      expect_largest(p, "dropout", y, [&](View largest) { k.dropout(y, x, {}, {rate, 7, places}, largest); });
    expect_largest(p, "rotation", y, [&](View largest) {
      k.rotate(y, p.random(rows, cols, DType::f32), places, true, largest);
    });
  }
}

// Heads of 24 go to a card's tensor cores, and those of 5 to its plain kernel.
TEST_P(Kernel, Fp8AttentionNotesItsLargestMagnitudesWhereItSaysSo) {
  if (type() != DType::bf16) return;
  constexpr int64_t tokens = 21;
  Probe p(device(), type());
  for (const int64_t dim : {24, 5}) {
    Attention a{.q = p.random(tokens, 2 * dim),
                .k = p.random(tokens, dim),
                .v = p.random(tokens, dim),
                .starts = p.integers(tokens, [](int64_t) { return 0; }),
                .heads = 2,
                .kv_heads = 1,
                .head_dim = dim,
                .longest_document = tokens,
                .scale = 0.3F,
                .out = p.random(tokens, 2 * dim),
                .log_sum_exp = p.zeros(2, tokens, DType::f32)};
    if (device().info().kind != "emulated" && !kernels().attention_notes_largest(a, true)) continue;
    ASSERT_TRUE(kernels().attention_notes_largest(a, false) && kernels().attention_notes_largest(a, true));
    expect_largest(p, "attention", a.out, [&](View largest) {
      a.largest = largest;
      kernels().attention(a, p.workspace(kernels().attention_workspace(a, false)));
    });
    const View turned = p.random(tokens, 3 * dim);
    const AttentionGradients grads{turned.slice_cols(0, 2 * dim), turned.slice_cols(2 * dim, dim),
                                   p.random(tokens, dim), p.random(tokens, 2 * dim),
                                   p.zeros(1, 2, DType::f32)};
    kernels().attention_backward(grads, a, p.workspace(kernels().attention_workspace(a, true)));
    expect_largest(p, "dq and dk", turned,
                   [&](View largest) { kernels().copy(largest, grads.largest.slice_cols(0, 1)); });
    expect_largest(p, "dv", grads.dv,
                   [&](View largest) { kernels().copy(largest, grads.largest.slice_cols(1, 1)); });
  }
}

}  // namespace
}  // namespace yoke
