#include "ops/weight_products.h"

#include "ops/common.h"
#include "ops/fp8.h"
#include "ops/largest.h"
#include "ops/token_collectives.h"

namespace yoke {
namespace {

enum class Way : uint8_t { forward, backward };

// x · weightᵀ, or backward dy · weight, for a left side that comes whole or in runs of rows.
class Product {
 public:
  // In fp8, `rounded` is the room for the left side's codes.
  Product(Param& weight, Way way, const Fp8Forms& rounded, View bias = {})
      : rounded_(rounded),
        bias_(bias),
        right_{weight.dense()},
        transposes_(way == Way::forward || weight.in_fp8) {
    if (weight.in_fp8)
      right_ = in_fp8(right_.values, largest_of(weight, right_.values), way == Way::backward);
  }

  int64_t cols() const { return transposes_ ? right_.values.rows() : right_.values.cols(); }
  Tensor room(const Tensor& left, const Group* gathering) const {
    return Tensor::empty(left.device(), all_tokens(left, gathering), cols(), left.dtype());
  }

  // Gives all the tokens of the left side.
  Tensor after_gather(View out, const Tensor& own, Group* ranks, View addend = {}) const {
    return gather_tokens_into(own, ranks, [&](View rows, int64_t first) {
      run(out.slice_rows(first, rows.rows), left_side(rows, first), 0,
          addend ? addend.slice_rows(first, rows.rows) : View{});
    });
  }

  Tensor before_scatter(const Tensor& left, Group* ranks) const {
    const View a = left_side(left.view(), 0);
    return scatter_tokens_from(left, cols(), ranks,
                               [&](View terms, int64_t first) { run(terms, a, first, {}); });
  }

  Tensor whole(const Tensor& left) const { return before_scatter(left, nullptr); }

 private:
  View left_side(View rows, int64_t first) const {
    if (!rounded_) return rows;
    rounded_.round(rows, first);
    return rounded_.plain().values.view().slice_rows(first, rows.rows);
  }

  void run(View out, View a, int64_t first_col, View addend) const {
    const View b = right_.values.view();
    const Matmul product{
        .out = out,
        .a = a,
        .b = transposes_ ? b.slice_rows(first_col, out.cols) : b.slice_cols(first_col, out.cols),
        .transpose_b = transposes_,
        .bias = bias_ ? bias_.slice_cols(first_col, out.cols) : View{},
        .addend = addend,
        .a_scale = rounded_.plain().scale.view(),
        .b_scale = right_.scale.view()};
    Device& device = right_.values.device();
    rounded_ ? run_fp8_matmul(device, product) : run_matmul(device, product);
  }

  const Fp8Forms& rounded_;
  View bias_;
  Operand right_;
  bool transposes_;
};

// All that the weight's gradient needs beside x.
struct WeightGradient {
  Param* weight;
  Operand dy;  // Transposed, in fp8.
  Tensor largest_x;

  void add(const Tensor& x) const {
    if (!weight->in_fp8) return add_weight_gradient(*weight, dy.values.view(), x.view());
    const Operand rounded_x = in_fp8(x, largest_x, true);
    run_fp8_matmul(x.device(), {.out = weight->grad.view(),
                                .a = dy.values.view(),
                                .b = rounded_x.values.view(),
                                .transpose_b = true,
                                .addend = weight->grad_so_far(),
                                .a_scale = dy.scale.view(),
                                .b_scale = rounded_x.scale.view()});
  }
};

}  // namespace

WeightProducts::WeightProducts(Param& weight, const Tensor& x)
    : weight_(&weight),
      widening_(weight.division.ranks_if(Split::out)),
      narrowing_(weight.division.ranks_if(Split::in)),
      largest_x_(weight.in_fp8 ? largest_of(x, widening_) : Tensor()) {}

Tensor WeightProducts::forward(const Tensor& x, View bias, View addend) const {
  const Fp8Forms rounded =
      weight_->in_fp8 ? Fp8Forms(DType::e4m3, all_tokens(x, widening_), x.cols(), largest_x_, {.plain = true})
                      : Fp8Forms();
  const Product product(*weight_, Way::forward, rounded, bias);
  if (narrowing_ != nullptr) return product.before_scatter(x, narrowing_);
  Tensor y = product.room(x, widening_);
  product.after_gather(y.view(), x, widening_, addend);
  return y;
}

Tensor WeightProducts::backward(Tensor dy, const Kept& x, const NodeRef& input, Tape& tape) const {
  Param& weight = *weight_;
  const Fp8Forms rounded =
      weight.in_fp8 ? Fp8Forms(DType::e5m2, all_tokens(dy, narrowing_), dy.cols(), largest_of(dy, narrowing_),
                               {.plain = input != nullptr, .transposed = weight.is_trained})
                    : Fp8Forms();
  const auto weight_gradient = [&] {
    return WeightGradient{weight_, rounded ? rounded.transposed() : Operand{dy}, largest_x_};
  };

  Tensor dx;
  if (!input) {
    dy = gather_tokens(dy, narrowing_);
    if (rounded) rounded.round(dy.view());
  } else if (widening_ == nullptr) {
    // The product adds the gradient so far on its way out.
    const Tensor so_far = std::exchange(input->grad, {});
    const Product product(weight, Way::backward, rounded);
    dx = so_far ? reuse(so_far) : product.room(dy, narrowing_);
    dy = product.after_gather(dx.view(), dy, narrowing_, so_far.view());
  } else if (weight.is_trained && !tape.defers_weight_tasks() && dy.device().info().thinnest_piece > 0) {
    // Each collective runs beside the product that does not need it, so neither product is cut.
    InTransit all_x = start_gather(x.get(), widening_);
    Tensor terms = Product(weight, Way::backward, rounded).whole(dy);
    InTransit own_dx = start_scatter(std::move(terms), widening_);
    weight_gradient().add(all_x.finish());
    return own_dx.finish();
  } else {
    dx = Product(weight, Way::backward, rounded).before_scatter(dy, widening_);
  }
  if (weight.is_trained) {
    tape.add_weight_task([gradient = weight_gradient(), x, ranks = widening_] {
      gradient.add(gather_tokens(x.get(), ranks));
    });
  }
  return dx;
}

}  // namespace yoke
