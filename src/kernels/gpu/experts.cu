// Chooses how a card does a grouped product.
#include <stdexcept>

#include "kernels/expert_products.h"
#include "kernels/gpu/own_experts.h"
#include "kernels/gpu/own_kernels.h"

namespace yoke::gpu {
namespace {

// A library's kernels are faster than ours once a single expert keeps the whole card busy, and for much
// longer than a launch takes. These are estimates of where that starts, for each multiprocessor.
constexpr double large_outputs = 2 * 128 * 128;
constexpr double large_flops = 2e8;

bool has_large_experts(const GroupedMatmul& p, const Card& card) {
  const auto shares = static_cast<double>(p.experts * card.multiprocessors);
  return static_cast<double>(p.out.size()) >= large_outputs * shares &&
         2 * static_cast<double>(p.a.size()) * static_cast<double>(p.out.cols) >= large_flops * shares;
}

class ExpertByExpert final : public GroupedPath {
 public:
  ExpertByExpert(std::unique_ptr<MatmulPath> path, Queue queue, const Card& card)
      : path_(std::move(path)), portable_(make_portable_matmul(queue, card)) {}

  std::string name() const override { return path_->name(); }
  bool takes(const GroupedMatmul& product) override { return path_->takes(example_of(product)); }
  bool is_one_launch() const override { return false; }
  int64_t workspace(const GroupedMatmul& product) override { return path_->workspace(example_of(product)); }

  void run(const GroupedMatmul& product, void* workspace) override {
    for (int64_t e = 0; e < product.experts; ++e) {
      const int64_t slots = product.offsets[e + 1] - product.offsets[e];
      if (slots == 0 && (product.form != GroupedMatmul::Form::weight_gradient || product.accumulate))
        continue;
      // The libraries take no empty sums.
      (slots == 0 ? portable_ : path_)
          ->run(product_of_slots(product, e, product.offsets[e], slots), workspace);
    }
  }

 private:
  // With two rows, so that the strides count in its alignment.
  static Matmul example_of(const GroupedMatmul& product) { return product_of_slots(product, 0, 0, 2); }

  std::unique_ptr<MatmulPath> path_;
  std::unique_ptr<MatmulPath> portable_;
};

}  // namespace

std::unique_ptr<GroupedPath> make_expert_by_expert(std::unique_ptr<MatmulPath> path, Queue queue,
                                                   const Card& card) {
  return std::make_unique<ExpertByExpert>(std::move(path), queue, card);
}

OwnExperts::OwnExperts(Backend& backend, Queue queue)
    : runtime_(backend.runtime()),
      queue_(queue),
      listed_picks_(allocate_scratch(runtime_, max_listed_picks * sizeof(int32_t))) {
  const Card& card = runtime_.card();
  paths.push_back(make_grouped_tensor_cores(queue, card));
  paths.push_back(make_expert_by_expert(make_portable_matmul(queue, card), queue, card));
}

OwnExperts::~OwnExperts() { runtime_.free(listed_picks_); }

GroupedPath& OwnExperts::path_for(const GroupedMatmul& product) const {
  if (!has_large_experts(product, runtime_.card())) {
    for (const auto& path : paths) {
      if (path->is_one_launch() && path->takes(product)) return *path;
    }
  }
  for (const auto& path : paths) {
    if (path->takes(product)) return *path;
  }
  throw std::runtime_error("No grouped product that works on this card takes this shape. Run `yoke doctor`.");
}

int64_t OwnExperts::grouped_matmul_workspace(const GroupedMatmul& product) const {
  return product.out.size() == 0 ? 0 : path_for(product).workspace(product);
}

void OwnExperts::grouped_matmul(const GroupedMatmul& product, void* workspace) {
  if (product.out.size() > 0) path_for(product).run(product, workspace);
}

}  // namespace yoke::gpu
