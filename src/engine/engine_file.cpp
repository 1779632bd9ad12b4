#include "engine/engine_file.h"

#include <algorithm>
#include <array>

#include "engine/container.h"
#include "engine/sections.h"
#include "engine/weights.h"
#include "support/log.h"

namespace temper {
namespace {

constexpr SectionKind kInterface{"interface"};
constexpr SectionKind kGraph{"graph"};
constexpr SectionKind kWeights{"weights"};
constexpr SectionKind kStates{"states"};
constexpr SectionKind kOverflow{"overflow", 1, false};
constexpr SectionKind kRefit{"refit", 1, false};
constexpr SectionKind kPlan{"plan", kPlanVersion, false};

void refuse_unknown_sections(const ContainerReader& reader) {
  constexpr std::array kKnown = {kInterface, kGraph, kWeights, kStates};
  for (const Section& section : reader.sections()) {
    const auto knows = [&](const SectionKind& kind) {
      return kind.name == section.name && kind.version >= section.version;
    };
    if (section.required && std::none_of(kKnown.begin(), kKnown.end(), knows))
      fail(Code::kUnsupported,
           "the engine needs version {} of section {}, which this release cannot read\nnote: upgrade Temper",
           section.version, quote(section.name));
  }
}

const Section& find_section(const ContainerReader& reader, const SectionKind& kind) {
  for (const Section& section : reader.sections())
    if (section.name == kind.name) return section;
  fail(Code::kDamagedEngine, "the engine is damaged: it has no section {}", quote(kind.name));
}

/// Runs `decode`, and reports an invalid model as a damaged engine.
template <class Decode>
auto decode_section(const ContainerReader& reader, const Section& section, Decode&& decode) {
  const std::string bytes = reader.read(section);
  try {
    return decode(bytes);
  } catch (const Error& error) {
    const bool keeps_code = error.code() == Code::kUnsupported || error.code() == Code::kOutOfMemory ||
                            error.code() == Code::kMissingPlugin;
    fail(keeps_code ? error.code() : Code::kDamagedEngine, "section {}: {}", quote(section.name), error.what());
  }
}

ContainerWriter all_but_weights(const EngineContents& contents, WeightWriter& weights) {
  const PrintOptions print{.store_weight = [&](const Tensor& tensor) { return weights.store(tensor); }};
  ContainerWriter file;
  file.add(kInterface, encode_interface(contents.interface));
  file.add(kGraph, print_graph(contents.portable, print));
  if (contents.interface.states.count() > 0) file.add(kStates, encode_states(contents.interface.states));
  if (contents.interface.overflow) file.add(kOverflow, encode_overflow(*contents.interface.overflow));
  for (const StoredPlan& plan : contents.plans) file.add(kPlan, encode_plan(plan, print));
  if (contents.refit) file.add(kRefit, encode_refit(*contents.refit, print));
  return file;
}

}  // namespace

void write_engine(const EngineContents& contents, const WriteFile& write, const WeightBlock* block) {
  WeightWriter weights(block);
  ContainerWriter file = all_but_weights(contents, weights);
  file.add_stream(kWeights, [&](const TakeBytes& take) { weights.read(take); });
  const ByteStream bytes = file.finish();
  write(bytes, static_cast<int64_t>(file.size_bytes()));
}

std::string write_without_weights(const EngineContents& contents, WeightWriter& weights) {
  return joined(all_but_weights(contents, weights).finish());
}

EngineContents read_engine(const ByteSource& source, Plans plans) {
  return read_engine(source, plans, read_weights(source));
}

Tensor read_weights(const ByteSource& source) {
  const ContainerReader reader(source);
  refuse_unknown_sections(reader);
  const Section& section = find_section(reader, kWeights);
  Tensor weights = Tensor::empty(DType::kU8, {static_cast<int64_t>(section.size_bytes)});
  reader.read(section, weights.data());
  return weights;
}

EngineContents read_engine(const ByteSource& source, Plans plans, const Tensor& weights) {
  const ContainerReader reader(source);
  const LoadWeight load_weight = [&](int64_t offset, DType dtype, const Ints& shape) {
    return weight_at(weights, offset, dtype, shape);
  };

  EngineContents contents;
  contents.portable = decode_section(reader, find_section(reader, kGraph),
                                     [&](std::string_view bytes) { return parse_graph(bytes, load_weight); });
  contents.interface = decode_section(reader, find_section(reader, kInterface), [&](std::string_view bytes) {
    return decode_interface(bytes, contents.portable);
  });
  for (const Section& section : reader.sections()) {
    if (section.name == kStates.name) {
      contents.interface.states = decode_section(
          reader, section, [&](std::string_view bytes) { return decode_states(bytes, contents.portable); });
    }
    if (section.name == kOverflow.name && section.version == kOverflow.version)
      contents.interface.overflow = decode_section(reader, section, decode_overflow);
    if (section.name == kRefit.name && section.version == kRefit.version) {
      contents.refit =
          decode_section(reader, section, [&](std::string_view bytes) { return decode_refit(bytes, load_weight); });
    }
    if (section.name != kPlan.name || plans == Plans::kIgnore) continue;
    if (section.version == kPlan.version) {
      contents.plans.push_back(decode_section(
          reader, section, [&](std::string_view bytes) { return decode_plan(bytes, load_weight, contents); }));
    } else {
      log(LogLevel::kInfo, "skipping a plan of version {}; this release uses version {}", section.version,
          kPlanVersion);
    }
  }
  return contents;
}

}  // namespace temper
