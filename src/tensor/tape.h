// Reverse-mode differentiation for one block and one microbatch.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "tensor/offloaded.h"
#include "tensor/tensor.h"

namespace yoke {

// A tensor's place on a tape. It is apart from the tensor's memory, so a backward closure that captures only
// the node does not keep the values alive.
struct TapeNode {
  Tensor grad;                      // The sum so far; empty before the first contribution.
  std::function<Tensor()> rebuild;  // Makes the values again, where that is cheaper than keeping them.
};
using NodeRef = std::shared_ptr<TapeNode>;

// An input that a backward closure will need: the tensor itself, or the way to make it again.
class Kept {
 public:
  Kept() = default;
  explicit Kept(const Tensor& x);
  Tensor get() const { return rebuild_ ? rebuild_() : values_; }

 private:
  Tensor values_;
  std::function<Tensor()> rebuild_;
};

class Tape {
 public:
  // Takes the output's gradient, and may overwrite it when it is exclusive.
  using Backward = std::function<void(Tensor dy, Tape& tape)>;

  // While one lives, operations on this thread record themselves on the tape.
  class Recording {
   public:
    explicit Recording(Tape& tape);
    ~Recording();
    Recording(const Recording&) = delete;
    Recording& operator=(const Recording&) = delete;
  };
  // Null when nothing is being recorded.
  static Tape* current();

  explicit Tape(bool frugal = false) : frugal_(frugal) {}
  // Whether operations should trade a little time for memory.
  bool is_frugal() const { return frugal_; }

  // Gives `y` a node. With `rebuild`, later operations keep that in place of y's values.
  void record(Tensor& y, Backward backward, std::function<Tensor()> rebuild = {});
  // Says that a closure holds `x`, so that it can be offloaded until the backward pass.
  void holds(const Tensor& x) { held_.add(x); }
  Offloaded& held() { return held_; }
  // For a loss, whose gradient is known from the start.
  void record_loss(std::function<void()> backward);

  // Runs the closures in reverse, and frees what each one kept as soon as it has run.
  // Weight gradients are on no other gradient's path, so they may wait for `run_weight_tasks`.
  void backward(bool defer_weight_tasks = false);
  // For a closure to ask.
  bool defers_weight_tasks() const { return defers_weight_tasks_; }
  void add_weight_task(std::function<void()> task) { weight_tasks_.push_back(std::move(task)); }
  void run_weight_tasks();

 private:
  struct Entry {
    NodeRef output;
    Backward backward;
  };

  bool frugal_;
  bool defers_weight_tasks_ = false;
  Offloaded held_;
  std::vector<Entry> entries_;
  std::vector<std::function<void()>> weight_tasks_;
};

}  // namespace yoke
