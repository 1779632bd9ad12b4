// Compiled kernels, kept between builds in a folder with a file for each.
//
// A file is named by its key in hexadecimal, and holds a line with a checksum and then the code. It appears whole or
// not at all, so builds can share the folder, and any of it can be deleted at any time.
#pragma once

#include <atomic>
#include <filesystem>

#include "backends/tactic.h"

namespace temper {

/// Thread-safe. It never throws over its folder: what cannot be read or written is compiled.
class KernelCache final : public CodeCache {
 public:
  static constexpr std::uintmax_t kDefaultCapacityBytes = std::uintmax_t{256} << 20;

  /// `toolchain` names what the code depends on besides its key. Code from other toolchains is not seen.
  KernelCache(std::filesystem::path folder, std::string_view toolchain,
              std::uintmax_t capacity_bytes = kDefaultCapacityBytes);
  /// If it has added anything, deletes the files that were used longest ago until the rest fit the capacity.
  ~KernelCache() override;

  std::shared_ptr<const std::string> get(std::uint64_t key, const std::function<std::string()>& make) override;

 private:
  void trim() const;

  std::filesystem::path folder_;
  std::uint64_t toolchain_hash_;
  std::uintmax_t capacity_bytes_;
  std::atomic<bool> has_grown_ = false;
};

}  // namespace temper
