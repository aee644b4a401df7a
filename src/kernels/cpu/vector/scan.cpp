// The scan's products, the states that pass between its chunks, and its forward pass.
#include "kernels/cpu/vector/prefetcher.h"
#include "kernels/cpu/vector/scan_chunks.h"
#include "kernels/cpu/vector/vector_scans.h"

namespace yoke::cpu::YOKE_ISA::scans {
namespace {

// Some rows of c, from column `begin` to `end`.
template <int rows, bool transposed>
YOKE_INLINE void multiply_strip(float* c, const float* a, const float* b, const Product& p, int64_t row,
                                int64_t begin, int64_t end, Prefetcher (&next)[2]) {
  constexpr int64_t a_row = transposed ? 1 : pitch;
  constexpr int64_t a_step = transposed ? pitch : 1;
  const int64_t first = transposed && p.lower == Lower::a ? row : 0;
  const int64_t depth = (!transposed && p.lower == Lower::a ? row + rows : p.depth) - first;
  if (p.lower == Lower::c) end = std::min(end, row + rows);
  for (int64_t col = begin; col < end; col += panel_cols) {
    float* out = c + row * pitch + col;
    for (Prefetcher& fetcher : next) fetcher.step();
    Tile<rows> tile;
    tile.add_product(a + row * a_row + first * a_step, a_row, a_step, b + first * pitch + col, pitch, depth);
    if (p.carry != 0) {
      YOKE_UNROLL
      for (int i = 0; i < rows; ++i) {
        tile.sums[i][0] = mul_add(load(out + i * pitch), splat(p.carry), tile.sums[i][0]);
        tile.sums[i][1] = mul_add(load(out + i * pitch + lanes), splat(p.carry), tile.sums[i][1]);
      }
    }
    tile.write(out, pitch);
  }
}

template <bool transposed>
YOKE_INLINE void multiply_as(float* c, const float* a, const float* b, const Product& p) {
  // A band of b takes half the first-level cache.
  const int64_t band = std::max<int64_t>(4096 / p.depth / panel_cols, 1) * panel_cols;
  const int64_t tiles = ceil_div(p.rows, 6) * ceil_div(p.cols / panel_cols, p.lower == Lower::c ? 2 : 1);
  Prefetcher next[2] = {{p.next[0], tiles}, {p.next[1], tiles}};
  for (int64_t begin = 0; begin < p.cols; begin += band) {
    const int64_t end = std::min(begin + band, p.cols);
    int64_t row = 0;
    // Two rows alone would leave the multipliers half idle, so eight go as four and four.
    for (; p.rows - row >= 6 && p.rows - row != 8; row += 6)
      multiply_strip<6, transposed>(c, a, b, p, row, begin, end, next);
    for (; p.rows - row >= 4; row += 4) multiply_strip<4, transposed>(c, a, b, p, row, begin, end, next);
    if (row < p.rows) multiply_strip<2, transposed>(c, a, b, p, row, begin, end, next);
  }
}

void find_steps_of(const Plan& plan, int64_t chunk, int64_t head) {
  const Scan& scan = plan.scan;
  Steps& steps = plan.steps(chunk, head);
  const float bias = element_of(scan.dt_bias, 0, head);
  const float rate = plan.rate(head);
  for (int64_t t = 0; t < plan.tokens(chunk); ++t) {
    const float dt = element_of(scan.dt, chunk * chunk_tokens + t, head) + bias;
    const float small = __builtin_expf(-__builtin_fabsf(dt));
    const float free = (dt > 0 ? dt : 0) + __builtin_log1pf(small);
    const bool is_low = free < scan.min_step;
    const bool is_high = free > scan.max_step;
    steps.size[t] = is_low ? scan.min_step : is_high ? scan.max_step : free;
    steps.slope[t] = is_low || is_high ? 0 : (dt > 0 ? 1 : small) / (1 + small);
    steps.decay[t] = plan.position(chunk, t) == 0 ? 0 : __builtin_expf(steps.size[t] * rate);
  }
  for (int64_t t = plan.tokens(chunk); t < chunk_tokens; ++t) {
    steps.size[t] = steps.slope[t] = 0;
    steps.decay[t] = 1;
  }
  float entry = 1;
  float exit = 1;
  for (int64_t t = 0; t < chunk_tokens; ++t) {
    steps.entry[t] = entry *= steps.decay[t];
    steps.exit[chunk_tokens - 1 - t] = exit;
    exit *= steps.decay[chunk_tokens - 1 - t];
  }
}

// One head's state, or its gradient, on its way through the chunks.
class Carrier {
 public:
  Carrier(const Plan& plan, int64_t head, Scratch scratch)
      : plan_(plan),
        head_(head),
        state_(scratch.take(plan.state_dim)),
        b_(scratch.take(chunk_tokens)),
        x_(scratch.take(chunk_tokens)) {}

  float* state() const { return state_; }

  // state = carry * state + bᵀ · (x with each row times its weight), which also goes to `out`.
  template <class Weight>
  void cross(const View& out, int64_t chunk, int64_t next_chunk, const View& b, const View& x, float carry,
             Weight weight) const {
    const int64_t cols = round_up(plan_.head_dim, panel_cols);
    copy_in(b_, plan_.of_group(b, chunk, head_ / plan_.group_heads));
    copy_in(x_, plan_.of_head(x, chunk, head_));
    for (int64_t t = 0; t < plan_.tokens(chunk); ++t) {
      const float factor = weight(t);
      for (float* at = x_ + t * pitch; at < x_ + t * pitch + cols; at += lanes) store(at, load(at) * factor);
    }
    const bool has_next = next_chunk >= 0 && next_chunk < plan_.chunks;
    const View next_x = has_next ? plan_.of_head(x, next_chunk, head_) : View{};
    multiply_transposed(
        state_, b_, x_,
        {round_up(plan_.state_dim, 2), cols, plan_.tokens(chunk), Lower::none, carry, {out, next_x}});
    copy_out(out, state_);
  }

 private:
  const Plan& plan_;
  int64_t head_;
  float* state_;
  float* b_;
  float* x_;
};

View carried_state(const Plan& plan, int64_t head) {
  return part_of(plan.scan.state, head * plan.state_dim, plan.state_dim, 0, plan.head_dim);
}

// The heads from `begin` to `end` are of one group.
void write_outputs(const View& y, const Plan& plan, int64_t chunk, int64_t begin, int64_t end,
                   Scratch scratch) {
  const int64_t tokens = plan.tokens(chunk);
  const int64_t rows = round_up(tokens, 2);
  const int64_t cols = round_up(plan.head_dim, panel_cols);
  float* c = scratch.take(chunk_tokens);
  float* state = scratch.take(plan.state_dim);
  float* scores = scratch.take(chunk_tokens);
  float* mix = scratch.take(chunk_tokens);
  float* x = scratch.take(chunk_tokens);
  float* within = scratch.take(chunk_tokens);
  float* from_state = scratch.take(chunk_tokens);

  copy_in(c, plan.of_group(plan.scan.c, chunk, begin / plan.group_heads));
  transpose_in(state, plan.of_group(plan.scan.b, chunk, begin / plan.group_heads));
  multiply(scores, c, state, {rows, round_up(rows, panel_cols), plan.state_dim, Lower::c});
  clear(mix, rows, chunk_tokens);
  clear(from_state, rows, cols);

  for (int64_t head = begin; head < end; ++head) {
    const Steps& steps = plan.steps(chunk, head);
    const View own = plan.of_head(y, chunk, head);
    const int64_t next = std::min(head + 1, end - 1);
    if (plan.continues(chunk)) {
      copy_in(state, plan.state(chunk, head));
      multiply(from_state, c, state,
               {rows, cols, plan.state_dim, Lower::none, 0, {plan.state(chunk, next), own}});
    }
    for_lower_triangle(steps, rows, [&](int64_t t, int64_t s, Vec kept) {
      store(mix + t * pitch + s, load(scores + t * pitch + s) * kept * load(steps.size + s));
    });
    copy_in(x, plan.of_head(plan.scan.x, chunk, head));
    multiply(within, mix, x, {rows, cols, rows, Lower::a, 0, {plan.of_head(plan.scan.x, chunk, next)}});

    const float skip = element_of(plan.scan.skip, 0, head);
    for (int64_t t = 0; t < tokens; ++t) {
      for_vectors(plan.head_dim, [=, out = Row(own, t), entry = steps.entry[t]](int64_t i, int64_t n) {
        const int64_t at = t * pitch + i;
        out.store(i, load(within + at) + load(from_state + at) * entry + load(x + at) * skip, n);
      });
    }
  }
}

}  // namespace

void multiply(float* c, const float* a, const float* b, const Product& product) {
  multiply_as<false>(c, a, b, product);
}

void multiply_transposed(float* c, const float* a, const float* b, const Product& product) {
  multiply_as<true>(c, a, b, product);
}

void Plan::find_steps(Workers& workers) const {
  workers.run(chunks, [&](int64_t chunk, float*) {
    for (int64_t head = 0; head < heads; ++head) find_steps_of(*this, chunk, head);
  });
}

// Nothing crosses a chunk in which a document starts, so a walk of its own begins there.
void Plan::carry_states(Workers& workers) const {
  workers.run(chunks * heads, [&](int64_t task, float* scratch) {
    const int64_t first = task / heads;
    const int64_t head = task % heads;
    if (first > 0 && !starts_a_document(first)) return;
    const Carrier carrier(*this, head, Scratch(scratch));
    if (!starts_a_document(first)) copy_in(carrier.state(), state(0, head));
    for (int64_t chunk = first; chunk == first || !starts_a_document(chunk); ++chunk) {
      const bool is_last = chunk + 1 == chunks;
      if (is_last ? !scan.state : !continues(chunk + 1)) return;
      const Steps& own = steps(chunk, head);
      carrier.cross(is_last ? carried_state(*this, head) : state(chunk + 1, head), chunk, chunk + 1, scan.b,
                    scan.x, starts_a_document(chunk) ? 0 : own.across(),
                    [&](int64_t t) { return own.exit[t] * own.size[t]; });
      if (is_last) return;
    }
  });
}

void Plan::carry_gradients(Workers& workers, const View& dy) const {
  const auto begins_a_walk = [&](int64_t chunk) { return starts_a_document(chunk) || !continues(chunk + 1); };
  workers.run(chunks * heads, [&](int64_t task, float* scratch) {
    const int64_t first = task / heads;
    const int64_t head = task % heads;
    if (!begins_a_walk(first)) return;
    const Carrier carrier(*this, head, Scratch(scratch));
    for (int64_t chunk = first; continues(chunk) && (chunk == first || !begins_a_walk(chunk)); --chunk) {
      const Steps& own = steps(chunk, head);
      carrier.cross(dstate(chunk - 1, head), chunk, chunk - 1, scan.c, dy, chunk == first ? 0 : own.across(),
                    [&](int64_t t) { return own.entry[t]; });
    }
  });
}

}  // namespace yoke::cpu::YOKE_ISA::scans

namespace yoke::cpu::YOKE_ISA {

int64_t VectorScans::scan_workspace(const Scan& scan, bool backward) const {
  return scans::Plan(scan, nullptr).bytes(backward);
}

void VectorScans::scan(View y, const Scan& scan, void* workspace) {
  if (y.rows == 0) return;
  const scans::Plan plan(scan, workspace);
  plan.find_steps(workers_);
  if (scan.state) {
    workers_.for_rows(scan.state.rows, scan.state.cols, [&](int64_t row) {
      std::memcpy(plan.state(0, 0).row<float>(row), scan.state.row<float>(row),
                  scan.state.cols * sizeof(float));
    });
  }
  plan.carry_states(workers_);

  // With few chunks, tasks share out a group's heads too. That changes no bit.
  const int64_t blocks = plan.chunks * scan.groups;
  const int64_t parts = std::min(ceil_div(int64_t{2} * workers_.size(), blocks), plan.group_heads);
  workers_.run(blocks * parts, [&](int64_t task, float* scratch) {
    const int64_t part = task % (scan.groups * parts);
    scans::write_outputs(y, plan, task / (scan.groups * parts), part * plan.group_heads / parts,
                         (part + 1) * plan.group_heads / parts, scans::Scratch(scratch));
  });
}

}  // namespace yoke::cpu::YOKE_ISA
