#include "train/deadline.h"

#include <algorithm>
#include <chrono>

#include "base/stopwatch.h"

namespace yoke {
namespace {

const Stopwatch since_process_began;

// Steps and saves vary.
constexpr double caution = 1.25;

// For the launcher's start, and for the ranks to end.
double seconds_to_spare(double limit) { return std::min(0.5 + limit / 10, 30.0); }

}  // namespace

double process_seconds() { return since_process_began.seconds(); }

double seconds_since_1970() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

void Deadline::note_step(double seconds, int64_t rows) {
  longest_step_ = std::max(longest_step_, seconds);
  seconds_a_row_ = seconds / static_cast<double>(rows);
}

void Deadline::note_evaluation(double seconds, int64_t rows) {
  seconds_an_evaluated_row_ = std::max(seconds_an_evaluated_row_, seconds / static_cast<double>(rows));
}

void Deadline::note_save(double seconds) { longest_save_ = std::max(longest_save_.load(), seconds); }

bool Deadline::leaves_time(double now, int64_t rows, int64_t evaluated_rows) const {
  const double step = std::max(longest_step_, seconds_a_row_ * static_cast<double>(rows));
  // The forward pass is about a third of a step.
  const double an_evaluated_row =
      seconds_an_evaluated_row_ > 0 ? seconds_an_evaluated_row_ : seconds_a_row_ / 2;
  // The last save may have to wait for one that is still going on.
  const double work = step + an_evaluated_row * static_cast<double>(evaluated_rows) + 2 * longest_save_;
  return now + caution * work + seconds_to_spare(limit_) < limit_;
}

}  // namespace yoke
