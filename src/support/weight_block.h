// An engine's weights as its file has them, in one block of host memory.
//
// Kernels on the CPU keep packed copies. So that a weight is held once, the block gives back the pages of each one that
// only such kernels use, and has a kernel unpack it when the engine is saved. Addresses stay valid as identities, but
// a released weight must be restored before it is read in place. A weight that is lent is packed where it lies, so
// restoring it ruins the kernel that borrowed it.
//
// It changes only while its engine is being loaded, on one thread.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>

#include "support/byte_stream.h"
#include "temper/tensor.h"

namespace temper {

class WeightBlock {
 public:
  using Unpack = std::function<void(void* to)>;

  static constexpr int64_t kLeastReleasedBytes = 32 << 10;

  /// Nothing but the graphs of one engine may refer to `bytes`.
  explicit WeightBlock(Tensor bytes = {});

  int64_t size_bytes() const { return bytes_.size_bytes(); }
  /// Without the weights that are released.
  int64_t held_bytes() const;
  /// Nothing for a tensor that lies elsewhere. The methods below ignore those.
  std::optional<int64_t> offset_of(const Tensor& weight) const;

  void restore(const Tensor& weight);
  void restore_all();
  /// Restores a released weight, and prevents it from being released again.
  void keep(const Tensor& weight);
  /// Declines a weight that is small, or of which any part is kept.
  void release(const Tensor& weight, Unpack unpack);
  /// The same, but the pages stay, for a kernel to overwrite. Returns false if it declines.
  bool lend(const Tensor& weight, Unpack unpack);

  /// The whole block, with released weights unpacked one at a time. Thread-safe.
  void read(const TakeBytes& take) const;

 private:
  struct Hole {
    int64_t end = 0;
    Unpack unpack;
    bool is_lent = false;
  };
  char* at(int64_t offset) const { return static_cast<char*>(bytes_.data()) + offset; }
  void restore(int64_t begin, int64_t end);
  std::optional<int64_t> offset_to_give_up(const Tensor& weight) const;

  Tensor bytes_;
  // By where they begin. Neither holes nor kept stretches overlap.
  std::map<int64_t, Hole> holes_;
  std::map<int64_t, int64_t> kept_ends_;
  bool avoids_huge_pages_ = false;
};

}  // namespace temper
