#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "tensor/device.h"
#include "tensor/view.h"

namespace yoke {

struct TapeNode;

// A cheap handle on a contiguous matrix. Its memory returns to the device's pool with the last handle.
class Tensor {
 public:
  Tensor() = default;
  static Tensor empty(Device& device, int64_t rows, int64_t cols, DType dtype);
  // It has no memory, and is false.
  static Tensor shape_only(int64_t rows, int64_t cols, DType dtype);

  explicit operator bool() const { return memory_ != nullptr; }
  Device& device() const;
  int64_t rows() const { return view_.rows; }
  int64_t cols() const { return view_.cols; }
  int64_t size() const { return view_.size(); }
  int64_t bytes() const { return size() * size_of(dtype()); }
  DType dtype() const { return view_.dtype; }
  // A default View for a default Tensor. Offloading moves the memory, so a tape keeps tensors, never views.
  View view() const {
    View view = view_;
    if (memory_) view.data = address();
    return view;
  }

  // The elements from `first` on as another matrix, on the same memory and outside any tape.
  Tensor part(int64_t first, int64_t rows, int64_t cols) const;
  // Whether no other handle can see this memory, so that it may be overwritten.
  bool is_exclusive() const { return memory_.use_count() == 1; }

  void upload(const void* host) const { device().upload(address(), host, bytes()); }
  template <class T>
  std::vector<T> download() const {
    std::vector<T> host(bytes() / sizeof(T));
    device().download(host.data(), address(), bytes());
    return host;
  }

  // Set on a tensor that needs a gradient; see tape.h.
  std::shared_ptr<TapeNode> node;
  // Set where the kernel that wrote the values noted their largest magnitude; see ops/largest.h.
  std::shared_ptr<const Tensor> largest;

 private:
  friend class Offloaded;
  struct Memory;
  std::byte* address() const;

  std::shared_ptr<Memory> memory_;
  int64_t offset_ = 0;  // In bytes.
  View view_;           // Without its address.
};

inline Tensor empty_like(const Tensor& x) { return Tensor::empty(x.device(), x.rows(), x.cols(), x.dtype()); }

// Scratch for one kernel. Work on a device is ordered, so the memory may go as soon as the kernel is queued.
class Workspace {
 public:
  Workspace(Device& device, int64_t bytes);
  void* data() const { return memory_.view().data; }

 private:
  Tensor memory_;
};

}  // namespace yoke
