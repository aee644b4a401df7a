// What libyoke_nccl.so and libyoke_rccl.so give to yoke. They are apart from the kernels' modules, so that
// one card needs neither library, and like those they are built from headers alone.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "comm/group.h"
#include "kernels/gpu/runtime.h"

namespace yoke::nccl {

// What a fabric needs of its process.
struct Host {
  gpu::Runtime* runtime = nullptr;
  int rank = 0;
  int ranks = 1;
  bool deterministic = false;
  // Returns the first member's text. Only the members call it.
  std::function<std::string(std::span<const int> members, const std::string& text)> broadcast;
  // Called from any thread, before collectives are aborted: whatever waits for them must fail with `reason`.
  std::function<void(const std::string& reason)> spoil;
  // Called from another thread if the fabric is still open `patience` after that. It ends the process.
  std::function<void(const std::string& reason)> give_up;
  std::chrono::milliseconds patience = std::chrono::seconds(10);
};

class Module {
 public:
  virtual ~Module() = default;
  // Its failures, and those of its groups, are std::runtime_errors with the library's own words.
  virtual std::shared_ptr<Fabric> open(Host host) const = 0;
};

// Raised with every change to this header, group.h or runtime.h.
constexpr int module_interface = 3;

}  // namespace yoke::nccl

// The module's one export. Null if it was built for another interface.
extern "C" [[gnu::visibility("default")]] const yoke::nccl::Module* yoke_nccl_module(int interface);
