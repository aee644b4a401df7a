// `stop.after`: whether there is time for one more step, judged by what this launch has measured.
#pragma once

#include <atomic>
#include <cstdint>

namespace yoke {

// Since the process began.
double process_seconds();
double seconds_since_1970();

// All times are in seconds, and `now` counts from the same start as the limit.
class Deadline {
 public:
  explicit Deadline(double limit) : limit_(limit) {}

  void note_step(double seconds, int64_t rows);
  void note_evaluation(double seconds, int64_t rows);
  // From its start until it was durable. Any one thread may call it.
  void note_save(double seconds);

  // For a step of `rows`, the evaluation after it, a save and the exit.
  bool leaves_time(double now, int64_t rows, int64_t evaluated_rows) const;
  // A launch that has not saved by then does so, to learn how long that takes.
  bool is_half_gone(double now) const { return now + longest_step_ >= limit_ / 2; }

 private:
  double limit_;
  double longest_step_ = 0;
  double seconds_a_row_ = 0;             // Of the last step.
  double seconds_an_evaluated_row_ = 0;  // Of the slowest evaluation; 0 before the first.
  std::atomic<double> longest_save_ = 0;
};

}  // namespace yoke
