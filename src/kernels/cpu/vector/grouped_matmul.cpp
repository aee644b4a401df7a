// All the experts' products as one list of tasks. A task is a block of one expert's output, and the larger
// the block, the less is packed twice. So experts stay whole while much work remains, and are cut ever finer
// towards the end of the list, where threads would otherwise wait for each other.
#include <algorithm>
#include <new>

#include "base/numbers.h"
#include "kernels/cpu/grid.h"
#include "kernels/cpu/vector/matmul.h"
#include "kernels/cpu/vector/simd.h"
#include "kernels/cpu/vector/vector_experts.h"
#include "kernels/expert_products.h"

namespace yoke::cpu::YOKE_ISA {
namespace {

// Whole tiles for every way to multiply.
constexpr Extent tile{96, 32};
// Work is counted in multiply-adds. Fetching an expert's matrix costs as much as this many slots.
constexpr int64_t fetching_slots = 16;
constexpr int64_t least_work = int64_t{1} << 18;
// No task is cut smaller than this part of a thread's share.
constexpr int64_t finest_part = 32;

// An expert that has something to do.
struct Job {
  Matmul product;
  Grid grid;
  int64_t first_task;
};

int64_t work_of(const GroupedMatmul& p, int64_t expert) {
  const int64_t slots = p.offsets[expert + 1] - p.offsets[expert];
  const bool clears = p.form == GroupedMatmul::Form::weight_gradient && !p.accumulate;
  return slots == 0 && !clears ? 0 : (slots + fetching_slots) * std::max<int64_t>(p.a.cols, 1) * p.out.cols;
}

// `count` rows of a view from `first` on, or as many columns.
View run_of(const View& view, bool rows, int64_t first, int64_t count) {
  return rows ? part_of(view, first, count, 0, view.cols) : part_of(view, 0, view.rows, first, count);
}

Matmul block_of(Matmul p, const Block& block) {
  p.out = part_of(p.out, block.row, block.rows, block.col, block.cols);
  p.addend = part_of(p.addend, block.row, block.rows, block.col, block.cols);
  p.a = run_of(p.a, !p.transpose_a, block.row, block.rows);
  p.b = run_of(p.b, p.transpose_b, block.col, block.cols);
  return p;
}

}  // namespace

int64_t VectorExperts::grouped_matmul_workspace(const GroupedMatmul& product) const {
  return product.experts * int64_t{sizeof(Job)};
}

void VectorExperts::grouped_matmul(const GroupedMatmul& product, void* workspace) {
  if (product.out.size() == 0) return;
  int64_t remaining = 0;
  for (int64_t e = 0; e < product.experts; ++e) remaining += work_of(product, e);
  const int64_t threads = workers_.size();
  const int64_t smallest = std::max(least_work, remaining / (threads * finest_part));

  Job* const jobs = static_cast<Job*>(workspace);
  Job* end = jobs;
  int64_t tasks = 0;
  for (int64_t e = 0; e < product.experts; ++e) {
    const int64_t work = work_of(product, e);
    if (work == 0) continue;
    const int64_t each = std::max(smallest, ceil_div(remaining, 2 * threads));
    const int64_t pieces = threads == 1 ? 1 : ceil_div(work, each);
    const Matmul whole =
        product_of_slots(product, e, product.offsets[e], product.offsets[e + 1] - product.offsets[e]);
    const Extent out{whole.out.rows, whole.out.cols};
    const Grid grid(out, tile, {round_up(out.rows, tile.rows), round_up(out.cols, tile.cols)},
                    static_cast<int>(pieces));
    new (end++) Job{whole, grid, tasks};
    tasks += grid.size();
    remaining -= work;
  }

  workers_.run(
      tasks,
      [&](int64_t task, float* scratch) {
        const Job& job =
            std::partition_point(jobs, end, [&](const Job& j) { return j.first_task <= task; })[-1];
        Workers alone(scratch);
        // The whole product chooses, so that the cut does not change a bit.
        MatmulFunction* multiply = choose_matmul(job.product, bf16_matmul_);
        multiply(block_of(job.product, job.grid.block(task - job.first_task)), alone);
      },
      Deal::in_order);
}

}  // namespace yoke::cpu::YOKE_ISA
