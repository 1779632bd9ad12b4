// The flags of trtexec, up to TensorRT 11.1. Each works as there, is noted as meaningless here, or is refused.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace temper::cli {

/// Pairs of a name and a value, in the order given.
using NamedValues = std::vector<std::pair<std::string, std::string>>;

class Flags {
 public:
  /// Logs a note for each flag that means nothing here, and throws for one whose effect Temper cannot give.
  explicit Flags(const std::vector<std::string>& arguments);

  bool has(std::string_view name) const { return !all(name).empty(); }
  std::vector<std::string> all(std::string_view name) const;
  /// The last, or empty if the flag is absent.
  std::string value(std::string_view name) const;
  /// The same, where it must be one of `choices`. Those are separated by `|`, and the first is the default.
  std::string choice(std::string_view name, std::string_view choices) const;
  std::int64_t size(std::string_view name, std::int64_t otherwise) const;
  double number(std::string_view name, double otherwise) const;
  /// `name:value,'other:name':value`
  NamedValues named_values(std::string_view name) const;

  /// For `--profile=0 ... --profile=1 ...`: what follows each, by its number. If it is absent, all flags are one group.
  std::vector<Flags> groups(std::string_view name) const;

 private:
  Flags() = default;

  NamedValues given_;
};

[[noreturn]] void refuse_flag(std::string_view flag, std::string_view reason);
void note_on_flag(std::string_view flag, std::string_view remark);

std::string trtexec_help();

}  // namespace temper::cli
