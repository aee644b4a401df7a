// yoke's C++ interface, for C++17 and later. docs/api.md describes it.
//
// Nothing in `v1` changes its layout or its meaning. Settings, options and figures go by name, so a later
// release adds to them without breaking a program that was built against this one.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace yoke::v1 {

// Something went wrong while working.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The settings or the files are wrong, and no training began.
class InputError : public Error {
 public:
  using Error::Error;
};

// The library's, such as "0.1.0".
std::string version();

// Checked settings, which never change. Copies are cheap.
class Settings {
 public:
  // The words of `yoke train`: [RUN.yaml] [key=value ...].
  static Settings load(const std::vector<std::string>& words);

  // Moving copies too, so that none is ever empty.
  Settings(const Settings&) = default;
  Settings& operator=(const Settings&) = default;

  // As `key=value` would take it. What a run chooses for itself reads as `auto`.
  std::string get(const std::string& key) const;
  // A file that `load` reads to the same effect. Those that were not given are in it as comments.
  std::string to_yaml() const;

 private:
  friend struct Access;
  struct State;
  Settings() = default;
  std::shared_ptr<const State> state_;
};

// The ranks that work together. Only `run_job` gives one of several.
class Job {
 public:
  // This process alone.
  Job();
  Job(const Job&) = default;
  Job& operator=(const Job&) = default;

  int rank() const;
  int size() const;

 private:
  friend struct Access;
  struct State;
  std::shared_ptr<const State> state_;
};

// Joins the ranks that mpirun or srun started, if any, and runs `body`, which the Job must not outlive.
// Returns an exit status for `main`: that of `body`, or after it has reported an exception, 2 for an
// InputError and 1 for any other. It ends the process if a rank stalls or dies. A process calls it at most
// once.
int run_job(const std::function<int(const Job&)>& body);

// By their names in metrics.jsonl, or in the command's `--json`.
using Figures = std::map<std::string, double>;

enum class Next : uint8_t { go_on, stop };
using StepCallback = std::function<Next(int64_t step, const Figures& figures)>;

struct Outcome {
  bool finished = false;  // Otherwise the same call goes on from `checkpoint`.
  int64_t step = 0;
  std::string checkpoint;  // Its folder. Empty with `out=off`, and at step 0.
  Figures figures;         // `steps` and `tokens`, and those of the last step if this call took any.
};

// As `yoke train`, so it resumes. `on_step` runs on each rank after each step; if it asks on any to stop, all
// save that step and return. What it throws ends the run without saving. All the ranks of `job` call this.
Outcome train(const Settings& settings, const StepCallback& on_step = {}, const Job& job = {});

// As `yoke eval`. All the ranks of `job` call this.
Figures evaluate(const Settings& settings, const Job& job = {});

struct Generation {
  std::string text;  // Without the prompt.
  std::vector<int64_t> token_ids;
  bool ended = false;  // By an end token, and not by `max-tokens`.
  Figures figures;     // `prompt_tokens` and `cached_tokens`.
};

// As `yoke generate`, in this process alone. It loads the weights for its first text, and keeps them.
class Generator {
 public:
  // The command's flags without their first dashes: {{"max-tokens", "50"}, {"chat", "true"}}.
  using Options = std::map<std::string, std::string>;

  explicit Generator(const std::string& model, const Options& options = {});
  ~Generator();
  // These leave `other` without a model, so its `generate` throws.
  Generator(Generator&& other) noexcept;
  Generator& operator=(Generator&& other) noexcept;

  // Continues the text. With `chat`, replies to it as the conversation's next message.
  Generation generate(const std::string& prompt);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace yoke::v1
