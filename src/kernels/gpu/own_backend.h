// The backend that make_backend gives. Each of the .cu files beside it defines the members of one job.
#pragma once

#include "kernels/gpu/own_experts.h"
#include "kernels/gpu/own_kernels.h"
#include "kernels/gpu/own_scans.h"

namespace yoke::gpu {

class OwnBackend final : public Backend {
 public:
  OwnBackend(std::unique_ptr<Runtime> owned_runtime, Queue queue, const BackendOptions& options);
  ~OwnBackend() override;

  ExpertKernels& experts() override { return experts_; }
  ScanKernels& scans() override { return scans_; }

  void zero(View out) override;
  void copy(View out, View in) override;
  void add(View out, View a, View b) override;
  void rotate(View x, View table, View positions, bool inverse, View largest) override;
  void dropout(View y, View x, View addend, const Dropout& dropout, View largest) override;

  void dequantize(View out, View records) override;

  void find_largest(View largest, View x) override;
  void to_fp8(const Fp8Cast& cast) override;
  void from_fp8(View out, View codes, View scale) override;

  void sum(View total, View x) override;
  void sum_squares(View total, View x) override;
  int64_t sum_rows_workspace(View x) const override;
  void sum_rows(View sums, View x, void* workspace) override;

  void embed(View out, View table, View ids, View addend, int64_t first_id, float scale) override;
  int64_t embed_backward_workspace(View dy) const override;
  void embed_backward(View dtable, View dy, View ids, int64_t first_id, void* workspace,
                      float scale) override;

  void norm(View y, const Norm& norm) override;
  int64_t norm_backward_workspace(const Norm& norm) const override;
  void norm_backward(const NormGradients& grads, const Norm& norm, void* workspace) override;

  void activate(View y, View x, Activation f, View largest) override;
  void activate_backward(View dx, View dy, View x, Activation f, View largest) override;

  void join_latent(const LatentHeads& heads) override;
  void split_latent(const LatentHeads& heads) override;

  void merge_attention(View out, View log_sum_exp, View more, View more_log_sum_exp) override;

  void cross_entropy(View losses, View logits, View targets, float grad_scale, float cap) override;
  void summarize_logits(View summary, View logits, View targets, int64_t first_id, float cap) override;
  void cross_entropy_of_part(View losses, View logits, View summaries, View targets, int64_t first_id,
                             float grad_scale, float cap) override;

  void adamw(const Update& update, const AdamW& adamw) override;
  void sgd(const Update& update, View velocity, float momentum) override;

 private:
  static constexpr int64_t max_partial_sums = 1024;

  void add_up(View total, View x, bool squares);
  // sums += the sum of the rows that an earlier kernel's blocks left.
  void add_partial_rows(View sums, View partials);

  Queue queue_;
  OwnExperts experts_;
  OwnScans scans_;
  std::byte* partial_sums_ = nullptr;  // max_partial_sums doubles.
};

}  // namespace yoke::gpu
