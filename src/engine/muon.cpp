#include "engine/muon.h"

#include <algorithm>
#include <span>
#include <utility>

#include "ops/common.h"
#include "optim/muon.h"

namespace yoke {
namespace {

void advance_slice(const ParamStore& params, const ParamStore::Slice& slice, Update update,
                   const OptimizerSettings& settings) {
  Device& device = params.device();
  const Tensor stored = params.stored(muon_momentum_state, slice);
  const bool is_offloaded = &stored.device() != &device;
  const int64_t most = is_offloaded ? 4 * transfer_elements : stored.size();
  for (int64_t first = 0; first < stored.size(); first += most) {
    const int64_t size = std::min(most, stored.size() - first);
    const Tensor home = stored.part(first, 1, size);
    const Tensor momentum = is_offloaded ? Tensor::empty(device, 1, size, DType::f32) : home;
    if (is_offloaded) device.await(device.copy_in(momentum.view().data, home.view().data, home.bytes()));
    update.grads = params.gradient(slice).part(first, 1, size).view();
    advance_momentum(device.kernels(), momentum.view(), update, settings);
    if (is_offloaded) device.await(device.copy_out(home.view().data, momentum.view().data, home.bytes()));
  }
}

// One matrix, and this tensor rank's part of it, which is one run of its bucket.
struct Matrix {
  const Bucket* bucket = nullptr;
  const ParamSpec* spec = nullptr;
  int64_t rows = 0;
  std::vector<BucketPlan::Piece> pieces;  // Boxes count from the matrix's corner, and offsets from `begin`.
  int64_t begin = 0;
  int64_t size = 0;

  // A default View if this rank's shard has none of it.
  View in_shard() const {
    const auto [offset, count] = bucket->in_shard(begin, begin + size);
    return count > 0 ? bucket->own_grads().part(offset, 1, count).view() : View{};
  }
  // Where a shard rank's elements begin among the `size`, and their number.
  std::pair<int64_t, int64_t> share_of(int shard) const {
    const int64_t each = bucket->own_grads().size();
    const int64_t first = std::clamp<int64_t>(shard * each - begin, 0, size);
    return {first, std::clamp<int64_t>((shard + 1) * each - begin, 0, size) - first};
  }
};

void add_matrices(std::vector<Matrix>& matrices, const Bucket& bucket, const BucketPlan::Member& member) {
  const ParamSpec& spec = member.parameter->spec;
  int64_t row = 0;
  for (const HfPart& part : spec.hf_parts) {
    Matrix matrix{.bucket = &bucket, .spec = &spec, .rows = part.rows};
    for (const BucketPlan::Piece& piece : member.pieces) {
      Box box = intersection(piece.box, {row, 0, part.rows, spec.cols});
      if (box.rows == 0) continue;
      if (matrix.pieces.empty()) matrix.begin = piece.offset + (box.row - piece.box.row) * box.cols;
      box.row -= row;
      matrix.pieces.push_back({box, matrix.size, piece.copies});
      matrix.size += box.size();
    }
    if (matrix.size > 0) matrices.push_back(std::move(matrix));  // Otherwise it is another rank's expert.
    row += part.rows;
  }
}

// In the same order on all shard and tensor ranks. Those of equal size come together, so that the ranks of a
// round have equal work.
std::vector<Matrix> list_matrices(const ParamStore& params, bool experts) {
  std::vector<Matrix> matrices;
  for (const Bucket* bucket : params.trained_buckets()) {
    for (const BucketPlan::Member& member : bucket->plan().members) {
      const ParamSpec& spec = member.parameter->spec;
      if (takes_muon(spec) && (spec.split == Split::experts) == experts)
        add_matrices(matrices, *bucket, member);
    }
  }
  std::ranges::stable_sort(matrices, std::greater(), [](const Matrix& m) { return m.rows * m.spec->cols; });
  return matrices;
}

bool holds_experts(const Bucket& bucket) {
  return bucket.plan().members.front().parameter->spec.split == Split::experts;
}

// Shard ranks take the matrices in rounds, one each, and replicas take the rounds in turn. The other replicas
// leave zeros.
class Rounds {
 public:
  Rounds(Device& device, const Mesh& mesh, bool experts, DType precision, const OptimizerSettings& settings)
      : device_(device),
        mesh_(mesh),
        shards_(mesh[experts ? Axis::expert_shards : Axis::shards]),
        replicas_(mesh[experts ? Axis::expert_replicas : Axis::replicas]),
        precision_(precision),
        settings_(settings) {}

  void run(std::span<const Matrix> matrices) const {
    for (int turn = 0; !matrices.empty(); turn = (turn + 1) % replicas_.size()) {
      const std::span<const Matrix> round = matrices.first(std::min<size_t>(shards_.size(), matrices.size()));
      matrices = matrices.subspan(round.size());
      turn == replicas_.rank() ? run_round(round) : skip_round(round);
    }
  }

 private:
  void skip_round(std::span<const Matrix> round) const {
    for (const Matrix& matrix : round) {
      if (const View grads = matrix.in_shard()) device_.kernels().zero(grads);
    }
  }

  void run_round(std::span<const Matrix> round) const {
    const int rank = shards_.rank();
    std::vector<Group::Message> in_shard;  // This rank's gradients, by the rank whose turn they are.
    View own_in_shard;
    for (int peer = 0; peer < std::ssize(round); ++peer) {
      const View grads = round[peer].in_shard();
      if (!grads) continue;
      if (peer == rank) {
        own_in_shard = grads;
      } else {
        in_shard.push_back({peer, grads});
      }
    }

    const bool has_turn = rank < std::ssize(round);
    Tensor part = has_turn ? Tensor::empty(device_, 1, round[rank].size, DType::f32) : Tensor();
    const auto in_part = [&](int peer) {
      const auto [first, size] = round[rank].share_of(peer);
      return part.view().slice_cols(first, size);
    };
    const auto others_in_part = [&] {
      std::vector<Group::Message> messages;
      for (int peer = 0; has_turn && peer < shards_.size(); ++peer) {
        if (peer != rank && in_part(peer).size() > 0) messages.push_back({peer, in_part(peer)});
      }
      return messages;
    };

    shards_.wait(shards_.exchange(in_shard, others_in_part()));
    if (own_in_shard) device_.kernels().copy(in_part(rank), own_in_shard);
    if (has_turn) part = update_of(round[rank], std::exchange(part, {}));
    if (own_in_shard) device_.kernels().copy(own_in_shard, in_part(rank));
    shards_.wait(shards_.exchange(others_in_part(), in_shard));
  }

  // From this tensor rank's part of the direction to its part of the update, each as one row.
  Tensor update_of(const Matrix& matrix, Tensor part) const {
    const ParamSpec& spec = *matrix.spec;
    const float gain = spec.hf_transposed ? muon_gain(spec.cols, matrix.rows, settings_)
                                          : muon_gain(matrix.rows, spec.cols, settings_);
    Group& tensor = mesh_[Axis::tensor];
    if (tensor.size() == 1 || spec.split == Split::none || spec.split == Split::experts) {
      Tensor whole = std::exchange(part, {}).part(0, matrix.rows, spec.cols);
      return orthogonalize(std::move(whole), gain, precision_, settings_).part(0, 1, matrix.size);
    }

    // Each element is a sum of one value and zeros, so all tensor ranks get the same bits.
    Tensor whole = zeros(device_, matrix.rows, spec.cols, DType::f32);
    const auto in_whole = [&](const BucketPlan::Piece& piece) {
      return whole.view().slice_rows(piece.box.row, piece.box.rows).slice_cols(piece.box.col, piece.box.cols);
    };
    const auto in_part = [&](const BucketPlan::Piece& piece) {
      return part.part(piece.offset, piece.box.rows, piece.box.cols).view();
    };
    for (const BucketPlan::Piece& piece : matrix.pieces) {
      if (!piece.copies || mesh_[*piece.copies].rank() == 0)
        device_.kernels().copy(in_whole(piece), in_part(piece));
    }
    tensor.wait(tensor.all_reduce(whole.part(0, 1, whole.size()).view()));
    whole = orthogonalize(std::exchange(whole, {}), gain, precision_, settings_);
    for (const BucketPlan::Piece& piece : matrix.pieces)
      device_.kernels().copy(in_part(piece), in_whole(piece));
    return part;
  }

  Device& device_;
  const Mesh& mesh_;
  Group& shards_;
  Group& replicas_;
  DType precision_;
  const OptimizerSettings& settings_;
};

// Two ranks' products need not round alike: a vendor's library picks its kernels by timing them. Copies of a
// weight that each took their own update would drift apart, so all take one rank's, as a sum with zeros.
void share_updates(const ParamStore& params, const Mesh& mesh) {
  std::vector<std::pair<Group*, Group::Ticket>> sums;
  const auto start_sum = [&](Group& group, View values) {
    sums.emplace_back(&group, group.all_reduce(values));
  };
  const auto await_sums = [&] {
    for (const auto& [group, ticket] : std::exchange(sums, {})) group->wait(ticket);
  };
  for (const ParamStore::Span& span : params.spans()) {
    if (!span.treatment.takes_muon) continue;
    start_sum(mesh[holds_experts(*span.bucket) ? Axis::expert_replicas : Axis::replicas],
              span.grads().view());
  }
  await_sums();
  for (const ParamStore::Span& span : params.spans()) {
    if (!span.treatment.takes_muon) continue;
    const int64_t begin = span.bucket->shard_first() + span.offset;
    for (const BucketPlan::Region& region : span.bucket->plan().regions) {
      const int64_t first = std::max(region.begin, begin);
      const int64_t size = std::min(region.end, begin + span.size) - first;
      if (!region.copies || size <= 0) continue;
      const View update = span.grads().part(first - begin, 1, size).view();
      if (mesh[*region.copies].rank() > 0) params.device().kernels().zero(update);
      start_sum(mesh[*region.copies], update);
    }
  }
  await_sums();
}

}  // namespace

bool takes_muon(const ParamSpec& spec) {
  if (spec.is_vector || spec.is_frozen || spec.unit == Model::embedding_unit ||
      spec.split == Split::vocabulary)
    return false;
  const bool is_convolution = !spec.hf_parts.front().shape.empty();
  return !is_convolution && !spec.name.ends_with("router.weight") &&
         !spec.name.ends_with("shared.gate.weight");
}

void orthogonalize_gradients(const ParamStore& params, const Mesh& mesh, const Update& common,
                             DType precision, const OptimizerSettings& settings) {
  for (const ParamStore::Slice& slice : params.slices()) {
    if (takes_muon(*slice.spec)) advance_slice(params, slice, common, settings);
  }
  for (const bool experts : {false, true})
    Rounds(params.device(), mesh, experts, precision, settings).run(list_matrices(params, experts));
  share_updates(params, mesh);
}

}  // namespace yoke
