#include "compiler/self_test.h"

#include <algorithm>

#include "backends/cuda/cuda_device.h"
#include "backends/open_device.h"
#include "compiler/load.h"
#include "compiler/tactic_check.h"
#include "support/os/child_process.h"
#include "support/os/library.h"
#include "support/os/system.h"
#include "temper/engine.h"

namespace temper {
namespace {

using TacticVerdict = TacticCheck::Verdict;

const Tactic& tactic_named(const Device& device, const std::string& name) {
  std::vector<std::string_view> names;
  for (const Tactic* tactic : device.tactics()) {
    if (tactic->name() == name) return *tactic;
    names.push_back(tactic->name());
  }
  fail(Code::kInvalidArgument, "this device has no tactic {}, but these: {}", quote(name), join(names, ", "));
}

/// The command is in `bin`, and the libraries are there or in `lib`.
std::filesystem::path installed_command() {
  return os::path_of_temper().parent_path().parent_path() / "bin" / (os::kIsWindows ? "temper.exe" : "temper");
}

/// The command prints the verdict, a colon and the detail, as its last line.
TacticCheck check_in_child(const std::filesystem::path& command, const Device& device, const std::string& tactic) {
  constexpr std::chrono::seconds kTimeLimit(120);
  const std::string place = device.location().is_host() ? "cpu" : text("cuda:{}", device.location().index);
  auto [output, failure] = os::run_child(command, {"doctor", "--check-tactic", tactic, "--device", place}, kTimeLimit);
  if (output.ends_with('\n')) output.pop_back();
  output.erase(0, output.rfind('\n') + 1);
  for (const TacticVerdict verdict : {TacticVerdict::kPassed, TacticVerdict::kFailed, TacticVerdict::kNotApplicable}) {
    const std::string prefix = text("{}: ", verdict_name(verdict));
    if (output.starts_with(prefix) && (failure.empty() || verdict == TacticVerdict::kFailed))
      return {tactic, verdict, output.substr(prefix.size())};
  }
  return {tactic, TacticVerdict::kFailed, "its process " + (failure.empty() ? "gave no verdict" : failure)};
}

std::string report_heading(const Device* device) {
  std::string heading = text("temper {} self-test on {}\n", version(), os::kIsWindows ? "Windows" : "Linux");
  if (device != nullptr && device->location().is_host()) return heading + device->fingerprint() + "\n";
  heading += open_device("cpu", 1)->fingerprint() + "\n";
  if (device != nullptr) heading += text("gpu: {}, {}\n", device->name(), device->fingerprint());
  std::vector<std::string> libraries;
  for (const cuda::Library& library : describe_cuda().libraries)
    libraries.push_back(text("{} {}", library.name, library.path.empty() ? "missing" : library.version));
  return heading + text("libraries: {}\n", join(libraries, ", "));
}

SelfTest conclude_self_test(const Device* device, std::vector<TacticCheck> checks) {
  const auto count = [&](TacticVerdict verdict) { return std::ranges::count(checks, verdict, &TacticCheck::verdict); };
  std::string report = report_heading(device) + "\n";
  for (const TacticCheck& check : checks)
    report += text("{:<17} {:<15} {}\n", check.tactic, verdict_name(check.verdict), check.detail);
  report += text("\n{} passed, {} failed, {} not applicable\n", count(TacticVerdict::kPassed),
                 count(TacticVerdict::kFailed), count(TacticVerdict::kNotApplicable));
  const bool passed = count(TacticVerdict::kFailed) == 0;
  return {passed, std::move(checks), std::move(report)};
}

}  // namespace

TacticCheck check_named_tactic(const std::string& tactic, const std::string& device) {
  const std::shared_ptr<Device> opened = open_device(strict_device(device));
  return check_tactic_on(opened, tactic_named(*opened, tactic));
}

SelfTest run_self_test(const SelfTestOptions& options) {
  std::shared_ptr<Device> device;
  try {
    device = open_device(strict_device(options.device));
  } catch (const Error& error) {
    if (error.code() == Code::kInvalidArgument) throw;
    return conclude_self_test(nullptr, {{"device", TacticVerdict::kFailed, fit_for_report(error.what())}});
  }
  std::vector<std::string> tactics = options.tactics;
  for (const std::string& name : tactics) tactic_named(*device, name);
  if (tactics.empty())
    for (const Tactic* tactic : device->tactics()) tactics.emplace_back(tactic->name());

  const std::filesystem::path command = options.command ? *options.command : installed_command();
  std::vector<TacticCheck> checks;
  for (const std::string& tactic : tactics) {
    if (options.progress && !options.progress("checking", count_of(checks), count_of(tactics)))
      fail(Code::kCancelled, "the self-test was cancelled");
    checks.push_back(check_in_child(command, *device, tactic));
  }
  return conclude_self_test(device.get(), std::move(checks));
}

}  // namespace temper
