// How a module is put together: a runtime, yoke's own kernels, and then the vendor's paths in front of them.
#pragma once

#include "kernels/gpu/backend.h"
#include "kernels/gpu/dialect.h"

namespace yoke::gpu {

// With the paths of the two functions below.
std::unique_ptr<Backend> make_backend(std::unique_ptr<Runtime> runtime, Queue queue,
                                      const BackendOptions& options);

// For a backend to keep, and to free.
std::byte* allocate_scratch(Runtime& runtime, int64_t bytes);

// Takes every product but those in fp8.
std::unique_ptr<MatmulPath> make_portable_matmul(Queue queue, const Card& card);
// Best first. The last takes every case.
std::vector<std::unique_ptr<AttentionPath>> make_own_attention(Queue queue, const Card& card,
                                                               const BackendOptions& options);

}  // namespace yoke::gpu
