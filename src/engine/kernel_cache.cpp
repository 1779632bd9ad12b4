#include "engine/kernel_cache.h"

#include <algorithm>
#include <array>
#include <optional>
#include <tuple>
#include <vector>

#include "support/files.h"
#include "support/hash.h"
#include "support/log.h"

namespace temper {
namespace {

constexpr std::string_view kExtension = ".kernel";

std::string kernel_checksum(std::string_view name, std::string_view code) {
  return text("{:016x}", hash_text(code, hash_text(name)));
}

std::optional<std::string> read_kernel(const std::filesystem::path& path) {
  if (!os::is_regular_file(path)) return std::nullopt;
  const std::string bytes = read_file(path);
  const size_t end = bytes.find('\n');
  if (end == std::string::npos) return std::nullopt;
  std::string code = bytes.substr(end + 1);
  if (bytes.substr(0, end) != kernel_checksum(path.filename().string(), code)) return std::nullopt;
  os::touch(path);
  return code;
}

/// A cache that fails only costs time.
void ignoring_file_errors(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    if (error.code() == Code::kCancelled) throw;
    log(LogLevel::kDebug, "the kernel cache: {}", error.what());
  }
}

}  // namespace

KernelCache::KernelCache(std::filesystem::path folder, std::string_view toolchain, std::uintmax_t capacity_bytes)
    : folder_(std::move(folder)), toolchain_hash_(hash_text(toolchain)), capacity_bytes_(capacity_bytes) {}

KernelCache::~KernelCache() {
  if (has_grown_) trim();
}

std::shared_ptr<const std::string> KernelCache::get(std::uint64_t key, const std::function<std::string()>& make) {
  const std::string name = text("{:016x}{}", hash_bytes(&key, sizeof(key), toolchain_hash_), kExtension);
  std::optional<std::string> code;
  ignoring_file_errors([&] { code = read_kernel(folder_ / name); });
  if (!code) {
    code = make();
    ignoring_file_errors([&] {
      os::create_folders(folder_);  // Writing reports a failure.
      const std::string header = kernel_checksum(name, *code) + '\n';
      const std::array<std::string_view, 2> pieces = {header, *code};
      replace_file(folder_ / name, pieces);
      has_grown_ = true;
    });
  }
  return std::make_shared<const std::string>(std::move(*code));
}

void KernelCache::trim() const {
  std::vector<std::tuple<std::chrono::nanoseconds, std::uintmax_t, std::filesystem::path>> files;
  std::error_code ignored;
  for (const std::filesystem::path& path : os::list_folder(folder_, ignored)) {
    if (path.extension() != kExtension) continue;
    const os::FileStatus status = os::status_of(path);
    if (status.kind == os::FileKind::kRegular) files.emplace_back(status.modified, status.size_bytes, path);
  }
  std::sort(files.rbegin(), files.rend());
  std::uintmax_t total_bytes = 0;
  for (const auto& [time, size_bytes, path] : files) {
    total_bytes += size_bytes;
    if (total_bytes > capacity_bytes_) os::remove_file(path);
  }
}

}  // namespace temper
