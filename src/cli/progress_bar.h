// A build's progress on standard error.
#pragma once

#include <memory>
#include <string_view>

namespace temper::cli {

/// Shows nothing unless standard error is a terminal. Log lines go above it, and it leaves no trace.
class ProgressBar {
 public:
  explicit ProgressBar(bool is_wanted);
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  void show(std::string_view stage, int done, int total);

 private:
  struct Display;
  std::unique_ptr<Display> display_;
};

}  // namespace temper::cli
