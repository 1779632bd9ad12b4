// Scripts that complete the command line in a shell.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace temper::cli {

struct CommandWords {
  std::string summary;
  /// By long option: the values to choose from. None means a switch, or any value, for which files are offered.
  std::map<std::string, std::vector<std::string>> options;
};

/// `shell` is "bash", "zsh" or "fish".
std::string completion_script(std::string_view shell, const std::map<std::string, CommandWords>& commands);

/// The words of a form such as `auto|cpu|cuda:N`, without those that stand for something else.
std::vector<std::string> literal_choices(std::string_view form);

}  // namespace temper::cli
