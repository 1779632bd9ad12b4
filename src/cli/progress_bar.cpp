#include "cli/progress_bar.h"

#include <cstdint>
#include <indicators/progress_bar.hpp>
#include <iostream>

#include "support/log.h"
#include "support/os/terminal.h"

namespace temper::cli {
namespace {

void erase_line() { std::cerr << "\r\033[K" << std::flush; }

}  // namespace

struct ProgressBar::Display {
  indicators::ProgressBar bar{indicators::option::BarWidth{30}, indicators::option::Stream{std::cerr}};
  std::string label;
};

ProgressBar::ProgressBar(bool is_wanted) {
  if (!is_wanted || !os::obeys_escape_sequences(stderr) || !log_is_enabled(LogLevel::kInfo)) return;
  display_ = std::make_unique<Display>();
  set_log_handler([](LogLevel level, std::string_view message) {
    erase_line();
    os::print(stderr, text("temper: {}{}\n", level == LogLevel::kWarning ? "warning: " : "", message));
  });
}

ProgressBar::~ProgressBar() {
  if (!display_) return;
  set_log_handler({});
  erase_line();
}

void ProgressBar::show(std::string_view stage, int done, int total) {
  if (!display_) return;
  std::string label = total > 1 ? text("{} {}/{}", stage, done, total) : std::string(stage);
  if (label == display_->label) return;
  display_->bar.set_option(indicators::option::PostfixText{label});
  display_->label = std::move(label);
  // A full bar would end its line, and another stage may follow.
  display_->bar.set_progress(std::min<int64_t>(99, int64_t{100} * done / std::max(total, 1)));
}

}  // namespace temper::cli
