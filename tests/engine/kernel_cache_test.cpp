#include "engine/kernel_cache.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <chrono>
#include <fstream>

namespace temper {
namespace {

class KeptKernels : public ::testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(folder_); }

  /// What a new cache gives for the key, where compiling would give `fresh`.
  std::string get(std::uint64_t key, const std::string& fresh, std::string_view toolchain = "a") const {
    constexpr std::uintmax_t kRoomForTwo = 250;
    return *KernelCache(folder_, toolchain, kRoomForTwo).get(key, [&] { return fresh; });
  }

  void let_an_hour_pass() const {
    for (const auto& file : std::filesystem::directory_iterator(folder_))
      std::filesystem::last_write_time(file, file.last_write_time() - std::chrono::hours(1));
  }

  const std::filesystem::path folder_ = ::testing::TempDir() + "kernels-" + std::to_string(getpid());
};

TEST_F(KeptKernels, AreFoundByTheirKeyAndToolchain) {
  const std::string code("name\0\n\x7f", 7);
  EXPECT_EQ(get(1, code), code);
  EXPECT_EQ(get(1, "second"), code);
  EXPECT_EQ(get(2, "other key"), "other key");
  EXPECT_EQ(get(1, "other toolchain", "b"), "other toolchain");
}

TEST_F(KeptKernels, AreCompiledAgainIfDamaged) {
  get(1, "first");
  const std::filesystem::path file = *std::filesystem::directory_iterator(folder_);
  std::filesystem::resize_file(file, std::filesystem::file_size(file) - 1);
  EXPECT_EQ(get(1, "second"), "second");
  EXPECT_EQ(get(1, "third"), "second");
}

TEST_F(KeptKernels, MakeRoomByDroppingTheOneUsedLongestAgo) {
  const auto code = [](char letter) { return std::string(100, letter); };
  get(1, code('a'));
  let_an_hour_pass();
  get(2, code('b'));
  std::ofstream(folder_ / "notes.txt") << std::string(1000, 'n');
  let_an_hour_pass();
  get(1, code('x'));
  get(3, code('c'));
  EXPECT_EQ(get(1, code('x')), code('a'));
  EXPECT_EQ(get(3, code('x')), code('c'));
  EXPECT_EQ(get(2, code('x')), code('x'));
  EXPECT_TRUE(std::filesystem::exists(folder_ / "notes.txt"));
}

TEST_F(KeptKernels, AreCompiledWhereTheFolderCannotBeMade) {
  std::ofstream(folder_) << "a file";
  EXPECT_EQ(get(1, "first"), "first");
  EXPECT_EQ(get(1, "second"), "second");
}

}  // namespace
}  // namespace temper
