// The products of many experts in one launch, on the matrix units. A block forms one tile of one expert's
// output, and finds which from a table in the kernel's arguments, so nothing is uploaded or planned.
#include "base/numbers.h"
#include "kernels/gpu/attention/fragments.h"
#include "kernels/gpu/own_experts.h"

namespace yoke::gpu {
namespace {

using attention::edge;
using attention::Operand;
using attention::Sums;
using Form = GroupedMatmul::Form;

constexpr int tile = 128;          // A block's rows and columns of the output.
constexpr int quarter = tile / 2;  // Those of each of its four warps.
constexpr int fragments = quarter / edge;
constexpr int depth = 32;  // How much of the summed dimension a step takes.
constexpr int threads = 4 * warp_size;
constexpr int word = vector_size<BFloat16>;
// AMD's cards have 64 KiB of shared memory, and no background copies.
constexpr bool wide_warps = warp_size == 64;
constexpr int stages = wide_warps ? 2 : 3;
constexpr int panel_size = tile * (depth + word);
constexpr int shared_bytes = 2 * stages * panel_size * int{sizeof(BFloat16)};

// A kernel's arguments may have 4 KiB.
constexpr int most_experts = 256;

// Expert e has the slots and the blocks from entry e up to the next.
struct Table {
  int experts;
  int first_slot[most_experts + 1];
  int first_block[most_experts + 1];
};

// Brings a block's part of one operand to shared memory, step by step, as it is stored: with the summed
// dimension along its rows, or down them. Zeros stand for what lies outside the expert's matrix.
template <bool summed_along>
class Panel {
 public:
  // The matrix starts at `first_row`. The block has the `outer` rows or columns from `first` on.
  YOKE_DEVICE Panel(const Rows<BFloat16>& matrix, int64_t first_row, int first, int outer, int summed)
      : corner_(summed_along ? matrix.at(first_row + first, 0) : matrix.at(first_row, first)),
        stride_(matrix.stride),
        rows_(summed_along ? outer : summed),
        cols_(summed_along ? summed : outer) {}

  // Without background copies, the elements wait in registers until `land`.
  YOKE_DEVICE void start(BFloat16* to, int first_summed) {
    const int top = summed_along ? 0 : first_summed;
    const int column = (summed_along ? first_summed : 0) + col();
    const BFloat16* next = corner_ + (top + row(0)) * stride_ + column;
    YOKE_UNROLL
    for (int i = 0; i < passes; ++i, next += rows_at_once * stride_) {
      const bool inside = top + row(i) < rows_ && column < cols_;
      if constexpr (wide_warps) {
        held_[i] = inside ? load_packed<word>(next) : Piece{};
      } else {
        copy_to_shared(to + row(i) * pitch + col(), inside ? next : corner_, inside);
      }
    }
  }

  YOKE_DEVICE void land(BFloat16* to) const {
    if constexpr (wide_warps) {
      YOKE_UNROLL
      for (int i = 0; i < passes; ++i) *reinterpret_cast<Piece*>(to + row(i) * pitch + col()) = held_[i];
    }
  }

  static YOKE_DEVICE Operand left(const BFloat16* panel, int outer, int summed) {
    if constexpr (summed_along) return attention::load_left(panel + outer * pitch + summed, pitch);
    return attention::load_left_transposed(panel + summed * pitch + outer, pitch);
  }

  static YOKE_DEVICE Operand right(const BFloat16* panel, int outer, int summed) {
    if constexpr (summed_along)
      return attention::load_right_transposed(panel + outer * pitch + summed, pitch);
    return attention::load_right(panel + summed * pitch + outer, pitch);
  }

 private:
  using Piece = Packed<BFloat16, word>;
  static constexpr int width = summed_along ? depth : tile;
  // Sixteen spare bytes after each row put eight rows in different banks.
  static constexpr int pitch = width + word;
  static constexpr int threads_in_row = width / word;
  static constexpr int rows_at_once = threads / threads_in_row;
  static constexpr int passes = tile * depth / word / threads;

  static YOKE_DEVICE int row(int pass) { return thread_index() / threads_in_row + pass * rows_at_once; }
  static YOKE_DEVICE int col() { return thread_index() % threads_in_row * word; }

  const BFloat16* corner_;
  int64_t stride_;
  int rows_;
  int cols_;
  Piece held_[passes] = {};
};

// A warp's part of the output. `rows` and `cols` count from its corner to the end of the expert's matrix.
struct Quarter {
  int top;
  int left;
  int rows;
  int cols;
  Sums sums[fragments][fragments];

  template <class A, class B>
  YOKE_DEVICE void add_product(const BFloat16* a, const BFloat16* b) {
    YOKE_UNROLL
    for (int k = 0; k < depth; k += edge) {
      Operand lefts[fragments];
      YOKE_UNROLL
      for (int m = 0; m < fragments; ++m) lefts[m] = A::left(a, top + m * edge, k);
      YOKE_UNROLL
      for (int n = 0; n < fragments; ++n) {
        const Operand right = B::right(b, left + n * edge, k);
        YOKE_UNROLL
        for (int m = 0; m < fragments; ++m) attention::multiply(sums[m][n], lefts[m], right);
      }
    }
  }

  template <class Out>
  YOKE_DEVICE void write(Out* corner, int64_t stride, bool accumulate) {
    YOKE_UNROLL
    for (int i = 0; i < fragments * attention::lane_rows; ++i) {
      const int m = i / attention::lane_rows;
      const int r = i % attention::lane_rows;
      const int row = m * edge + attention::row_of(r);
      // A row's loads all go before its stores, or each would wait for the one before.
      Floats<2> pairs[2 * fragments];
      YOKE_UNROLL
      for (int j = 0; j < 2 * fragments; ++j) {
        pairs[j] = {{sums[m][j / 2].at(r, j % 2 * 2), sums[m][j / 2].at(r, j % 2 * 2 + 1)}};
        if (accumulate && row < rows && col_of_pair(j) < cols)
          pairs[j] = pairs[j] + load_floats<2>(corner + row * stride + col_of_pair(j));
      }
      YOKE_UNROLL
      for (int j = 0; j < 2 * fragments; ++j) {
        if (row < rows && col_of_pair(j) < cols)
          store_floats(corner + row * stride + col_of_pair(j), pairs[j]);
      }
    }
  }

  static YOKE_DEVICE int col_of_pair(int j) { return j / 2 * edge + attention::col_of(j % 2 * 2); }
};

template <Form form>
struct Product {
  static constexpr bool sums_slots = form == Form::weight_gradient;

  Rows<std::conditional_t<sums_slots, float, BFloat16>> out;
  Rows<BFloat16> a;
  Rows<BFloat16> b;
  int a_cols;
  int out_cols;
  int first_expert;
  bool accumulate;
};

template <Form form>
YOKE_KERNEL_OF(threads, wide_warps ? 1 : 2)
void multiply_experts(const Product<form> p, const Table table) {
  constexpr bool sums_slots = Product<form>::sums_slots;
  using A = Panel<!sums_slots>;
  using B = Panel<form == Form::forward>;

  const auto block = static_cast<int>(block_x());
  int expert = 0;
  for (int step = most_experts / 2; step > 0; step /= 2) {
    if (expert + step < table.experts && table.first_block[expert + step] <= block) expert += step;
  }
  const int first_slot = table.first_slot[expert];
  const int slots = table.first_slot[expert + 1] - first_slot;
  const int rows = sums_slots ? p.a_cols : slots;
  const int summed = sums_slots ? slots : p.a_cols;
  const int64_t stack_row =
      int64_t{p.first_expert + expert} * (form == Form::forward ? p.out_cols : p.a_cols);
  // Neighbouring blocks share their columns, so an expert's weights leave memory once.
  const int tiles_down = (rows + tile - 1) / tile;
  const int top = (block - table.first_block[expert]) % tiles_down * tile;
  const int left = (block - table.first_block[expert]) / tiles_down * tile;

  A a(p.a, first_slot, top, rows - top, summed);
  B b(p.b, sums_slots ? first_slot : stack_row, left, p.out_cols - left, summed);
  const int warp_top = warp_index() / 2 * quarter;
  const int warp_left = warp_index() % 2 * quarter;
  Quarter mine{warp_top, warp_left, rows - top - warp_top, p.out_cols - left - warp_left, {}};

  auto* const shared = reinterpret_cast<BFloat16*>(shared_memory());
  const int steps = (summed + depth - 1) / depth;
  for (int step = 1 - stages; step < steps; ++step) {
    if (step >= 0) {
      wait_copies<stages - 2>();
      barrier();
    }
    const int coming = step + stages - 1;
    BFloat16* const incoming = shared + coming % stages * 2 * panel_size;
    if (coming < steps) {
      a.start(incoming, coming * depth);
      b.start(incoming + panel_size, coming * depth);
    }
    commit_copies();
    if (step >= 0 && mine.rows > 0 && mine.cols > 0) {
      const BFloat16* const panels = shared + step % stages * 2 * panel_size;
      mine.add_product<A, B>(panels, panels + panel_size);
    }
    if (coming < steps) {
      a.land(incoming);
      b.land(incoming + panel_size);
    }
  }
  mine.write(p.out.at((sums_slots ? stack_row : first_slot) + top + warp_top, left + warp_left), p.out.stride,
             sums_slots && p.accumulate);
}

class GroupedTensorCores final : public GroupedPath {
 public:
  GroupedTensorCores(Queue queue, const Card& card)
      : queue_(queue), fits_(shared_bytes <= card.shared_bytes) {}

  std::string name() const override { return "tensor cores"; }
  bool is_one_launch() const override { return true; }
  int64_t workspace(const GroupedMatmul& /*product*/) override { return 0; }

  bool takes(const GroupedMatmul& p) override {
    return fits_ && p.a.dtype == DType::bf16 && p.a.cols % word == 0 && p.out.cols % word == 0 &&
           are_aligned(word, p.out, p.a, p.b);
  }

  void run(const GroupedMatmul& product, void* /*workspace*/) override {
    if (product.form == Form::forward) return run_as<Form::forward>(product);
    if (product.form == Form::input_gradient) return run_as<Form::input_gradient>(product);
    run_as<Form::weight_gradient>(product);
  }

 private:
  template <Form form>
  void run_as(const GroupedMatmul& p) const {
    Product<form> product{p.out, p.a,         p.b, static_cast<int>(p.a.cols), static_cast<int>(p.out.cols),
                          0,     p.accumulate};
    for (; product.first_expert < p.experts; product.first_expert += most_experts) {
      const int64_t* offsets = p.offsets + product.first_expert;
      Table table{static_cast<int>(std::min<int64_t>(most_experts, p.experts - product.first_expert)),
                  {static_cast<int>(offsets[0])},
                  {}};
      for (int e = 0; e < table.experts; ++e) {
        const int64_t slots = offsets[e + 1] - offsets[e];
        const int64_t rows = form == Form::weight_gradient && (slots > 0 || !p.accumulate) ? p.a.cols : slots;
        table.first_slot[e + 1] = static_cast<int>(offsets[e + 1]);
        table.first_block[e + 1] =
            table.first_block[e] + static_cast<int>(ceil_div(rows, tile) * ceil_div(p.out.cols, tile));
      }
      launch<multiply_experts<form>>(queue_, {table.first_block[table.experts], 1, threads, shared_bytes},
                                     product, table);
    }
  }

  Queue queue_;
  bool fits_;
};

}  // namespace

std::unique_ptr<GroupedPath> make_grouped_tensor_cores(Queue queue, const Card& card) {
  return std::make_unique<GroupedTensorCores>(queue, card);
}

}  // namespace yoke::gpu
