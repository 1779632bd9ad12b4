// Values of every type become unsigned keys in the same order, so that one sort serves them all.
#include <bit>
#include <limits>

#include "backends/cpu/loop/slab.h"
#include "backends/cpu/primitives/primitives.h"
#include "backends/cpu/primitives/ranking.h"

namespace temper::cpu {
namespace {

/// Reads values as keys, of which the first in sorted order is the least.
template <class Key>
class KeyReader {
 public:
  static constexpr int64_t kMostKeys = 512;

  KeyReader(InstructionSet set, DType dtype, bool descending)
      : dtype_(dtype), inversion_(descending ? ~Key{0} : 0), widen_(set, dtype, wide_type()) {}

  void read(const void* input, int64_t first, int64_t count, Key* keys) const {
    const void* values = static_cast<const std::byte*>(input) + first * element_bytes_;
    if (widens_) widen_(values, keys, count);
    const Key* bits = widens_ ? keys : static_cast<const Key*>(values);
    const Key inversion = inversion_;
    if (is_float_) {
      for (int64_t i = 0; i < count; ++i) keys[i] = of_float(bits[i]) ^ inversion;
    } else {
      const Key flips = inversion ^ (is_signed_integer(dtype_) ? kSignBit : 0);
      for (int64_t i = 0; i < count; ++i) keys[i] = bits[i] ^ flips;
    }
  }

 private:
  static constexpr bool kIsLong = sizeof(Key) == 8;
  static constexpr Key kSignBit = Key{1} << (8 * sizeof(Key) - 1);

  /// Both zeros get one key, and every NaN gets the largest.
  static Key of_float(Key bits) {
    using Signed = std::make_signed_t<Key>;
    using Float = std::conditional_t<kIsLong, double, float>;
    const auto magnitude = static_cast<Signed>(bits & ~kSignBit);
    const Signed sign = static_cast<Signed>(bits) >> (8 * sizeof(Key) - 1);
    const Key is_nan = -static_cast<Key>(magnitude > std::bit_cast<Signed>(std::numeric_limits<Float>::infinity()));
    return (static_cast<Key>((magnitude ^ sign) - sign) ^ kSignBit) | is_nan;
  }

  DType wide_type() const {
    if (is_float(dtype_)) return kIsLong ? DType::kF64 : DType::kF32;
    if (is_signed_integer(dtype_)) return kIsLong ? DType::kI64 : DType::kI32;
    return kIsLong ? DType::kU64 : DType::kU32;
  }

  DType dtype_;
  Key inversion_;
  Converter widen_;
  int64_t element_bytes_ = dtype_size_bytes(dtype_);
  bool is_float_ = is_float(dtype_);
  bool widens_ = dtype_ != wide_type();
};

/// Where few of a row's elements are wanted, they are selected before they are sorted. With fewer rows than threads,
/// pieces of a row are searched side by side, and the best of each piece are sorted together.
template <class Key>
class SortLaunch final : public HostLaunch {
 public:
  SortLaunch(const Host& host, const Sort& op, const Operand& input, int64_t count)
      : host_(host),
        reader_(host.instructions, input.dtype, op.descending),
        length_(input.shape.back()),
        rows_(input.element_count() / length_),
        count_(count),
        selects_(count * kLengthToSelect <= length_),
        pieces_{length_, 1} {
    const auto elements = static_cast<double>(input.element_count());
    if (selects_ && rows_ < host.threads()) {
      const int64_t most = length_ / std::max(kShortestPiece, 8 * kLengthToSelect * count);
      pieces_.parts = std::clamp<int64_t>(most, 1, ceil_div(host.threads(), rows_));
    }
    tasks_ = split_into_tasks(host, rows_ * pieces_.parts, (selects_ ? 3 : 30) * elements);
    const int64_t room = selects_ ? std::max(Selection<Key>::capacity(count), pieces_.parts * count) : length_;
    copies_by_task_ = tasks_.parts < host.threads();
    const int64_t copies = copies_by_task_ ? tasks_.parts : host.threads();
    entries_ = workspace_.add<Entry>(room, copies);
    spare_ = workspace_.add<Entry>(room, copies);
    if (pieces_.parts > 1) finalists_ = workspace_.add<Entry>(rows_ * pieces_.parts * count);
  }

  void run(const Arguments& arguments, Stream& /*stream*/) override {
    Entry* finalists = finalists_.in<Entry>(arguments.workspace);
    host_.pool.run(tasks_.parts, [&](int64_t task, int thread) {
      Entry* entries = entries_.in<Entry>(arguments.workspace, copies_by_task_ ? task : thread);
      Entry* spare = spare_.in<Entry>(arguments.workspace, copies_by_task_ ? task : thread);
      for (int64_t i = tasks_.begin(task), end = tasks_.end(task); i < end; ++i) {
        if (pieces_.parts == 1) {
          collect(arguments.inputs[0], i, 0, length_, entries, spare);
          write_sorted(entries, selects_ ? count_ : length_, spare, arguments.outputs[0], i);
        } else {
          const int64_t piece = i % pieces_.parts;
          collect(arguments.inputs[0], i / pieces_.parts, pieces_.begin(piece), pieces_.end(piece), entries, spare);
          std::copy_n(entries, count_, finalists + i * count_);
        }
      }
    });
    const int64_t per_row = pieces_.parts * count_;
    for (int64_t row = 0; row < rows_ && pieces_.parts > 1; ++row)
      write_sorted(finalists + row * per_row, per_row, spare_.in<Entry>(arguments.workspace), arguments.outputs[0],
                   row);
  }

 private:
  using Entry = Ranked<Key>;
  /// In a row of fewer elements for each one that is wanted, selecting costs more than it saves the sort.
  static constexpr int64_t kLengthToSelect = 12;
  static constexpr int64_t kShortestPiece = 1 << 14;

  /// Fills the entries with that part of a row, or with its best.
  void collect(const void* input, int64_t row, int64_t begin, int64_t end, Entry* entries, Entry* spare) const {
    Selection<Key> selection(count_, entries, spare);
    std::array<Key, KeyReader<Key>::kMostKeys> keys;
    for (int64_t first = begin; first < end; first += count_of(keys)) {
      const int64_t size = std::min<int64_t>(count_of(keys), end - first);
      reader_.read(input, row * length_ + first, size, keys.data());
      if (selects_) {
        selection.add(keys.data(), size, first);
      } else {
        for (int64_t i = 0; i < size; ++i) entries[first + i] = {keys[i], static_cast<Key>(first + i)};
      }
    }
    selection.finish();
  }

  void write_sorted(Entry* entries, int64_t size, Entry* spare, void* output, int64_t row) const {
    const Entry* sorted = sort_ranked(entries, size, spare);
    int64_t* out = static_cast<int64_t*>(output) + row * count_;
    for (int64_t i = 0, count = count_; i < count; ++i) out[i] = static_cast<int64_t>(sorted[i].position);
  }

  const Host& host_;
  KeyReader<Key> reader_;
  int64_t length_;
  int64_t rows_;
  int64_t count_;
  bool selects_;
  Partition pieces_;
  Partition tasks_;
  bool copies_by_task_ = false;  // Of the scratch memory, if tasks are fewer than threads.
  Region entries_;
  Region spare_;
  Region finalists_;
};

}  // namespace

std::unique_ptr<Launch> bind_sort(const Host& host, const Sort& op, const Operand& input, const Bindings& bindings) {
  const int64_t count = op.count.evaluate(bindings);
  if (dtype_size_bytes(input.dtype) <= 4 && input.shape.back() <= INT32_MAX)
    return std::make_unique<SortLaunch<uint32_t>>(host, op, input, count);
  return std::make_unique<SortLaunch<uint64_t>>(host, op, input, count);
}

}  // namespace temper::cpu
