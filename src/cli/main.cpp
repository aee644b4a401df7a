#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>
#include <sstream>

#include "base/error.h"
#include "base/log.h"
#include "base/module.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/completion.h"
#include "cli/report.h"
#include "cli/submit_script.h"
#include "comm/failure.h"
#include "comm/job.h"
#include "comm/signals.h"
#include "train/settings.h"

namespace yoke {
namespace {

void add_command(CLI::App& app, const Command& command) {
  CLI::App* parser = app.add_subcommand(command.name, command.summary);
  for (const Option& option : command.options) {
    const auto add = [&]<class T>(T* value) {
      if constexpr (std::is_same_v<T, bool>) {
        return parser->add_flag(option.name, *value, option.help);
      } else {
        return parser->add_option(option.name, *value, option.help)->capture_default_str();
      }
    };
    CLI::Option* added = std::visit(add, option.value)->required(option.required);
    if (option.given != nullptr) added->each([given = option.given](const std::string&) { *given = true; });
  }
  const std::string more = command.takes_settings ? settings_help() : command.own_help;
  parser->footer("Example:\n  " + command.example + (more.empty() ? "" : "\n\n" + more));
}

std::string version() {
  std::vector<std::string> devices = {"cpu"};
  for (const char* name : {"cuda", "hip"}) {
    if (has_module(name)) devices.emplace_back(name);
  }
  if (has_module("emulated32")) devices.emplace_back("emulated");
  std::vector<std::string> others;
  for (const char* name : {"mpi", "nccl", "rccl", "cudnn", "parquet"}) {
    if (has_module(name)) others.emplace_back(name);
  }
  return fmt::format("yoke " YOKE_VERSION "\ndevices: {}\nmodules: {}", join(devices),
                     others.empty() ? "none" : join(others));
}

bool asks_for_help(const std::string& word) { return word == "--help" || word == "-h"; }

// Prints a text, once.
int show(const std::string& text) {
  return run_on_first_task([&] {
    print_output(text);
    return 0;
  });
}

bool trains(std::string_view command) { return command == "train" || command == "megatron"; }

int dispatch(int argc, char** argv) {
  // First of all, because Slurm's signal may come while the ranks are still finding each other.
  if (argc > 1 && trains(argv[1])) catch_stop_signals();
  CLI::App app("yoke pretrains and fine-tunes language models.", "yoke");
  app.set_version_flag("--version", version, "Show the version, and the devices and modules that are built");
  app.footer(
      "Example:\n  yoke train model=openai-community/gpt2 data.train=my.txt out=runs/mine\n\n`yoke COMMAND "
      "--help` describes a command.");
  app.require_subcommand(0, 1);
  const std::vector<Command> commands = {
      train_command(),  eval_command(),    generate_command(), tokenize_command(),  prepare_command(),
      export_command(), inspect_command(), bench_command(),    doctor_command(),    plan_command(),
      submit_command(), report_command(),  megatron_command(), completion_command()};
  // For the scripts of `yoke completion`. The parser would take the words for its own.
  if (argc == 4 && argv[1] == std::string_view("complete"))
    return show(completions(commands, argv[2], argv[3]));
  for (const Command& command : commands) add_command(app, command);
  // Prints docs/settings.md; a group without a name is left out of the help.
  const CLI::App* reference = app.add_subcommand("settings-reference")->group("");
  // For the script of `yoke submit`.
  const CLI::App* kinds = app.add_subcommand("mpi-kinds")->group("");

  for (const Command& command : commands) {
    if (argc < 2 || command.name != argv[1]) continue;
    char** const dashes = std::find(argv, argv + argc, std::string_view("--"));
    if (command.passed_on != nullptr && dashes != argv + argc) {
      command.passed_on->assign(dashes + 1, argv + argc);
      argc = static_cast<int>(dashes - argv);
    }
    if (command.own_words == nullptr) continue;
    command.own_words->assign(argv + 2, argv + argc);
    if (std::ranges::none_of(*command.own_words, asks_for_help)) return run_job(command.run);
    return show(app.get_subcommand(command.name)->help("yoke"));
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::ostringstream help;
    std::ostringstream complaint;
    if (app.exit(error, help, complaint) == 0) return show(help.str());
    const bool is_stray =
        app.got_subcommand("submit") && dynamic_cast<const CLI::ExtrasError*>(&error) != nullptr;
    const char* advice = is_stray ? "The flags of sbatch go after `--`" : "--help lists what is allowed";
    return run_job([&](const Job&) -> int { refuse("{}. {}.", error.what(), advice); });
  }
  for (const Command& command : commands) {
    if (!app.got_subcommand(command.name)) continue;
    return command.uses_ranks ? run_job(command.run)
                              : run_on_first_task([&] { return command.run(Job::alone()); });
  }
  if (reference->parsed()) return show(settings_reference());
  if (kinds->parsed()) return run_on_first_task([] { return show(mpi_kinds()); });
  return run_on_first_task([&] {
    log_line(app.help());
    return Failure::bad_input_status;
  });
}

}  // namespace
}  // namespace yoke

int main(int argc, char** argv) {
  // A limit on file size is then an error from write(), like a full disk, and not a silent death.
  std::signal(SIGXFSZ, SIG_IGN);
  return yoke::dispatch(argc, argv);
}
