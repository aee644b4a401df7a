#include "tensor/tape.h"

#include <utility>

#include "base/error.h"

namespace yoke {
namespace {

thread_local Tape* current_tape = nullptr;

}  // namespace

Kept::Kept(const Tensor& x) {
  if (x.node && x.node->rebuild) {
    rebuild_ = x.node->rebuild;
  } else {
    values_ = x;
    if (current_tape != nullptr) current_tape->holds(x);
  }
}

Tape::Recording::Recording(Tape& tape) {
  YOKE_CHECK(current_tape == nullptr);
  current_tape = &tape;
}

Tape::Recording::~Recording() { current_tape = nullptr; }

Tape* Tape::current() { return current_tape; }

void Tape::record(Tensor& y, Backward backward, std::function<Tensor()> rebuild) {
  y.node = std::make_shared<TapeNode>();
  y.node->rebuild = std::move(rebuild);
  entries_.push_back({y.node, std::move(backward)});
}

void Tape::record_loss(std::function<void()> backward) {
  entries_.push_back({nullptr, [run = std::move(backward)](const Tensor&, Tape&) { run(); }});
}

void Tape::backward(bool defer_weight_tasks) {
  defers_weight_tasks_ = defer_weight_tasks;
  for (; !entries_.empty(); entries_.pop_back()) {
    const Entry& entry = entries_.back();
    if (!entry.output) {
      entry.backward({}, *this);
    } else if (entry.output->grad) {
      entry.output->rebuild = nullptr;
      entry.backward(std::exchange(entry.output->grad, {}), *this);
    }
    if (!defer_weight_tasks) run_weight_tasks();
  }
}

void Tape::run_weight_tasks() {
  for (std::function<void()>& task : weight_tasks_) std::exchange(task, nullptr)();
  weight_tasks_.clear();
}

}  // namespace yoke
