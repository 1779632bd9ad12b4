// Scans of [slices, length, width] along the middle. Wide rows are combined as vectors. Otherwise each column of each
// slice is a line of its own, and several lines advance together to hide the latency of the operation.
#include "backends/cpu/loop/scalar_math.h"
#include "backends/cpu/loop/slab.h"
#include "backends/cpu/primitives/primitives.h"
#include "loop/program_writer.h"

namespace temper::cpu {
namespace {

constexpr int kLinesAtOnce = 4;

struct ScanLines {
  const void* input = nullptr;
  void* output = nullptr;  ///< It may be the input.
  int64_t length = 0;
  int64_t width = 1;
};
using ScanFunction = void (*)(ScanLines lines, int64_t begin, int64_t end);

template <class T, auto combine, int kLines = kLinesAtOnce>
void scan_lines(const ScanLines lines, int64_t begin, int64_t end) {
  const T* in = static_cast<const T*>(lines.input);
  T* out = static_cast<T*>(lines.output);
  const int64_t span = lines.length * lines.width;
  for (; begin + kLines <= end; begin += kLines) {
    int64_t starts[kLines];
    T totals[kLines];
    for (int i = 0; i < kLines; ++i) {
      const int64_t line = begin + i;
      starts[i] = lines.width == 1 ? line * span : line / lines.width * span + line % lines.width;
      out[starts[i]] = totals[i] = in[starts[i]];
    }
    for (int64_t at = lines.width; at < span; at += lines.width) {
      for (int i = 0; i < kLines; ++i) totals[i] = combine(totals[i], in[starts[i] + at]);
      for (int i = 0; i < kLines; ++i) out[starts[i] + at] = totals[i];
    }
  }
  if constexpr (kLines > 1) scan_lines<T, combine, kLines / 2>(lines, begin, end);
}

ScanFunction find_scan(Combine combine, DType dtype) {
  return with_element_type(dtype, [&]<class T>(T) {
    return with_combination<T>(scalar_op(combine),
                               []<auto function>() -> ScanFunction { return scan_lines<T, function>; });
  });
}

class ScanLaunch final : public HostLaunch {
 public:
  ScanLaunch(const Host& host, const Scan& op, const Operand& input)
      : host_(host),
        dtype_(input.dtype),
        working_(loop::register_type(dtype_)),
        element_bytes_(dtype_size_bytes(working_)),
        slices_(checked_product({input.shape.begin(), input.shape.begin() + op.axis})),
        length_(input.shape[op.axis]),
        width_(checked_product({input.shape.begin() + op.axis + 1, input.shape.end()})),
        // A product of later factors alone may overflow where the running one does not.
        is_blocked_(width_ == 1 && slices_ < kLinesAtOnce && length_ >= 8 * kBlock && op.combine != Combine::kProduct),
        scan_(find_scan(op.combine, working_)),
        combine_(find_map(host.instructions, scalar_op(op.combine), working_)),
        widen_(host.instructions, dtype_, working_),
        narrow_(host.instructions, working_, dtype_) {
    if (working_ != dtype_) widened_ = workspace_.add(checked_mul(input.element_count(), element_bytes_));
    if (is_blocked_) carries_ = workspace_.add(ceil_div(length_, kBlock) * element_bytes_);
  }

  void run(const Arguments& arguments, Stream& /*stream*/) override {
    auto* in = static_cast<std::byte*>(arguments.inputs[0]);
    auto* out = static_cast<std::byte*>(arguments.outputs[0]);
    if (!widened_) return scan(in, out, arguments.workspace);
    std::byte* wide = widened_->in(arguments.workspace);
    const int64_t count = slices_ * length_ * width_;
    const int64_t narrow_bytes = dtype_size_bytes(dtype_);
    in_ranges(count, 1, [&](int64_t begin, int64_t end) {
      widen_(in + begin * narrow_bytes, wide + begin * element_bytes_, end - begin);
    });
    scan(wide, wide, arguments.workspace);
    in_ranges(count, 1, [&](int64_t begin, int64_t end) {
      narrow_(wide + begin * element_bytes_, out + begin * narrow_bytes, end - begin);
    });
  }

 private:
  static constexpr int64_t kNarrowestRow = 8;
  /// No power of two, since lines that advance together would then compete for the same sets of the cache.
  static constexpr int64_t kBlock = 4000;

  template <class Body>
  void in_ranges(int64_t count, int64_t cycles_each, const Body& body) const {
    const Partition tasks = split_into_tasks(host_, count, static_cast<double>(count * cycles_each));
    host_.pool.run(tasks.parts, [&](int64_t task, int /*thread*/) { body(tasks.begin(task), tasks.end(task)); });
  }

  void scan(std::byte* in, std::byte* out, void* workspace) const {
    if (width_ >= kNarrowestRow) return scan_rows(in, out);
    if (!is_blocked_) return scan_all({in, out, length_, width_}, slices_ * width_);
    for (int64_t slice = 0, bytes = length_ * element_bytes_; slice < slices_; ++slice)
      scan_in_blocks(in + slice * bytes, out + slice * bytes, carries_.in(workspace));
  }

  void scan_all(const ScanLines& lines, int64_t count) const {
    // The lines of a slice share cache lines, so they stay on one thread.
    const int64_t group = lines.width > 1 ? lines.width : count < kLinesAtOnce * host_.threads() ? 2 : kLinesAtOnce;
    in_ranges(ceil_div(count, group), 2 * group * lines.length,
              [&](int64_t begin, int64_t end) { scan_(lines, begin * group, std::min(end * group, count)); });
  }

  void scan_rows(std::byte* in, std::byte* out) const {
    constexpr int64_t kWidestStrip = 2048;
    constexpr int64_t kNarrowestStrip = 256;
    const Partition strips = Partition::at_most(
        width_, std::clamp(ceil_div(width_ * slices_, host_.threads()), kNarrowestStrip, kWidestStrip));
    const int64_t row_bytes = width_ * element_bytes_;
    in_ranges(slices_ * strips.parts, length_ * strips.largest(), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t strip = i % strips.parts;
        const int64_t first = i / strips.parts * length_ * row_bytes + strips.begin(strip) * element_bytes_;
        if (in != out) std::copy_n(in + first, strips.size(strip) * element_bytes_, out + first);
        combine_({{out + first + row_bytes, row_bytes},
                  {Slab{out + first, row_bytes}, Slab{in + first + row_bytes, row_bytes}},
                  length_ - 1,
                  strips.size(strip)});
      }
    });
  }

  /// Scans each block by itself, and then combines it with the total of those before it. Blocks have one size whatever
  /// the threads, and a running sum of positive numbers still never falls.
  void scan_in_blocks(std::byte* in, std::byte* out, std::byte* carries) const {
    const int64_t blocks = length_ / kBlock;
    const int64_t rest = length_ % kBlock;
    const int64_t block_bytes = kBlock * element_bytes_;
    scan_all({in, out, kBlock}, blocks);
    if (rest > 0) scan_({in + blocks * block_bytes, out + blocks * block_bytes, rest}, 0, 1);
    for (int64_t block = 0; block < blocks; ++block)
      std::copy_n(out + (block + 1) * block_bytes - element_bytes_, element_bytes_, carries + block * element_bytes_);
    scan_({carries, carries, blocks}, 0, 1);
    in_ranges(ceil_div(length_, kBlock) - 1, kBlock / 2, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const Slab block{out + (i + 1) * block_bytes};
        combine_({block, {Slab{carries + i * element_bytes_, 0, true}, block}, 1, i + 1 < blocks ? kBlock : rest});
      }
    });
  }

  const Host& host_;
  DType dtype_;
  DType working_;
  int64_t element_bytes_;
  int64_t slices_;
  int64_t length_;
  int64_t width_;
  bool is_blocked_;
  ScanFunction scan_;
  MapFunction combine_;
  Converter widen_;
  Converter narrow_;
  std::optional<Region> widened_;
  Region carries_;
};

}  // namespace

std::unique_ptr<Launch> bind_scan(const Host& host, const Scan& op, const Operand& input) {
  return std::make_unique<ScanLaunch>(host, op, input);
}

}  // namespace temper::cpu
