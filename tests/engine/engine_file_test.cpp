#include "engine/engine_file.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <numeric>

#include "engine/container.h"
#include "engine/weights.h"
#include "ir/builder.h"
#include "ir/text.h"
#include "support/tensors.h"
#include "testing/errors.h"

namespace temper {
namespace {

using testing::fails_with;

Graph scaling_graph(const Tensor& weights) {
  Builder b(Folding::kOff);
  const Value x = b.input("x", {DType::kF32, {Dim::symbol("n"), weights.element_count()}});
  b.output("y", x * b.reshape(b.constant(weights), {1, weights.element_count()}));
  return b.finish();
}

EngineContents sample(int64_t weight_count = 200) {
  const Tensor weights = random_tensor(DType::kF32, {weight_count}, 1);
  auto plan = std::make_shared<Plan>();
  plan->device_fingerprint = "some device";
  plan->graph = scaling_graph(weights.reshaped({2, weight_count / 2}));
  plan->allow_tf32 = true;
  plan->typical = {{"n", 8}};
  plan->code[7] = std::make_shared<const std::string>("\0machine\xff", 9);
  plan->trials[9] = {{"fast", "tile=8", 1.5, ""}, {"odd", "", 0, "declined"}};
  return {{Precision::kTF32, {Layout::kRowMajor}, {Layout::kRowMajor}, {{{"n", {1, 8, 32}}}}, {{"key", "value"}}},
          scaling_graph(weights),
          {{0, plan}}};
}

std::string bytes_of(const EngineContents& contents) {
  std::string bytes;
  write_engine(contents, [&](const ByteStream& file, int64_t) { bytes = joined(file); });
  return bytes;
}

EngineContents parse(const std::string& bytes, Plans plans = Plans::kRead) {
  return read_engine(ByteSource(std::as_bytes(std::span(bytes))), plans);
}

/// The sample with one more section, and valid checksums.
std::string with_section(const SectionKind& kind, const std::string& content) {
  const std::string original = bytes_of(sample());
  const ByteSource source(std::as_bytes(std::span(original)));
  const ContainerReader reader(source);
  ContainerWriter writer;
  writer.add(kind, content);
  for (const Section& section : reader.sections())
    writer.add({section.name, section.version, section.required}, reader.read(section));
  return joined(writer.finish());
}

const Tensor& weights_of(const Graph& graph) { return graph.nodes.front().op.as<Constant>()->value; }

TEST(EngineFile, EverythingSurvivesAndSavesToTheSameBytes) {
  const EngineContents written = sample();
  const EngineContents read = parse(bytes_of(written));
  EXPECT_EQ(read.interface.precision, Precision::kTF32);
  EXPECT_EQ(read.interface.profiles, written.interface.profiles);
  EXPECT_EQ(read.interface.metadata, written.interface.metadata);
  EXPECT_EQ(print_graph(read.portable), print_graph(written.portable));
  const Plan& plan = *read.plans.at(0).plan;
  EXPECT_EQ(plan.device_fingerprint, "some device");
  EXPECT_EQ(plan.typical.at("n"), 8);
  EXPECT_EQ(*plan.code.at(7), std::string("\0machine\xff", 9));
  EXPECT_EQ(plan.trials.at(9).at(0).time_us, 1.5);
  EXPECT_EQ(plan.trials.at(9).at(1).rejected, "declined");
  EXPECT_EQ(bytes_of(read), bytes_of(written));
}

TEST(EngineFile, ThePlanAndThePortableGraphShareOneAlignedCopyOfTheWeights) {
  const std::string bytes = bytes_of(sample(100'000));
  EXPECT_LT(bytes.size(), 404'000);
  const EngineContents read = parse(bytes);
  EXPECT_EQ(weights_of(read.portable).data(), weights_of(read.plans.at(0).plan->graph).data());
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(weights_of(read.portable).data()) % 64, 0);
}

TEST(EngineFile, EveryTruncationAndEveryBitFlipIsRefused) {
  std::string bytes = bytes_of(sample());
  for (size_t offset = 0; offset < bytes.size(); ++offset) {
    EXPECT_THROW(parse(bytes.substr(0, offset)), Error) << offset;
    for (int bit = 0; bit < 8; ++bit) {
      bytes[offset] ^= 1 << bit;
      EXPECT_THROW(parse(bytes), Error) << offset;
      bytes[offset] ^= 1 << bit;
    }
  }
  EXPECT_THAT([&] { parse(bytes.substr(0, 500)); }, fails_with(Code::kDamagedEngine, "cut short: it has 500 bytes"));
  EXPECT_THAT([&] { parse(bytes + "x"); }, fails_with(Code::kDamagedEngine, "its header says"));
}

TEST(EngineFile, ANewerFormatIsRefusedByVersion) {
  std::string bytes = bytes_of(sample());
  bytes[8] = 2;
  EXPECT_THAT([&] { parse(bytes); }, fails_with(Code::kUnsupported, "format version 2"));
}

TEST(EngineFile, AnUnknownSectionIsSkippedUnlessItIsRequired) {
  EXPECT_EQ(parse(with_section({"novelty", 1, false}, "?")).plans.size(), 1);
  EXPECT_THAT([] { parse(with_section({"novelty", 1, true}, "?")); }, fails_with(Code::kUnsupported, "\"novelty\""));
  EXPECT_THAT([] { parse(with_section({"graph", 2, true}, "?")); }, fails_with(Code::kUnsupported, "version 2 of"));
}

TEST(EngineFile, PlansOfOtherReleasesAndIgnoredPlansAreNotRead) {
  EXPECT_EQ(parse(with_section({"plan", kPlanVersion + 1, false}, "?")).plans.size(), 1);
  EXPECT_TRUE(parse(with_section({"plan", kPlanVersion, false}, "?"), Plans::kIgnore).plans.empty());
}

TEST(EngineFile, NonsenseBehindAValidChecksumIsDamage) {
  for (const SectionKind& kind :
       {SectionKind{"interface"}, SectionKind{"graph"}, SectionKind{"plan", kPlanVersion, false}})
    EXPECT_THAT([&] { parse(with_section(kind, std::string(40, '\xff'))); },
                fails_with(Code::kDamagedEngine, quote(kind.name)));
  EXPECT_THAT([] { parse(with_section({"weights"}, "tiny")); }, fails_with(Code::kDamagedEngine, "does not fit"));
}

TEST(Weights, ViewsAndEqualTensorsTakeNoMoreRoom) {
  const Tensor first = random_tensor(DType::kF32, {100}, 1);
  WeightWriter writer;
  EXPECT_EQ(writer.store(first), 0);
  EXPECT_EQ(writer.store(random_tensor(DType::kF32, {100}, 2)), 512);
  EXPECT_EQ(writer.store(random_tensor(DType::kF32, {100}, 1)), 0);
  EXPECT_EQ(writer.store(Tensor::view(DType::kF32, {50}, first.elements<float>().data() + 10)), 40);
  EXPECT_EQ(std::move(writer).gather().size_bytes(), 912);
}

class Files : public ::testing::Test {
 protected:
  Files() { std::filesystem::create_directory(folder_); }
  ~Files() override { std::filesystem::remove_all(folder_); }

  std::filesystem::path folder_ = std::filesystem::temp_directory_path() / text("temper-files-{}", getpid());
};

TEST_F(Files, ASectionBeyondFourGibibytesIsFound) {
  const std::string zeros(size_t{1} << 20, '\0');
  ContainerWriter writer;
  writer.add_stream({"filler", 1, false}, [&](const TakeBytes& take) {
    for (int i = 0; i < 4100; ++i) take(zeros);
  });
  writer.add({"last"}, "found");
  {
    std::ofstream sparse(folder_ / "large", std::ios::binary);
    writer.finish()([&](std::string_view piece) {
      if (piece.data() == zeros.data()) {
        sparse.seekp(std::ssize(piece), std::ios::cur);
      } else {
        sparse << piece;
      }
    });
  }
  const ByteSource source(folder_ / "large");
  const ContainerReader reader(source);
  EXPECT_EQ(reader.sections().at(0).size_bytes, std::uint64_t{4100} << 20);
  EXPECT_EQ(reader.read(reader.sections().at(1)), "found");
}

TEST_F(Files, ALargeRangeIsReadWholeAndInOrder) {
  std::vector<std::uint32_t> counting((9 << 20) + 1);
  std::iota(counting.begin(), counting.end(), 0);
  const std::string_view bytes(reinterpret_cast<const char*>(counting.data()), counting.size() * sizeof(std::uint32_t));
  replace_file(folder_ / "large", std::array{bytes});
  const ByteSource file(folder_ / "large");
  const ByteSource memory(std::as_bytes(std::span(bytes)));
  for (const size_t count : {size_t{32} << 20, bytes.size() - 3}) {
    EXPECT_TRUE(file.read(3, count) == bytes.substr(3, count));
    EXPECT_TRUE(memory.read(3, count) == bytes.substr(3, count));
  }
  std::filesystem::resize_file(folder_ / "large", 20 << 20);
  EXPECT_THAT([&] { file.read(0, bytes.size()); }, fails_with(Code::kFile, "shrank"));
}

TEST_F(Files, ReplacingKeepsLinksAndPermissionsAndLeavesNothingBehind) {
  namespace fs = std::filesystem;
  replace_file(folder_ / "real", std::array<std::string_view, 1>{"old"});
  fs::permissions(folder_ / "real", fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("real", folder_ / "link");
  replace_file(folder_ / "link", std::array<std::string_view, 3>{"n", "", "ew"});
  EXPECT_EQ(read_file(folder_ / "real"), "new");
  EXPECT_EQ(fs::status(folder_ / "real").permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_), {}), 2);
}

TEST_F(Files, FaultsNameTheirCause) {
  EXPECT_THAT([&] { read_file(folder_ / "absent"); }, fails_with(Code::kFile, "No such file"));
  EXPECT_THAT([&] { read_file(folder_); }, fails_with(Code::kFile, "folder"));
  EXPECT_THAT([&] { replace_file(folder_ / "absent" / "file", Pieces()); }, fails_with(Code::kFile, "cannot create"));
}

}  // namespace
}  // namespace temper
