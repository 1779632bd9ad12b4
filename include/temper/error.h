// The one exception type that Temper throws.
#pragma once

#include <exception>
#include <memory>
#include <string>
#include <string_view>

#include "temper/export.h"

namespace temper {

enum class ErrorCode {
  kInvalidModel = 1,  ///< The model breaks the rules of its format.
  kUnsupported,       ///< The request is valid, but this release cannot do it.
  kInvalidArgument,   ///< An option or an input tensor is wrong.
  kDamagedEngine,
  kMissingPlugin,
  kOutOfMemory,
  kDevice,     ///< The GPU, its driver or one of its libraries failed or is absent.
  kFile,       ///< A file could not be read or written.
  kCancelled,  ///< The caller stopped a build or a run.
  kInternal,   ///< A fault in Temper itself.
};

/// The code in lower case with underscores, such as "invalid_model".
TEMPER_API std::string_view error_code_name(ErrorCode code);

/// The message has the form `file: node: what was found and needed`, followed by `note:` lines that say what to try.
class TEMPER_API Error : public std::exception {
 public:
  Error(ErrorCode code, std::string message);

  ErrorCode code() const noexcept { return code_; }
  const char* what() const noexcept override { return text_->c_str(); }

  /// Puts an enclosing place, such as a node or a file, in front of the message.
  Error& add_place(std::string_view place);
  Error& add_note(std::string_view note);

 private:
  ErrorCode code_;
  std::shared_ptr<const std::string> text_;  // Shared, so that copying the exception cannot throw.
};

}  // namespace temper
