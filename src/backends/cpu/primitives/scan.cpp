#include "backends/cpu/loop/slab.h"
#include "backends/cpu/primitives/primitives.h"
#include "loop/program_writer.h"

namespace temper::cpu {
namespace {

/// The input is [slices, length, width], and is scanned along the middle.
class ScanLaunch final : public HostLaunch {
 public:
  ScanLaunch(const Host& host, const Scan& op, const Operand& input)
      : host_(host),
        dtype_(input.dtype),
        working_(loop::register_type(dtype_)),
        length_(input.shape[op.axis]),
        width_(checked_product({input.shape.begin() + op.axis + 1, input.shape.end()})),
        combine_(find_map(host.instructions, scalar_op(op.combine), working_)),
        widen_(host.instructions, dtype_, working_),
        narrow_(host.instructions, working_, dtype_) {
    const int64_t slices = checked_product({input.shape.begin(), input.shape.begin() + op.axis});
    tasks_ = split_into_tasks(host, slices, 4.0 * static_cast<double>(input.element_count()));
    if (working_ != dtype_) widened_ = workspace_.add<float>(length_ * width_, host.threads());
  }

  void run(const Arguments& arguments, Stream& /*stream*/) override {
    const int64_t count = length_ * width_;
    const int64_t row_bytes = width_ * dtype_size_bytes(working_);
    host_.pool.run(tasks_.parts, [&](int64_t task, int thread) {
      for (int64_t slice = tasks_.begin(task); slice < tasks_.end(task); ++slice) {
        const int64_t offset_bytes = slice * count * dtype_size_bytes(dtype_);
        std::byte* out = static_cast<std::byte*>(arguments.outputs[0]) + offset_bytes;
        std::byte* rows = widened_ ? widened_->in(arguments.workspace, thread) : out;
        widen_(static_cast<std::byte*>(arguments.inputs[0]) + offset_bytes, rows, count);
        const Slab later{rows + row_bytes, row_bytes};
        combine_({later, {Slab{rows, row_bytes}, later}, length_ - 1, width_});
        if (widened_) narrow_(rows, out, count);
      }
    });
  }

 private:
  const Host& host_;
  DType dtype_;
  DType working_;
  int64_t length_;
  int64_t width_;
  MapFunction combine_;
  Converter widen_;
  Converter narrow_;
  Partition tasks_;
  std::optional<Region> widened_;
};

}  // namespace

std::unique_ptr<Launch> bind_scan(const Host& host, const Scan& op, const Operand& input) {
  return std::make_unique<ScanLaunch>(host, op, input);
}

}  // namespace temper::cpu
