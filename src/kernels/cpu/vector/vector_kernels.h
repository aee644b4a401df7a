#pragma once

#include "kernels/cpu/instruction_set.h"
#include "kernels/cpu/vector/vector_experts.h"
#include "kernels/cpu/vector/vector_scans.h"
#include "kernels/cpu/workers.h"
#include "kernels/kernels.h"

namespace yoke::cpu::YOKE_ISA {

MatmulFunction packed_matmul;

class VectorKernels final : public Kernels {
 public:
  VectorKernels(Workers& workers, MatmulFunction* bf16_matmul)
      : workers_(workers),
        bf16_matmul_(bf16_matmul),
        experts_(*this, workers, bf16_matmul),
        scans_(*this, workers, bf16_matmul) {}

  ExpertKernels& experts() override { return experts_; }
  ScanKernels& scans() override { return scans_; }

  // elementwise.cpp
  void zero(View out) override;
  void copy(View out, View in) override;
  void add(View out, View a, View b) override;
  void embed(View out, View table, View ids, View addend, int64_t first_id, float scale) override;
  int64_t embed_backward_workspace(View /*dy*/) const override { return 0; }
  void embed_backward(View dtable, View dy, View ids, int64_t first_id, void* workspace,
                      float scale) override;
  void activate(View y, View x, Activation f, View largest) override;
  void activate_backward(View dx, View dy, View x, Activation f, View largest) override;
  void rotate(View x, View table, View positions, bool inverse, View largest) override;
  void dropout(View y, View x, View addend, const Dropout& dropout, View largest) override;
  void adamw(const Update& update, const AdamW& adamw) override;
  void sgd(const Update& update, View velocity, float momentum) override;

  // nf4.cpp
  void dequantize(View out, View records) override;

  // fp8.cpp
  DType fp8_type(DType wanted) const override { return wanted; }
  bool multiplies_fp8(const Matmul& /*product*/) const override { return false; }
  void find_largest(View largest, View x) override;
  void to_fp8(const Fp8Cast& cast) override;
  void from_fp8(View out, View codes, View scale) override;

  // latent.cpp
  void join_latent(const LatentHeads& heads) override;
  void split_latent(const LatentHeads& heads) override;

  // reductions.cpp
  void sum(View total, View x) override;
  void sum_squares(View total, View x) override;
  int64_t sum_rows_workspace(View x) const override;
  void sum_rows(View sums, View x, void* workspace) override;
  void norm(View y, const Norm& norm) override;
  int64_t norm_backward_workspace(const Norm& norm) const override;
  void norm_backward(const NormGradients& grads, const Norm& norm, void* workspace) override;

  // cross_entropy.cpp
  void cross_entropy(View losses, View logits, View targets, float grad_scale, float cap) override;
  void summarize_logits(View summary, View logits, View targets, int64_t first_id, float cap) override;
  void cross_entropy_of_part(View losses, View logits, View summaries, View targets, int64_t first_id,
                             float grad_scale, float cap) override;

  // matmul.cpp
  int64_t matmul_workspace(const Matmul& /*product*/) const override { return 0; }
  void matmul(const Matmul& product, void* workspace) override;

  // attention.cpp and attention_backward.cpp
  int64_t attention_workspace(const Attention& attention, bool backward) const override;
  void attention(const Attention& attention, void* workspace) override;
  void attention_backward(const AttentionGradients& grads, const Attention& attention,
                          void* workspace) override;
  bool attention_notes_largest(const Attention& /*attention*/, bool /*backward*/) const override {
    return false;
  }
  void merge_attention(View out, View log_sum_exp, View more, View more_log_sum_exp) override;

 private:
  Workers& workers_;
  MatmulFunction* bf16_matmul_;  // May be null.
  VectorExperts experts_;
  VectorScans scans_;
};

}  // namespace yoke::cpu::YOKE_ISA
