#include "backends/cpu/loop/window_reduction.h"

#include <algorithm>

#include "backends/cpu/loop/access.h"
#include "backends/cpu/loop/tiling.h"
#include "backends/cpu/simd/kernels.h"
#include "backends/cpu/simd/movement.h"
#include "loop/program_writer.h"
#include "support/tensors.h"

namespace temper::cpu {
namespace {

using Instruction = loop::Instruction;
using Kind = Instruction::Kind;

constexpr int64_t kLeastChannels = 8;
constexpr int64_t kShortestFlatLine = 48;
constexpr int64_t kMostTaps = 256;

/// `store(reduce(load) / divisor)`, in which what the load's guards exclude counts as the reduction's identity.
struct Pattern {
  const Instruction* load = nullptr;
  WindowFunction kernel = nullptr;
  int64_t element_bytes = 0;
  float factor = 1;
  float divisor = 1;
};

std::optional<Pattern> match(const loop::Program& program, InstructionSet instructions) {
  if (program.stores.size() != 1 || program.stores[0].is_inner || program.parallel.empty()) return std::nullopt;
  const auto operand = [&](const Instruction* of, int index) { return &program.code[of->operands[index]]; };
  const auto is_map = [](const Instruction* each, ScalarOp op) { return each->kind == Kind::kMap && each->op == op; };
  Pattern pattern;
  const Instruction* value = &program.code[program.stores[0].value];
  const DType dtype = value->dtype;
  const DType stored = program.outputs[program.stores[0].buffer].dtype;
  if (stored == DType::kF32 && (is_map(value, ScalarOp::kMul) || is_map(value, ScalarOp::kDiv)) &&
      operand(value, 1)->kind == Kind::kConstant) {
    (value->op == ScalarOp::kMul ? pattern.factor : pattern.divisor) =
        static_cast<float>(operand(value, 1)->float_value);
    value = operand(value, 0);
  }
  if (value->kind != Kind::kReduce) return std::nullopt;
  pattern.kernel = window_kernel(instructions, scalar_op(value->combine), stored);
  if (pattern.kernel == nullptr) return std::nullopt;
  const double identity = to_doubles(identity_of(value->combine, dtype)).front();

  const Instruction* load = operand(value, 0);
  double padding = 0;
  if (is_map(load, ScalarOp::kSelect)) {
    const Instruction* condition = operand(load, 0);
    const Instruction* otherwise = operand(load, 2);
    load = operand(load, 1);
    if (condition->kind != Kind::kInRange || condition->guards != load->guards || otherwise->kind != Kind::kConstant)
      return std::nullopt;
    padding = is_float(dtype) ? otherwise->float_value : static_cast<double>(otherwise->int_value);
  }
  if (load->kind != Kind::kLoad || !load->operands.empty() || (!load->guards.empty() && padding != identity))
    return std::nullopt;
  if (program.inputs[load->buffer].dtype != stored) return std::nullopt;
  pattern.element_bytes = dtype_size_bytes(stored);
  pattern.load = load;
  return pattern;
}

/// The axes are those of lines, then the pixels of a line, the channels, and those of the window.
struct Windows {
  struct Address {
    int64_t offset = 0;
    Ints strides;
  };
  Ints extents;
  int pixel_axis = 0;
  int64_t lines = 1;
  int64_t taps = 1;
  bool is_flat = false;            ///< Channels are few but pixels are dense, so vectors span several pixels.
  bool is_transposed = false;      ///< In the output, pixels are adjacent and channels are not.
  std::vector<Address> addresses;  ///< The store's, the load's, and then the guards.

  int channel_axis() const { return pixel_axis + 1; }

  /// How far an address moves to the point of that number, in row-major order over the axes.
  int64_t offset_at(const Address& address, int first_axis, int end_axis, int64_t point) const {
    int64_t offset = 0;
    for (int axis = end_axis - 1; axis >= first_axis; point /= extents[axis--])
      offset += point % extents[axis] * address.strides[axis];
    return offset;
  }
};

std::optional<Windows::Address> linear_address(Dim rest, const std::vector<loop::Axis>& axes) {
  Ints strides;
  for (const loop::Axis& axis : axes) {
    const std::optional<Linear> linear = axis.variable.is_constant() ? Linear{0, rest} : linear_in(rest, axis.variable);
    if (!linear || !linear->coefficient.is_constant()) return std::nullopt;
    strides.push_back(linear->coefficient.value());
    rest = linear->rest;
  }
  return rest.is_constant() ? std::optional(Windows::Address{rest.value(), strides}) : std::nullopt;
}

std::optional<Windows> find_windows(const loop::Program& program, const Instruction& load) {
  std::vector<loop::Axis> axes = all_axes(program);
  // The channels are what the load reads side by side. If the store does not, the pixels are what it does.
  const auto move_last = [&](const Dim& index, int end) {
    const auto found = std::find_if(axes.begin(), axes.begin() + end, [&](const loop::Axis& axis) {
      const std::optional<Linear> linear = linear_in(index, axis.variable);
      return linear && linear->coefficient == 1;
    });
    if (found != axes.begin() + end) std::rotate(found, found + 1, axes.begin() + end);
  };
  move_last(load.index, count_of(program.parallel));
  move_last(program.stores[0].index, count_of(program.parallel) - 1);
  // If guards vary along that axis, it is that of the pixels of an image with one channel.
  const auto parallel_end = axes.begin() + count_of(program.parallel);
  const auto varies = [&](const Dim& guard) { return loop::varies_along(guard, {parallel_end[-1]}); };
  if (std::ranges::any_of(load.guards, varies)) {
    axes.insert(parallel_end, {0, 1});
  } else if (program.parallel.size() == 1) {
    axes.insert(axes.begin(), {0, 1});
  }
  Windows windows{.pixel_axis = count_of(axes) - count_of(program.reduced) - 2};
  for (int axis = 0; axis < count_of(axes); ++axis) {
    const int64_t extent = windows.extents.emplace_back(axes[axis].extent.value());
    if (extent == 0) return std::nullopt;
    if (axis < windows.pixel_axis) windows.lines *= extent;
    if (axis > windows.channel_axis()) windows.taps = checked_mul(windows.taps, extent);
  }
  if (windows.taps > kMostTaps) return std::nullopt;
  const int64_t channels = windows.extents[windows.channel_axis()];
  windows.is_flat = channels < kLeastChannels;
  if (windows.is_flat && windows.extents[windows.pixel_axis] * channels < kShortestFlatLine) return std::nullopt;

  std::vector<Dim> dims = {program.stores[0].index, load.index};
  dims.insert(dims.end(), load.guards.begin(), load.guards.end());
  for (int i = 0; i < count_of(dims); ++i) {
    const std::optional<Windows::Address> address = linear_address(dims[i], axes);
    if (!address) return std::nullopt;
    if (windows.is_flat && i < 2 && address->strides[windows.pixel_axis] != channels) return std::nullopt;
    if (i == 0)
      windows.is_transposed = !windows.is_flat && program.inputs[load.buffer].dtype == DType::kF32 &&
                              address->strides[windows.pixel_axis] == 1 &&
                              address->strides[windows.channel_axis()] != 1;
    if (channels > 1 && address->strides[windows.channel_axis()] != (i < 2 ? 1 : 0) &&
        !(i == 0 && windows.is_transposed))
      return std::nullopt;
    require_no_overflow(address->offset, address->strides, windows.extents);
    windows.addresses.push_back(*address);
  }
  return windows;
}

class WindowLaunch final : public HostLaunch {
 public:
  WindowLaunch(const Host& host, const Pattern& pattern, Windows windows, int output)
      : host_(host),
        kernel_(pattern.kernel),
        element_bytes_(pattern.element_bytes),
        windows_(std::move(windows)),
        input_(pattern.load->buffer),
        output_(output),
        prototype_{.input_stride = windows_.addresses[1].strides[windows_.pixel_axis],
                   .output_stride = windows_.addresses[0].strides[windows_.pixel_axis],
                   .channels = windows_.extents[windows_.channel_axis()],
                   .factor = pattern.factor,
                   .divisor = pattern.divisor},
        pieces_(Partition::at_most(windows_.extents[windows_.pixel_axis],
                                   windows_.is_transposed ? kTransposedPixels : kPiecePixels)),
        walks_(workspace_.add<Walk>(2 * count_of(windows_.addresses), host.threads())) {
    for (int64_t tap = 0; tap < windows_.taps; ++tap) {
      for (const Windows::Address& address : windows_.addresses) {
        tap_offsets_.push_back(
            windows_.offset_at(address, windows_.channel_axis() + 1, count_of(windows_.extents), tap));
      }
    }
    const double elements = static_cast<double>(windows_.lines * pieces_.count * prototype_.channels);
    tasks_ = split_into_tasks(host, windows_.lines * pieces_.parts, elements * static_cast<double>(windows_.taps) / 8);
  }

  void run(const Arguments& arguments, Stream& /*stream*/) override {
    host_.pool.run(tasks_.parts, [&](int64_t task, int thread) {
      for (int64_t i = tasks_.begin(task); i < tasks_.end(task); ++i) {
        run_piece(i / pieces_.parts, i % pieces_.parts, arguments, walks_.in<Walk>(arguments.workspace, thread));
      }
    });
  }

 private:
  static constexpr int64_t kPiecePixels = 256;
  static constexpr int64_t kTransposedPixels = 64;
  static constexpr int64_t kTransposedChannels = 64;

  void run_piece(int64_t line, int64_t piece, const Arguments& arguments, Walk* scratch) const {
    const size_t count = windows_.addresses.size();
    const std::span<Walk> at_line(scratch, count);
    const std::span<Walk> at_tap(scratch + count, count);
    for (size_t i = 0; i < count; ++i) {
      const Windows::Address& address = windows_.addresses[i];
      const int64_t per_pixel = address.strides[windows_.pixel_axis];
      const int64_t first = address.offset + windows_.offset_at(address, 0, windows_.pixel_axis, line);
      at_line[i] = at_tap[i] = {first + pieces_.begin(piece) * per_pixel, 0, per_pixel};
    }
    WindowLine work = prototype_;
    work.pixels = pieces_.size(piece);
    std::array<WindowTap, kMostTaps> taps;
    for (int64_t tap = 0; tap < windows_.taps; ++tap) {
      for (size_t i = 0; i < count; ++i) at_tap[i].first = at_line[i].first + tap_offsets_[tap * count + i];
      const auto [begin, end] = guarded_columns(at_tap.subspan(2), 0, work.pixels);
      taps[tap] = {at_tap[1].first, begin, end};
    }
    work.input = arguments.inputs[input_];
    work.output = static_cast<std::byte*>(arguments.outputs[output_]) + at_line[0].first * element_bytes_;
    work.taps = std::span(taps).first(windows_.taps);
    if (windows_.is_flat) return run_flat(work, std::span(taps).first(windows_.taps));
    if (!windows_.is_transposed) return kernel_(work);

    std::array<float, kTransposedPixels * kTransposedChannels> block;
    auto* output = static_cast<float*>(std::exchange(work.output, block.data()));
    const int64_t plane = windows_.addresses[0].strides[windows_.channel_axis()];
    for (int64_t channel = 0; channel < prototype_.channels; channel += kTransposedChannels) {
      work.input = static_cast<const float*>(arguments.inputs[input_]) + channel;
      work.output_stride = work.channels = std::min(kTransposedChannels, prototype_.channels - channel);
      kernel_(work);
      movement_kernels(host_.instructions)
          .transpose(block.data(), work.channels, work.pixels, work.channels, output + channel * plane, plane);
    }
  }

  /// The pixels that all taps reach are taken as one with many channels. Those at either end go one by one.
  void run_flat(WindowLine work, std::span<WindowTap> taps) const {
    const auto unused = std::ranges::remove_if(taps, [](const WindowTap& tap) { return tap.end_pixel == 0; });
    work.taps = taps = taps.first(taps.size() - unused.size());
    const int64_t pixels = work.pixels;
    int64_t begin = 0;
    int64_t end = pixels;
    for (const WindowTap& tap : taps) {
      begin = std::max(begin, tap.first_pixel);
      end = std::min(end, tap.end_pixel);
    }
    if (begin >= end) return kernel_(work);
    const auto run_next = [&](int64_t count, int64_t merged) {
      work.pixels = count / merged;
      work.channels = prototype_.channels * merged;
      kernel_(work);
      work.output = static_cast<std::byte*>(work.output) + count * prototype_.channels * element_bytes_;
      for (WindowTap& tap : taps)
        tap = {tap.offset + count * prototype_.channels, tap.first_pixel - count, tap.end_pixel - count};
    };
    run_next(begin, 1);
    run_next(end - begin, end - begin);
    run_next(pixels - end, 1);
  }

  const Host& host_;
  WindowFunction kernel_;
  int64_t element_bytes_;
  Windows windows_;
  int input_;
  int output_;
  WindowLine prototype_;
  Partition pieces_;
  Region walks_;
  Ints tap_offsets_;  // [taps, addresses]
  Partition tasks_;
};

}  // namespace

std::unique_ptr<Launch> bind_window_reduction(const Host& host, const loop::Program& program) {
  const std::optional<Pattern> pattern = match(program, host.instructions);
  std::optional<Windows> windows = pattern ? find_windows(program, *pattern->load) : std::nullopt;
  if (!windows) return nullptr;
  return std::make_unique<WindowLaunch>(host, *pattern, std::move(*windows), program.stores[0].buffer);
}

}  // namespace temper::cpu
