// Moves activations between "a run of the tokens on each tensor rank" and "all of them on each". Each of the
// two collectives is the other's backward pass. With null for `ranks`, all these return their argument.
#pragma once

#include "base/function_ref.h"
#include "comm/group.h"
#include "tensor/tensor.h"

namespace yoke {

// A collective that goes on beside later work. It holds its input until `finish`, which it needs once. A
// default one gives an empty tensor.
struct InTransit {
  Tensor input;
  Tensor output;
  Group* ranks = nullptr;
  Group::Ticket ticket = Group::nothing_pending;

  Tensor finish();
};

// Sends to the next rank of a ring, and receives from the one before.
Group::Ticket pass_on(Group& ring, View leaving, View arriving);

// [tokens / ranks, cols] to [tokens, cols].
InTransit start_gather(Tensor own, Group* ranks);
inline Tensor gather_tokens(const Tensor& own, Group* ranks) { return start_gather(own, ranks).finish(); }
// This rank's run of the sum over the ranks.
InTransit start_scatter(Tensor terms, Group* ranks);
inline Tensor scatter_tokens(Tensor terms, Group* ranks) {
  return start_scatter(std::move(terms), ranks).finish();
}

// These two cut their work into pieces where the device's `thinnest_piece` allows, and work on one piece
// while another travels. The first hands each row of its result to `use` once, in runs, beginning with its
// own.
Tensor gather_tokens_into(const Tensor& own, Group* ranks, FunctionRef<void(View rows, int64_t first)> use);
// The terms have the type and the rows of `like`. `make` writes them, a run of their `cols` columns at a
// time.
Tensor scatter_tokens_from(const Tensor& like, int64_t cols, Group* ranks,
                           FunctionRef<void(View terms, int64_t first_col)> make);

// The rows of gather_tokens(own, ranks).
inline int64_t all_tokens(const Tensor& own, const Group* ranks) {
  return own.rows() * (ranks != nullptr ? ranks->size() : 1);
}
// This rank's run of one row, [1, tokens].
View own_tokens(View all, const Group* ranks);

}  // namespace yoke
