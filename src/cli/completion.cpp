#include "cli/completion.h"

#include <algorithm>

#include "cli/commands.h"
#include "support/text.h"
#include "support/values.h"

namespace temper::cli {
namespace {

using Commands = std::map<std::string, CommandWords>;

template <class Map>
std::string keys_of(const Map& map) {
  std::vector<std::string> keys;
  for (const auto& entry : map) keys.push_back(entry.first);
  return join(keys, " ");
}

/// Branches of a `case` on `COMMAND:PREVIOUS:CURRENT` that set `offer`. Both bash and zsh read them.
std::string branches(const Commands& commands) {
  std::string result;
  for (const auto& [name, command] : commands) {
    for (const auto& [option, choices] : command.options)
      if (!choices.empty()) result += text("    {}:{}:*) offer='{}' ;;\n", name, option, join(choices, " "));
    result += text("    {}:*:-*) offer='{}' ;;\n", name, keys_of(command.options));
  }
  return result + text("    :*) offer='{} --help --version' ;;\n", keys_of(commands));
}

constexpr std::string_view kBash = R"(_temper() {{
  local current=${{COMP_WORDS[COMP_CWORD]}} previous=${{COMP_WORDS[COMP_CWORD - 1]}} command='' offer=''
  ((COMP_CWORD < 2)) || command=${{COMP_WORDS[1]}}
  case $command:$previous:$current in
{}  esac
  mapfile -t COMPREPLY < <(compgen -W "$offer" -- "$current")
}}
complete -o default -F _temper temper)";

constexpr std::string_view kZsh = R"(_temper() {{
  local command='' offer=''
  ((CURRENT < 3)) || command=${{words[2]}}
  case ${{command}}:${{words[CURRENT - 1]}}:${{words[CURRENT]}} in
{}  esac
  compadd -- ${{=offer}} || _files
}}
compdef _temper temper)";

std::string fish_script(const Commands& commands) {
  std::vector<std::string> lines;
  for (const auto& [name, command] : commands) {
    lines.push_back(text("complete -c temper -f -n __fish_use_subcommand -a {} -d {}", name, quote(command.summary)));
    for (const auto& [option, choices] : command.options)
      lines.push_back(text("complete -c temper -n '__fish_seen_subcommand_from {}' -l {}{}", name, option.substr(2),
                           choices.empty() ? "" : text(" -x -a '{}'", join(choices, " "))));
  }
  return join(lines, "\n");
}

}  // namespace

std::string completion_script(std::string_view shell, const Commands& commands) {
  if (shell == "bash") return text(kBash, branches(commands));
  if (shell == "zsh") return text(kZsh, branches(commands));
  if (shell == "fish") return fish_script(commands);
  throw UsageError(text("{} is not one of bash, zsh, fish", quote(shell)));
}

std::vector<std::string> literal_choices(std::string_view form) {
  std::vector<std::string> words = split(form, '|');
  const auto is_literal = [](const std::string& word) {
    return word.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == std::string::npos;
  };
  if (words.size() < 2 || !is_literal(words.front())) return {};
  std::erase_if(words, std::not_fn(is_literal));
  return words;
}

}  // namespace temper::cli
