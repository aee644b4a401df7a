// The shells' scripts only ask the program, so they never fall behind its tables.
#include "cli/completion.h"

#include <memory>
#include <sstream>

#include "base/error.h"
#include "cli/report.h"
#include "megatron/flag_table.h"
#include "train/settings_table.h"

namespace yoke {
namespace {

using Words = std::vector<std::string>;

// Bash cuts words at "=", and replaces only the last piece.
constexpr const char* bash_script = R"sh(_yoke() {
  local line=${COMP_LINE:0:COMP_POINT} command= found
  local word=${line##*[[:space:]]}
  ((COMP_CWORD > 1)) && command=${COMP_WORDS[1]}
  COMPREPLY=()
  while IFS= read -r found; do
    [[ $found == *[=/] ]] && compopt -o nospace 2> /dev/null
    [[ $word == *=* && $COMP_WORDBREAKS == *=* ]] && found=${found#*=}
    printf -v found %q "$found"
    COMPREPLY+=("$found")
  done < <("${1/#\~/$HOME}" complete "$command" "$word" 2> /dev/null)
}
complete -o default -F _yoke yoke
)sh";

constexpr const char* zsh_script = R"sh(_yoke() {
  local command=
  ((CURRENT > 2)) && command=$words[2]
  local -a found=(${(f)"$(${(Q)words[1]/#\~/$HOME} complete "$command" "$PREFIX" 2> /dev/null)"})
  if (($#found)); then
    compadd -S '' -- ${(M)found:#*[=/]}
    compadd -- ${found:#*[=/]}
  else
    compset -P 1 '*='
    _files
  fi
}
compdef _yoke yoke
)sh";

Words flags_of(const Command& command) {
  Words flags = {"--help"};
  for (const Option& option : command.options) {
    std::istringstream names(option.name);
    for (std::string name; std::getline(names, name, ',');) flags.push_back(name);
  }
  if (command.name != "megatron") return flags;
  for (const megatron::FlagRule& rule : megatron::flag_rules()) {
    if (rule.group->fate != megatron::Fate::refused && !rule.name.ends_with('*')) flags.push_back(rule.name);
  }
  return flags;
}

// The type of a choice reads "`a`, `b` or `c`".
Words choices_of(const std::string& key) {
  const SettingRow* row = find_setting(key);
  if (row == nullptr || !row->type.starts_with('`')) return {};
  Words choices;
  for (size_t open = 0; open != std::string::npos;) {
    const size_t close = row->type.find('`', open + 1);
    YOKE_CHECK(close != std::string::npos);
    choices.push_back(key + "=" + row->type.substr(open + 1, close - open - 1));
    open = row->type.find('`', close + 1);
  }
  return choices;
}

// Keys, and what may lead to a RUN.yaml.
Words settings_like(const std::string& word) {
  if (const size_t equals = word.find('='); equals != std::string::npos)
    return choices_of(word.substr(0, equals));
  Words words;
  for (const SettingRow& row : settings_table()) words.push_back(row.key + "=");
  const std::string folder = word.substr(0, word.rfind('/') + 1);
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder + ".", ignored)) {
    const std::string name = entry.path().filename();
    if (name.starts_with('.') || name.find('\n') != std::string::npos) continue;
    if (entry.is_directory(ignored)) words.push_back(folder + name + "/");
    if (name.ends_with(".yaml") || name.ends_with(".yml")) words.push_back(folder + name);
  }
  return words;
}

Words candidates(const std::vector<Command>& commands, const std::string& name, const std::string& word) {
  if (name.empty()) {
    if (word.starts_with('-')) return {"--help", "--version"};
    Words names;
    for (const Command& command : commands) names.push_back(command.name);
    return names;
  }
  for (const Command& command : commands) {
    if (command.name != name) continue;
    if (word.starts_with('-')) return flags_of(command);
    if (command.takes_settings) return settings_like(word);
    if (name == "completion") return {"bash", "zsh"};
  }
  return {};
}

}  // namespace

std::string completions(const std::vector<Command>& commands, const std::string& name,
                        const std::string& word) {
  std::string lines;
  for (const std::string& candidate : candidates(commands, name, word)) {
    if (candidate.starts_with(word)) lines += candidate + "\n";
  }
  return lines;
}

Command completion_command() {
  const auto shell = std::make_shared<std::string>();
  return {.name = "completion",
          .summary = "Print the script with which a shell completes commands, flags and settings.",
          .example = "yoke completion bash >> ~/.bashrc",
          .options = {{"SHELL", "bash or zsh", shell.get(), true}},
          .run = [shell](const Job&) {
            if (*shell != "bash" && *shell != "zsh")
              refuse("there is no completion for \"{}\". Give bash or zsh.", *shell);
            print_output(*shell == "bash" ? bash_script : zsh_script);
            return 0;
          }};
}

}  // namespace yoke
