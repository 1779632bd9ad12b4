#include "cli/trtexec/ports.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "cli/open_engine.h"
#include "support/boundary.h"
#include "support/files.h"
#include "support/ports.h"
#include "support/tensors.h"
#include "support/values.h"

namespace temper::cli {
namespace {

constexpr std::pair<std::string_view, DType> kTypeNames[] = {
    {"fp32", DType::kF32},  {"fp16", DType::kF16},  {"bf16", DType::kBF16},
    {"int32", DType::kI32}, {"int64", DType::kI64}, {"int8", DType::kI8},
    {"uint8", DType::kU8},  {"bool", DType::kBool}, {"fp8", DType::kF8E4M3FN}};

bool matches_name(std::string_view pattern, std::string_view name) {
  const size_t star = pattern.find('*');
  return name.size() >= pattern.size() - 1 && name.starts_with(pattern.substr(0, star)) &&
         name.ends_with(pattern.substr(star + 1));
}

Profile read_profile(const Flags& flags, const PortSource& inputs) {
  const std::array<Profile, 3> given = {read_shapes(flags, "minShapes", inputs),
                                        read_shapes(flags, "optShapes", inputs),
                                        read_shapes(flags, "maxShapes", inputs)};
  Profile profile;
  for (const Profile& any : given) {
    for (const auto& [input, shape] : any.shapes) {
      const auto first_of = [&, &input = input](std::initializer_list<int> order) -> const std::vector<Range>& {
        return given[*std::ranges::find_if(order, [&](int end) { return given[end].shapes.contains(input); })]
            .shapes.at(input);
      };
      const auto &least = first_of({0, 1, 2}), &best = first_of({1, 2, 0}), &most = first_of({2, 1, 0});
      if (least.size() != best.size() || best.size() != most.size())
        throw UsageError(text("--minShapes, --optShapes and --maxShapes give input {} different ranks", quote(input)));
      std::vector<Range>& ranges = profile.shapes[input] = {};
      for (size_t axis = 0; axis < shape.size(); ++axis)
        ranges.emplace_back(least[axis].opt, best[axis].opt, most[axis].opt);
    }
  }
  return profile;
}

/// 8-bit floats and integers are codes of some scale, so only these convert by a cast.
bool converts_to(DType from, DType to) {
  const auto is_real = [](DType dtype) { return is_float(dtype) && bit_width(dtype) >= 16; };
  const auto is_index = [](DType dtype) { return dtype == DType::kI32 || dtype == DType::kI64; };
  return from == to || (is_real(from) && is_real(to)) || (is_index(from) && is_index(to));
}

/// The first of `chw+hwc8` that Temper has. Channels that fill their vectors make a vectorised format a plain one.
std::optional<Layout> first_layout(const std::string& formats, const TensorInfo& port) {
  const size_t rank = port.shape.size();
  for (const std::string& format : split(formats, '+')) {
    if (format == "chw") return Layout::kRowMajor;
    const std::string plain = rank == 5 ? "dhwc" : "hwc";
    if ((rank == 4 || rank == 5) && (format == plain || (format == plain + "8" && port.shape[1] % 8 == 0) ||
                                     (format == plain + "16" && port.shape[1] % 16 == 0)))
      return Layout::kChannelsLast;
  }
  return std::nullopt;
}

/// A single format stands for all the ports that it suits.
void apply_formats(const Flags& flags, std::string_view flag, const std::vector<TensorInfo>& ports,
                   BuildOptions& build) {
  const std::vector<std::string> formats = split(flags.value(flag), ',');
  if (formats.empty()) return;
  if (formats.size() != 1 && formats.size() != ports.size())
    throw UsageError(
        text("--{} has {} formats, but needs one, or one for each of {}", flag, formats.size(), names_of(ports)));
  std::vector<std::string> obstacles;
  for (size_t index = 0; index < ports.size(); ++index) {
    const TensorInfo& port = ports[index];
    const std::string& format = formats[std::min(index, formats.size() - 1)];
    const std::vector<std::string> parts = split(format, ':');
    const auto* const type =
        std::ranges::find(kTypeNames, parts.empty() ? "" : parts[0], &std::pair<std::string_view, DType>::first);
    if (parts.size() != 2 || type == std::end(kTypeNames))
      throw UsageError(text("--{}: {} is not of the form TYPE:FORMAT, such as fp16:chw", flag, quote(format)));
    const std::optional<Layout> layout = first_layout(parts[1], port);
    const bool converts = converts_to(port.dtype, type->second);
    if (converts && type->second != port.dtype) build.port_types[port.name] = dtype_name(type->second);
    if (converts && layout == Layout::kChannelsLast) build.port_layouts[port.name] = "channels-last";
    if (!converts || !layout)
      obstacles.push_back(text("{} is {}, and cannot {}", quote(port.name), type_text(port),
                               converts ? "be laid out as " + parts[1] : "be " + parts[0]));
  }
  if (obstacles.empty()) return;
  if (formats.size() > 1 || obstacles.size() == ports.size())
    refuse_flag(text("{}={}", flag, flags.value(flag)),
                obstacles.front() +
                    "\nnote: fp32, fp16 and bf16 convert to each other, as do int32 and int64; the "
                    "layouts are chw, hwc and dhwc");
  for (const std::string& obstacle : obstacles) note_on_flag(flag, obstacle);
}

}  // namespace

Profile read_shapes(const Flags& flags, std::string_view flag, const PortSource& inputs) {
  Profile exact;
  Profile matched;
  for (const auto& [name, written] : flags.named_values(flag)) {
    const std::vector<Range> shape =
        at_place([&] { return text("--{}", flag); },
                 [&, &written = written] { return parse_shape(written == "scalar" ? "" : written); });
    if (name.find('*') == std::string::npos) {
      exact.shapes[name] = shape;
      continue;
    }
    std::vector<TensorInfo> ports = inputs();
    std::erase_if(ports, [&, &name = name](const TensorInfo& port) { return !matches_name(name, port.name); });
    if (ports.empty()) fail(Code::kInvalidArgument, "--{}: no input matches {}", flag, quote(name));
    for (const TensorInfo& port : ports) matched.shapes[port.name] = shape;
  }
  exact.shapes.merge(matched.shapes);
  return exact;
}

std::vector<Profile> read_profiles(const Flags& flags, const PortSource& inputs) {
  std::vector<Profile> profiles;
  size_t grouped_count = 0;
  const auto count_in = [](const Flags& some) {
    return some.all("minShapes").size() + some.all("optShapes").size() + some.all("maxShapes").size();
  };
  for (const Flags& group : flags.groups("profile")) {
    for (const char* name : {"minShapes", "optShapes", "maxShapes"})
      if (group.all(name).size() > 1) throw UsageError(text("each --{} after the first needs a --profile=N", name));
    if (flags.has("profile") && count_in(group) == 0)
      throw UsageError(text("--profile={} has no shapes", profiles.size()));
    grouped_count += count_in(group);
    profiles.push_back(read_profile(group, inputs));
  }
  if (grouped_count != count_in(flags)) throw UsageError("the shapes of a profile come after its --profile=N");
  if (const int64_t used = flags.size("useProfile", 0); used < std::ssize(profiles))
    profiles[used].shapes.merge(read_shapes(flags, "shapes", inputs).shapes);
  return profiles;
}

void apply_io_formats(const Flags& flags, EngineArguments& engine) {
  if (!flags.has("inputIOFormats") && !flags.has("outputIOFormats")) return;
  const ModelInfo model = describe_model(Source(engine.file), build_options(engine));
  apply_formats(flags, "inputIOFormats", model.inputs, engine.build);
  apply_formats(flags, "outputIOFormats", model.outputs, engine.build);
}

void apply_batch(EngineArguments& engine, const Range& batch, FixedBatch fixed) {
  for (const TensorInfo& input : describe_model(Source(engine.file), build_options(engine)).inputs) {
    if (input.shape.empty() || (input.shape[0] >= 0 && fixed == FixedBatch::kKeep)) continue;
    std::vector<Range>& shape = engine.profile.shapes[input.name] = {batch};
    for (size_t axis = 1; axis < input.shape.size(); ++axis) {
      if (input.shape[axis] < 0)
        fail(Code::kInvalidArgument, "input {} is {}, so a batch size is not enough for it", quote(input.name),
             shape_text(input));
      shape.emplace_back(input.shape[axis]);
    }
  }
}

Tensor read_raw_tensor(const std::string& path, const TensorInfo& port, const Ints& shape) {
  Ints stored_shape;
  std::vector<int> stored_axes(shape.size());
  for (const int axis : memory_order(port.layout, count_of(shape))) {
    stored_axes[axis] = count_of(stored_shape);
    stored_shape.push_back(shape[axis]);
  }
  return about_file(path, [&] {
    const Tensor tensor = Tensor::empty(port.dtype, stored_shape);
    const ByteSource source(path);
    if (source.size() != static_cast<std::uint64_t>(tensor.size_bytes()))
      fail(Code::kInvalidArgument, "it has {} bytes, but {} is {}{}, which takes {}", source.size(), quote(port.name),
           port.dtype, bracketed(shape), tensor.size_bytes());
    source.read(0, tensor.data(), source.size());
    return tensor.permuted(stored_axes);
  });
}

void write_raw_tensor(const TensorInfo& port, std::string_view role, const Tensor& tensor) {
  const auto* const type = std::ranges::find(kTypeNames, port.dtype, &std::pair<std::string_view, DType>::second);
  std::string name = text("{}.{}.{}.{}.raw", port.name, role, join(tensor.shape(), "."),
                          type != std::end(kTypeNames) ? type->first : dtype_name(port.dtype));
  const auto is_unsafe = [](unsigned char letter) {
    return std::isalnum(letter) == 0 && letter != '.' && letter != '-';
  };
  std::ranges::replace_if(name, is_unsafe, '_');
  const Tensor stored = tensor.permuted(memory_order(port.layout, tensor.rank())).dense();
  const std::array pieces = {std::string_view(static_cast<const char*>(stored.data()), stored.size_bytes())};
  write_output_file(name, pieces);
}

}  // namespace temper::cli
