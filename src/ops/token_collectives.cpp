#include "ops/token_collectives.h"

#include <algorithm>
#include <vector>

#include "base/numbers.h"
#include "ops/common.h"

namespace yoke {
namespace {

// Only the last piece's scatter shows, but each piece reads the product's left side again.
constexpr int64_t most_scattered_pieces = 4;
constexpr int ranks_in_a_node = 8;

using UseRows = FunctionRef<void(View rows, int64_t first)>;

bool is_worth_cutting(const Device& device, int64_t rows) {
  const int64_t thinnest = device.info().thinnest_piece;
  return thinnest > 0 && rows >= thinnest;
}

// A ring's messages take one link of each card. That is all its bandwidth behind NVIDIA's switches, but a
// seventh of it in AMD's mesh, and one adapter of several between nodes.
bool ring_is_fast(const Device& device, const Group& ranks) {
  return device.info().kind != "hip" && ranks.size() <= ranks_in_a_node;
}

// Each run is used while it goes on to the next rank, and the one after it arrives from the previous rank.
void gather_round_ring(const Tensor& all, const Tensor& own, Group& ranks, UseRows use) {
  const int size = ranks.size();
  const auto behind = [&](int steps) { return (ranks.rank() + size - steps) % size; };
  const auto place = [&](int steps) { return all.view().slice_rows(behind(steps) * own.rows(), own.rows()); };
  for (int step = 0; step < size; ++step) {
    const View here = step == 0 ? own.view() : place(step);
    const Group::Ticket ticket =
        step + 1 < size ? pass_on(ranks, here, place(step + 1)) : Group::nothing_pending;
    if (step == 0) kernels_of(own).copy(place(0), here);
    use(here, behind(step) * own.rows());
    ranks.wait(ticket);
  }
}

void gather_behind_own_run(const Tensor& all, const Tensor& own, Group& ranks, UseRows use) {
  const int64_t first = ranks.rank() * own.rows();
  const int64_t end = first + own.rows();
  const Group::Ticket ticket = ranks.all_gather(all.view(), own.view());
  use(own.view(), first);
  ranks.wait(ticket);
  if (first > 0) use(all.view().slice_rows(0, first), 0);
  if (end < all.rows()) use(all.view().slice_rows(end, all.rows() - end), end);
}

Tensor room_for_all(const Tensor& own, const Group* ranks) {
  return Tensor::empty(own.device(), all_tokens(own, ranks), own.cols(), own.dtype());
}

}  // namespace

Tensor InTransit::finish() {
  if (ranks != nullptr) ranks->wait(ticket);
  input = {};
  return std::move(output);
}

Group::Ticket pass_on(Group& ring, View leaving, View arriving) {
  const Group::Message send{(ring.rank() + 1) % ring.size(), leaving};
  const Group::Message receive{(ring.rank() + ring.size() - 1) % ring.size(), arriving};
  return ring.exchange({&send, 1}, {&receive, 1});
}

InTransit start_gather(Tensor own, Group* ranks) {
  if (ranks == nullptr) return {.output = std::move(own)};
  Tensor all = room_for_all(own, ranks);
  const Group::Ticket ticket = ranks->all_gather(all.view(), own.view());
  return {std::move(own), std::move(all), ranks, ticket};
}

InTransit start_scatter(Tensor terms, Group* ranks) {
  if (ranks == nullptr) return {.output = std::move(terms)};
  YOKE_CHECK(terms.rows() % ranks->size() == 0);
  Tensor own = Tensor::empty(terms.device(), terms.rows() / ranks->size(), terms.cols(), terms.dtype());
  const Group::Ticket ticket = ranks->reduce_scatter(own.view(), terms.view());
  return {std::move(terms), std::move(own), ranks, ticket};
}

Tensor gather_tokens_into(const Tensor& own, Group* ranks, UseRows use) {
  if (ranks == nullptr || !is_worth_cutting(own.device(), own.rows())) {
    Tensor all = gather_tokens(own, ranks);
    use(all.view(), 0);
    return all;
  }
  Tensor all = room_for_all(own, ranks);
  (ring_is_fast(own.device(), *ranks) ? gather_round_ring : gather_behind_own_run)(all, own, *ranks, use);
  return all;
}

// By columns, so that each piece is one product and one whole collective, which adds in its usual order.
Tensor scatter_tokens_from(const Tensor& like, int64_t cols, Group* ranks,
                           FunctionRef<void(View terms, int64_t first_col)> make) {
  Device& device = like.device();
  const auto start = [&](int64_t first, int64_t count) {
    Tensor terms = Tensor::empty(device, like.rows(), count, like.dtype());
    make(terms.view(), first);
    return start_scatter(std::move(terms), ranks);
  };
  const int64_t width = ranks != nullptr && is_worth_cutting(device, like.rows())
                            ? round_up(ceil_div(cols, most_scattered_pieces), device.info().thinnest_piece)
                            : cols;
  if (width >= cols) return start(0, cols).finish();

  std::vector<InTransit> pieces;
  for (int64_t first = 0; first < cols; first += width)
    pieces.push_back(start(first, std::min(width, cols - first)));
  Tensor own = Tensor::empty(device, pieces.front().output.rows(), cols, like.dtype());
  for (int64_t i = 0; i < std::ssize(pieces); ++i) {
    const Tensor sums = pieces[i].finish();
    device.kernels().copy(own.view().slice_cols(i * width, sums.cols()), sums.view());
  }
  return own;
}

View own_tokens(View all, const Group* ranks) {
  if (ranks == nullptr) return all;
  const int64_t count = all.cols / ranks->size();
  return all.slice_cols(ranks->rank() * count, count);
}

}  // namespace yoke
