#include <numeric>

#include "kernels/check/checks.h"
#include "kernels/dry/dry_device.h"
#include "kernels/gpu/grouped_paths.h"
#include "kernels/gpus.h"
#include "kernels/harness.h"
#include "support/support.h"

namespace yoke {
namespace {

using Form = GroupedMatmul::Form;

struct Layer {
  std::vector<int64_t> slots;
  int64_t in;
  int64_t out;
  // Columns before each matrix. Five put the harness's rows on 16 bytes, as tensor cores need.
  int64_t lead = 0;
};

// One of a layer's products, done on the test's device.
class Product {
 public:
  Product(Kernel& test, const Layer& layer, Form form, bool accumulate)
      : layer_(layer),
        form_(form),
        accumulate_(accumulate),
        offsets_(offsets_of(layer)),
        x_(test.random(offsets_.back(), layer.lead + layer.in)),
        y_(test.random(offsets_.back(), layer.lead + layer.out)),
        w_(test.random(std::ssize(layer.slots) * layer.out, layer.lead + layer.in,
                       form == Form::weight_gradient ? DType::f32 : Kernel::type())) {
    const auto used = [&](const Matrix& m) {
      return m.view().slice_cols(layer.lead, m.view().cols - layer.lead);
    };
    const GroupedMatmul product{form,
                                used(out()),
                                used(form == Form::forward ? x_ : y_),
                                used(form == Form::weight_gradient ? x_ : w_),
                                offsets_.data(),
                                std::ssize(layer.slots),
                                accumulate};
    ExpertKernels& kernels = test.kernels().experts();
    kernels.grouped_matmul(product, test.workspace(kernels.grouped_matmul_workspace(product)));
  }

  const Matrix& out() const { return form_ == Form::forward ? y_ : form_ == Form::input_gradient ? x_ : w_; }

  Values expected() const {
    const int64_t lead = layer_.lead;
    Values sums = tabulate(out().view().rows, out().view().cols,
                           [&](int64_t r, int64_t c) { return accumulate_ || c < lead ? out()(r, c) : 0; });
    for (int64_t e = 0; e < std::ssize(layer_.slots); ++e) {
      for (int64_t s = offsets_[e]; s < offsets_[e + 1]; ++s) {
        const double* x = &x_.initial().data[s * (lead + layer_.in) + lead];
        for (int64_t o = 0, row = e * layer_.out; o < layer_.out; ++o, ++row) {
          const double* w = &w_.initial().data[row * (lead + layer_.in) + lead];
          if (form_ == Form::forward) {
            sums(s, lead + o) = std::inner_product(x, x + layer_.in, w, 0.0);
          } else {
            add_multiple(&sums(form_ == Form::input_gradient ? s : row, lead), y_(s, lead + o),
                         form_ == Form::input_gradient ? w : x);
          }
        }
      }
    }
    return sums;
  }

 private:
  static std::vector<int64_t> offsets_of(const Layer& layer) {
    std::vector<int64_t> offsets(layer.slots.size() + 1);
    std::partial_sum(layer.slots.begin(), layer.slots.end(), offsets.begin() + 1);
    return offsets;
  }

  void add_multiple(double* sums, double factor, const double* row) const {
    for (int64_t i = 0; i < layer_.in; ++i) sums[i] += factor * row[i];
  }

  Layer layer_;
  Form form_;
  bool accumulate_;
  std::vector<int64_t> offsets_;
  Matrix x_, y_, w_;
};

constexpr std::pair<Form, bool> passes[] = {{Form::forward, false},
                                            {Form::input_gradient, false},
                                            {Form::weight_gradient, false},
                                            {Form::weight_gradient, true}};

TEST_P(Kernel, GroupedProductsMatchWhateverTheLoads) {
  std::vector<int64_t> sparse(258);  // More experts than one launch takes.
  sparse[1] = sparse[255] = sparse[257] = 2;
  // No slots; one token; one expert with all; uneven and odd; past a tile in each dimension.
  const Layer layers[] = {{{0, 0}, 8, 16, 5},          {{0, 1, 0, 1}, 24, 40, 5},  {{0, 70, 0}, 19, 33},
                          {{5, 0, 37, 3, 13}, 35, 17}, {{3, 0, 131}, 136, 136, 5}, {sparse, 8, 8, 5}};
  for (const Layer& layer : layers) {
    for (const auto& [form, accumulate] : passes) {
      SCOPED_TRACE(testing::Message()
                   << layer.slots.size() << " experts of " << layer.out << " x " << layer.in << ", form "
                   << static_cast<int>(form) << (accumulate ? ", adding" : ""));
      const Product product(*this, layer, form, accumulate);
      EXPECT_TRUE(matches(product.out(), product.expected(), 2e-6));
    }
  }
}

TEST_P(Kernel, GroupedProductsAreTheSameWithAnyNumberOfThreads) {
  // Threads cut the last expert into blocks, of which some have a single row. A card has no threads to vary.
  const Layer layer = device().info().on_host ? Layer{{2, 30, 193}, 100, 100} : Layer{{2, 30}, 16, 16, 5};
  std::vector<Values> alone;
  for (const int threads : {1, 16}) {
    use_threads(threads);
    for (size_t i = 0; const auto& [form, accumulate] : passes) {
      const Values found = Product(*this, layer, form, accumulate).out().read();
      if (threads == 1) alone.push_back(found);
      EXPECT_TRUE(found.data == alone[i++].data) << "pass " << i;
    }
  }
}

// A library that takes everything, and does nothing but count its calls.
class IdleLibrary final : public gpu::GroupedPath {
 public:
  explicit IdleLibrary(int& calls) : calls_(calls) {}
  std::string name() const override { return "idler"; }
  bool takes(const GroupedMatmul&) override { return true; }
  bool is_one_launch() const override { return false; }
  int64_t workspace(const GroupedMatmul&) override { return 12345; }
  void run(const GroupedMatmul&, void*) override { ++calls_; }

 private:
  int& calls_;
};

class GroupedPaths : public testing::Test {
 protected:
  GroupedPaths() { paths.insert(paths.begin(), std::make_unique<IdleLibrary>(calls)); }

  // Of shapes alone.
  static GroupedMatmul forward(int64_t experts, int64_t slots, int64_t in, int64_t out, DType type) {
    return {Form::forward,
            {nullptr, type, slots, out, out},
            {nullptr, type, slots, in, in},
            {nullptr, type, experts * out, in, in},
            nullptr,
            experts};
  }

  int calls = 0;
  std::unique_ptr<GpuDevice> device = TestGpu{"emulated", 32}.open();
  std::vector<std::unique_ptr<gpu::GroupedPath>>& paths = gpu::grouped_paths(device->backend());
};

TEST_F(GroupedPaths, SmallExpertsShareOneLaunchAndOthersGoToTheLibrary) {
  const ExpertKernels& kernels = device->kernels().experts();
  EXPECT_EQ(kernels.grouped_matmul_workspace(forward(256, 4096, 512, 512, DType::bf16)), 0);
  EXPECT_EQ(kernels.grouped_matmul_workspace(forward(8, 16384, 4096, 4096, DType::bf16)), 12345);
  EXPECT_EQ(kernels.grouped_matmul_workspace(forward(256, 4096, 512, 512, DType::f32)), 12345);
}

TEST_F(GroupedPaths, OneThatFailsItsCheckIsNamedAndLeftOut) {
  std::string faults;
  // A dense model's start leaves them alone.
  for (const Check& check : remove_failing_paths(*device, {}, false)) EXPECT_TRUE(check.ok()) << check.name;
  for (const Check& check : remove_failing_paths(*device, {}))
    faults += check.ok() ? "" : check.name + check.fault;
  EXPECT_TRUE(mentions(faults, {"grouped products by idler", "the CPU has"}));
  EXPECT_GT(calls, 0);
  ASSERT_EQ(paths.size(), 2U);
  EXPECT_EQ(paths[0]->name(), "tensor cores");
}

TEST_F(GroupedPaths, ARehearsalCountsEachSlotsProductAndAsksForTheRealWorkspace) {
  DryDevice dry(*device);
  const GroupedMatmul product = forward(4, 10, 3, 5, DType::f32);
  EXPECT_EQ(dry.kernels().experts().grouped_matmul_workspace(product), 12345);
  dry.kernels().experts().grouped_matmul(product, nullptr);
  dry.kernels().experts().grouped_matmul(
      {Form::weight_gradient, product.b, product.out, product.a, nullptr, 4}, nullptr);
  EXPECT_EQ(dry.flops(), 2 * (2 * 10 * 3 * 5));
}

}  // namespace
}  // namespace yoke
