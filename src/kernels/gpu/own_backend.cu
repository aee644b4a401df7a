#include <stdexcept>

#include "kernels/gpu/own_backend.h"

namespace yoke::gpu {

std::byte* allocate_scratch(Runtime& runtime, int64_t bytes) {
  std::byte* const data = runtime.allocate(bytes);
  if (data == nullptr) {
    throw std::runtime_error(
        "The card has no free memory. Stop the programs that use it, or choose another.");
  }
  runtime.note_tensor(data, bytes);
  return data;
}

OwnBackend::OwnBackend(std::unique_ptr<Runtime> owned_runtime, Queue queue, const BackendOptions& options)
    : Backend(std::move(owned_runtime), options),
      queue_(queue),
      experts_(*this, queue),
      scans_(*this, queue) {
  matmul_paths.push_back(make_portable_matmul(queue, runtime().card()));
  attention_paths = make_own_attention(queue, runtime().card(), options);
  partial_sums_ = allocate_scratch(runtime(), max_partial_sums * sizeof(double));
}

OwnBackend::~OwnBackend() { runtime().free(partial_sums_); }

std::unique_ptr<Backend> make_backend(std::unique_ptr<Runtime> runtime, Queue queue,
                                      const BackendOptions& options) {
  return std::make_unique<OwnBackend>(std::move(runtime), queue, options);
}

}  // namespace yoke::gpu
