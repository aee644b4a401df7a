#include "kernels/gpu/backend.h"

#include <algorithm>
#include <stdexcept>

namespace yoke::gpu {
namespace {

constexpr int timed_calls = 3;

}  // namespace

Backend::Backend(std::unique_ptr<Runtime> runtime, const BackendOptions& options)
    : runtime_(std::move(runtime)),
      deterministic_(options.deterministic),
      start_(runtime_->make_event()),
      stop_(runtime_->make_event()) {}

// The paths hold handles on the runtime's streams, so they go first.
Backend::~Backend() {
  matmul_paths.clear();
  attention_paths.clear();
}

MatmulPath& Backend::path_for(const Matmul& product) const {
  for (const auto& path : matmul_paths) {
    if (path->takes(product)) return *path;
  }
  throw std::runtime_error("No matrix product that works on this card takes this shape. Run `yoke doctor`.");
}

int64_t Backend::matmul_workspace(const Matmul& product) const {
  return product.out.size() == 0 ? 0 : path_for(product).workspace(product);
}

void Backend::matmul(const Matmul& product, void* workspace) {
  if (product.out.size() > 0) path_for(product).run(product, workspace);
}

// The MI300 family has the FNUZ types. Later cards have the OCP's, as NVIDIA's do.
DType Backend::fp8_type(DType wanted) const {
  if (!runtime_->card().architecture.starts_with("gfx94")) return wanted;
  return wanted == DType::e4m3 ? DType::e4m3_fnuz : DType::e5m2_fnuz;
}

bool Backend::multiplies_fp8(const Matmul& product) const {
  // An MI200 has no fp8, and its library may abort at the mere mention of those types.
  if (runtime_->card().architecture.starts_with("gfx90")) return false;
  return allows_fp8_ && product.out.size() > 0 &&
         std::ranges::any_of(matmul_paths, [&](const auto& path) { return path->takes(product); });
}

std::vector<AttentionPath*> Backend::candidates(const Attention& attention, bool backward) const {
  std::vector<AttentionPath*> paths;
  for (const auto& path : attention_paths) {
    if (!paths.empty() && (deterministic_ || path->is_last_resort())) continue;
    if (path->takes(attention, backward)) paths.push_back(path.get());
  }
  if (paths.empty())
    throw std::runtime_error(
        "No attention kernel that works on this card takes this shape. Run `yoke doctor`.");
  return paths;
}

// The largest, so that the memory of a step does not depend on a timing.
int64_t Backend::attention_workspace(const Attention& attention, bool backward) const {
  int64_t bytes = 0;
  if (attention.q.size() == 0) return bytes;
  for (AttentionPath* path : candidates(attention, backward))
    bytes = std::max(bytes, path->workspace(attention, backward));
  return bytes;
}

// Of all the candidates, for the same reason.
bool Backend::attention_notes_largest(const Attention& attention, bool backward) const {
  return attention.q.size() > 0 &&
         std::ranges::all_of(candidates(attention, backward), &AttentionPath::notes_largest);
}

void Backend::attention(const Attention& attention, void* workspace) {
  attend(nullptr, attention, workspace);
}

void Backend::attention_backward(const AttentionGradients& grads, const Attention& attention,
                                 void* workspace) {
  attend(&grads, attention, workspace);
}

void Backend::attend(const AttentionGradients* grads, const Attention& a, void* workspace) {
  if (a.q.size() == 0) return;
  const bool backward = grads != nullptr;
  const auto run = [&](AttentionPath* path) {
    backward ? path->backward(*grads, a, workspace) : path->forward(a, workspace);
  };
  const std::vector<AttentionPath*> paths = candidates(a, backward);
  if (paths.size() == 1) return run(paths[0]);

  AttentionPath*& fastest =
      fastest_[{backward, static_cast<int64_t>(a.q.dtype), a.q.rows, a.k.rows, a.heads, a.kv_heads,
                a.head_dim, a.value_dim(), a.window, a.longest_document, a.lag > 0, a.soft_cap != 0}];
  if (std::find(paths.begin(), paths.end(), fastest) == paths.end()) {
    // Attention only overwrites its outputs, so it can be repeated. A path's first call may compile.
    double least = 0;
    for (AttentionPath* path : paths) {
      run(path);
      runtime_->record(start_, Stream::compute);
      for (int i = 0; i < timed_calls; ++i) run(path);
      runtime_->record(stop_, Stream::compute);
      runtime_->synchronize(stop_);
      const double seconds = runtime_->seconds_between(start_, stop_);
      if (path != paths[0] && seconds >= least) continue;
      least = seconds;
      fastest = path;
    }
  }
  run(fastest);
}

}  // namespace yoke::gpu
