#include "report/step_log.h"

#include <simdjson.h>

#include <algorithm>

#include "base/error.h"

namespace yoke {
namespace {

constexpr size_t most_figures = 256;
constexpr size_t longest_line = 1 << 20;
constexpr int64_t last_possible_step = int64_t{1} << 53;  // The page's script counts in doubles.
constexpr double longest_time = 1e11;

void note(Incidents& incidents, int64_t step) {
  if (++incidents.count <= static_cast<int64_t>(Incidents::most_listed)) incidents.steps.push_back(step);
}

class Reader {
 public:
  explicit Reader(Path path) : path_(std::move(path)) {}

  // In pieces, and not mapped, because a run that resumes meanwhile shortens the file.
  StepLog read() {
    File file = File::open(path_);
    std::string buffer(longest_line + simdjson::SIMDJSON_PADDING, '\0');
    for (size_t held = 0;;) {
      const int64_t got = file.read(buffer.data() + held, static_cast<int64_t>(longest_line - held));
      std::string_view rest(buffer.data(), held + static_cast<size_t>(got));
      const bool is_last_piece = rest.size() < longest_line;
      for (size_t end = rest.find('\n'); end != std::string_view::npos; end = rest.find('\n')) {
        read_line(rest.substr(0, end));
        rest.remove_prefix(end + 1);
        ++line_number_;
      }
      if (is_last_piece) {
        // An editor may have dropped the last line break. Half a line is one that the run is still writing.
        if (rest.ends_with('}')) read_line(rest);
        break;
      }
      if (rest.size() == longest_line) bad_line("the line is longer than 1 MiB");
      held = rest.size();
      std::copy(rest.begin(), rest.end(), buffer.begin());
    }
    if (log_.step_seconds > 0 && timed_tokens_ > 0)
      log_.tokens_per_second = timed_tokens_ / log_.step_seconds;
    return std::move(log_);
  }

 private:
  // The fields that mean more than their curve.
  struct Line {
    int64_t step = 0;
    double time = 0;
    double seconds = 0;
    double speed = 0;
    bool skipped = false;
  };

  [[noreturn]] void bad_line(std::string_view cause) const {
    refuse("{}:{}: {}. Mend the line or delete it.", path_, line_number_, cause);
  }

  void read_line(std::string_view text) {
    if (text.find_first_not_of(" \t\r") == std::string_view::npos) return;
    simdjson::dom::object object;
    if (parser_.parse(text.data(), text.size(), false).get(object) != simdjson::SUCCESS)
      bad_line("this is not one JSON object");
    Line line;
    if (object["step"].get(line.step) != simdjson::SUCCESS || line.step < 1 || line.step > last_possible_step)
      bad_line("\"step\" must be a whole number from 1");
    if (line.step <= log_.last.step)
      bad_line(fmt::format("step {} follows step {}", line.step, log_.last.step));
    for (const simdjson::dom::key_value_pair member : object) read_member(member.key, member.value, line);
    if (line.skipped) note(log_.skipped, line.step);
    log_.last = {line.step, line.time};
    log_.step_seconds += line.seconds;
    timed_tokens_ += line.speed * line.seconds;
  }

  void read_member(std::string_view key, simdjson::dom::element value, Line& line) {
    if (key == "step") return;
    if (key == "loss_spike") {
      if (bool is_set = false; value.get(is_set) == simdjson::SUCCESS && is_set) note(log_.spikes, line.step);
      return;
    }
    if (key == "slow_rank") {
      if (int64_t rank = 0; value.get(rank) == simdjson::SUCCESS) note(log_.slow_ranks[rank], line.step);
      return;
    }
    if (value.is_null()) {
      line.skipped = line.skipped || key == "grad_norm";
      figure(key).last.reset();
      return;
    }
    double number = 0;
    if (value.get(number) != simdjson::SUCCESS) {
      if (key == "loss") bad_line("\"loss\" must be a number or null");
      return;
    }
    if (key == "time") {
      line.time = seconds(key, number);
      return;
    }
    LoggedFigure& to = figure(key);
    if (key == "step_seconds") line.seconds = seconds(key, number);
    if (key == "tokens_per_second") line.speed = number;
    if (key == "skipped_steps" && number > to.last.value_or(number)) line.skipped = true;
    to.curve.add(line.step, number);
    to.last = number;
    to.least = std::min(to.least.value_or(number), number);
    to.most = std::max(to.most.value_or(number), number);
  }

  double seconds(std::string_view key, double number) const {
    if (number < 0 || number > longest_time) bad_line(fmt::format("\"{}\" is no time", key));
    return number;
  }

  // Lines give their fields in the same order, so the search begins after the last hit.
  LoggedFigure& figure(std::string_view key) {
    std::vector<LoggedFigure>& figures = log_.figures;
    for (size_t tried = 0; tried < figures.size(); ++tried) {
      if (++hit_ >= figures.size()) hit_ = 0;
      if (figures[hit_].key == key) return figures[hit_];
    }
    if (figures.size() == most_figures)
      bad_line(fmt::format("a report plots at most {} fields", most_figures));
    return figures.emplace_back(LoggedFigure{.key = std::string(key)});
  }

  Path path_;
  int64_t line_number_ = 1;
  simdjson::dom::parser parser_;
  StepLog log_;
  size_t hit_ = 0;
  double timed_tokens_ = 0;
};

}  // namespace

const LoggedFigure& StepLog::figure(std::string_view key) const {
  static const LoggedFigure none;
  const auto found =
      std::find_if(figures.begin(), figures.end(), [&](const LoggedFigure& f) { return f.key == key; });
  return found == figures.end() ? none : *found;
}

StepLog read_step_log(const Path& path) { return Reader(path).read(); }

}  // namespace yoke
