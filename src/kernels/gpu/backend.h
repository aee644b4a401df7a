// What a GPU module gives to yoke. A module is built from this folder, kernels/kernels.h and the few headers
// that that includes, with no library but the vendor's, so that a site can build one with a bare compiler.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "kernels/gpu/runtime.h"
#include "kernels/kernels.h"

namespace yoke::gpu {

// One way to multiply. `takes` and `workspace` read shapes, types and alignment, never data: a rehearsal
// calls them with addresses that lead nowhere. No dimension of `out` is empty.
class MatmulPath {
 public:
  virtual ~MatmulPath() = default;
  virtual std::string name() const = 0;
  virtual bool takes(const Matmul& product) = 0;
  virtual int64_t workspace(const Matmul& product) = 0;
  virtual void run(const Matmul& product, void* workspace) = 0;
};

// One way to attend, under the same rules. The backward pass of one may follow the forward pass of another.
class AttentionPath {
 public:
  virtual ~AttentionPath() = default;
  virtual std::string name() const = 0;
  // Whether it is only for checking against and falling back on, and so never worth timing.
  virtual bool is_last_resort() const { return false; }
  virtual bool notes_largest() const { return false; }
  virtual bool takes(const Attention& attention, bool backward) = 0;
  virtual int64_t workspace(const Attention& attention, bool backward) = 0;
  virtual void forward(const Attention& attention, void* workspace) = 0;
  virtual void backward(const AttentionGradients& grads, const Attention& attention, void* workspace) = 0;
};

struct BackendOptions {
  int card = 0;
  // Leaves out every path and every choice by timing that could make two runs differ.
  bool deterministic = false;
};

// A card with its kernels. Products go to the first path that takes them. Attention goes to the fastest,
// found by timing the first call of each shape.
class Backend : public Kernels {
 public:
  Runtime& runtime() const { return *runtime_; }
  bool deterministic() const { return deterministic_; }

  // Best first. yoke removes those that fail its checks before any other use.
  std::vector<std::unique_ptr<MatmulPath>> matmul_paths;
  std::vector<std::unique_ptr<AttentionPath>> attention_paths;
  // For people: "cuBLASLt 13.1.0", or "cuDNN: not used: libcudnn.so.9 is missing".
  std::vector<std::string> libraries;
  // Optional, for a graph: on the device. Each time a cross-entropy kernel runs, it multiplies `grad_scale`.
  const float* late_loss_scale = nullptr;

  ~Backend() override;

  int64_t matmul_workspace(const Matmul& product) const final;
  void matmul(const Matmul& product, void* workspace) final;
  int64_t attention_workspace(const Attention& attention, bool backward) const final;
  void attention(const Attention& attention, void* workspace) final;
  void attention_backward(const AttentionGradients& grads, const Attention& attention, void* workspace) final;
  bool attention_notes_largest(const Attention& attention, bool backward) const final;
  DType fp8_type(DType wanted) const final;
  bool multiplies_fp8(const Matmul& product) const final;
  // For a card whose fp8 products fail their check.
  void forgo_fp8_products() { allows_fp8_ = false; }

 protected:
  Backend(std::unique_ptr<Runtime> runtime, const BackendOptions& options);

 private:
  MatmulPath& path_for(const Matmul& product) const;
  std::vector<AttentionPath*> candidates(const Attention& attention, bool backward) const;
  void attend(const AttentionGradients* grads, const Attention& attention, void* workspace);

  std::unique_ptr<Runtime> runtime_;
  bool deterministic_;
  bool allows_fp8_ = true;
  Event start_;
  Event stop_;
  std::map<std::vector<int64_t>, AttentionPath*> fastest_;
};

class Module {
 public:
  virtual ~Module() = default;
  // The cards that this process may use. With none, it throws a std::runtime_error that says why.
  virtual std::vector<Card> cards() const = 0;
  // "CUDA driver 13.0, runtime 13.0".
  virtual std::string driver() const = 0;
  virtual std::unique_ptr<Backend> open(const BackendOptions& options) const = 0;
};

// Raised with every change to this header, runtime.h, kernels.h, experts.h or scans.h.
constexpr int module_interface = 6;

}  // namespace yoke::gpu

// A module's one export. Null if it was built for another interface.
extern "C" [[gnu::visibility("default")]] const yoke::gpu::Module* yoke_gpu_module(int interface);
