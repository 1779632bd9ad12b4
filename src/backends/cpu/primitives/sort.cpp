// Values of every type become unsigned keys in the same order, so that one sort serves them all.
#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/cpu/loop/slab.h"
#include "backends/cpu/primitives/primitives.h"

namespace temper::cpu {
namespace {

constexpr uint64_t kSignBit = uint64_t{1} << 63;

/// Ties go by position, which makes any sort stable.
struct Entry {
  uint64_t key;
  int64_t position;

  bool operator<(const Entry& other) const { return key != other.key ? key < other.key : position < other.position; }
};

DType widest_of_kind(DType dtype) {
  return is_float(dtype) ? DType::kF64 : is_signed_integer(dtype) ? DType::kI64 : DType::kU64;
}

uint64_t key_of(uint64_t bits, DType widest) {
  if (widest != DType::kF64) return widest == DType::kI64 ? bits ^ kSignBit : bits;
  const auto value = std::bit_cast<double>(bits);
  if (std::isnan(value)) return ~uint64_t{0};
  return value < 0 ? ~bits : bits | kSignBit;
}

class SortLaunch final : public HostLaunch {
 public:
  SortLaunch(const Host& host, const Sort& op, const Operand& input, const Bindings& bindings)
      : host_(host),
        length_(input.shape.back()),
        row_bytes_(length_ * dtype_size_bytes(input.dtype)),
        count_(op.count.evaluate(bindings)),
        inversion_(op.descending ? ~uint64_t{0} : 0),
        widest_(widest_of_kind(input.dtype)),
        widen_(host.instructions, input.dtype, widest_),
        tasks_(split_into_tasks(host, input.element_count() / length_,
                                30.0 * static_cast<double>(input.element_count()))) {
    const int copies = tasks_.parts == 1 ? 1 : host.threads();
    widened_ = workspace_.add<uint64_t>(length_, copies);
    entries_ = workspace_.add<Entry>(length_, copies);
  }

  void run(const Arguments& arguments, Stream& /*stream*/) override {
    host_.pool.run(tasks_.parts, [&](int64_t task, int thread) {
      auto* values = widened_.in<uint64_t>(arguments.workspace, thread);
      auto* entries = entries_.in<Entry>(arguments.workspace, thread);
      for (int64_t row = tasks_.begin(task); row < tasks_.end(task); ++row) {
        widen_(static_cast<const std::byte*>(arguments.inputs[0]) + row * row_bytes_, values, length_);
        for (int64_t i = 0; i < length_; ++i) entries[i] = {key_of(values[i], widest_) ^ inversion_, i};
        sort_first(entries);
        int64_t* out = static_cast<int64_t*>(arguments.outputs[0]) + row * count_;
        for (int64_t i = 0; i < count_; ++i) out[i] = entries[i].position;
      }
    });
  }

 private:
  void sort_first(Entry* entries) const {
    // A heap of the best so far rejects most elements with one comparison, but only while it is small.
    if (count_ < length_ / 32) return std::partial_sort(entries, entries + count_, entries + length_);
    std::nth_element(entries, entries + count_, entries + length_);
    std::sort(entries, entries + count_);
  }

  const Host& host_;
  int64_t length_;
  int64_t row_bytes_;
  int64_t count_;
  uint64_t inversion_;
  DType widest_;
  Converter widen_;
  Partition tasks_;
  Region widened_;
  Region entries_;
};

}  // namespace

std::unique_ptr<Launch> bind_sort(const Host& host, const Sort& op, const Operand& input, const Bindings& bindings) {
  return std::make_unique<SortLaunch>(host, op, input, bindings);
}

}  // namespace temper::cpu
